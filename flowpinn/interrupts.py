"""Ctrl-C, which ends the training but must not lose its result."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from flowpinn.communicator import Communicator

_T = TypeVar("_T")

_RETRIES = 3


def despite_interrupts(finish: Callable[[], _T]) -> _T:
    """Run a short last step, again if need be, so that one more Ctrl-C cannot lose the run."""
    for _ in range(_RETRIES):
        with suppress(KeyboardInterrupt):
            return finish()
    return finish()


def noting_interrupts(finish: Callable[[], _T], communicator: Communicator) -> tuple[_T, bool]:
    """The same for a step that more training could follow: also whether Ctrl-C was pressed."""
    try:
        return finish(), False
    except KeyboardInterrupt:
        end_if_shared(communicator)
        return despite_interrupts(finish), True


def end_if_shared(communicator: Communicator) -> None:
    """Ctrl-C found the other processes elsewhere in the program, so they cannot be met again."""
    if communicator.size > 1:
        raise SystemExit("Interrupted. A checkpoint, if any, has the last step written.") from None
