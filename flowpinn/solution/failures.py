"""An exception in mid-run, which ends the training but must not lose its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flowpinn.errors import FunctionError, ProblemError
from flowpinn.solution import Solution

CAUSE = "an exception ended the run"


@contextmanager
def salvaging(best: Callable[[], Solution | None]) -> Iterator[None]:
    """Give any exception the best solution so far as its `solution`, unless it has one."""
    try:
        yield
    except Exception as error:
        raised = (error.__cause__ if isinstance(error, FunctionError) else None) or error
        with suppress(Exception):  # a second failure must not hide the first
            if vars(raised).setdefault("solution", None) is None and (solution := best()):
                vars(raised)["solution"] = solution
                raised.add_note("The best solution so far is this exception's `solution`.")
        raise


@contextmanager
def unless_undefined() -> Iterator[None]:
    """Give up on a model that starts outside the range in which the equation is defined."""
    try:
        yield
    except FunctionError:
        raise
    except ProblemError:
        pass
