"""The exceptions and warnings that flowpinn raises."""


class ProblemError(ValueError):
    """A mistake in the statement of a problem."""


class SolutionFileError(ValueError):
    """A solution file that is damaged, too new, or saved for another problem or model."""


class IntegrationError(ArithmeticError):
    """An adaptive solver could not integrate a model's flow."""


class ConvergenceWarning(UserWarning):
    """Training ended with residuals too large to trust the solution."""
