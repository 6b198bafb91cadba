"""The exceptions and warnings that flowpinn raises."""


class ProblemError(ValueError):
    """A mistake in the statement of a problem, or in what is asked of its solution.

    The message names the condition or the argument at fault, and says how to mend it.
    """


class FunctionError(ProblemError):
    """A user's function raised the exception that is this one's `__cause__`."""


class SolutionFileError(ValueError):
    """A solution file that is damaged, too new, or saved for another problem or model."""


class ExportError(ValueError):
    """A solution that cannot be written as a program which runs without flowpinn."""


class IntegrationError(ArithmeticError):
    """The adaptive solver of an `ODEFlow` met a state that is not finite, or took too many steps.

    Within a solve it only rejects a trial step or ends a stage as diverged.
    """


class OutOfTime(Exception):
    """A step was abandoned, since it ran far past the budget. It never leaves a solve."""


class ConvergenceWarning(UserWarning):
    """A result cannot be trusted, or has missed the tolerance that was asked for.

    The result is returned all the same, and the message says which test it failed.
    """
