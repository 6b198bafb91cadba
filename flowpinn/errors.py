"""The exceptions and warnings that flowpinn raises."""


class ProblemError(ValueError):
    """A mistake in the statement of a problem."""


class FunctionError(ProblemError):
    """A user's function raised the exception that is this one's `__cause__`."""


class SolutionFileError(ValueError):
    """A solution file that is damaged, too new, or saved for another problem or model."""


class ExportError(ValueError):
    """A solution that cannot be written as a program which runs without flowpinn."""


class IntegrationError(ArithmeticError):
    """An adaptive solver could not integrate a model's flow."""


class OutOfTime(Exception):
    """A step was abandoned, since it ran far past the budget. It never leaves a solve."""


class ConvergenceWarning(UserWarning):
    """Training ended with residuals too large to trust the solution."""
