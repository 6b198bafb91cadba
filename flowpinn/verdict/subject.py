"""What the verdict needs of the model that it judges."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample, Sampler
from flowpinn.problem import Break, Constraint, Problem, State


class Subject(Protocol):
    """A model, together with the values that were found for its problem's unknowns."""

    @property
    def like(self) -> Tensor:
        """A tensor in the model's precision and on its device."""

    @property
    def shows_own_errors(self) -> bool:
        """Whether its `Uncertainty` comes from its own Jacobian, and not from a stand-in's.

        That Jacobian shows what the residuals amount to, so they may be measured more leniently.
        """

    def moments(self, points: Tensor, /) -> tuple[Tensor, Tensor]:
        """Each field's mean and standard deviation over the domain, which these points fill."""

    def constraints(self, problem: Problem) -> Sequence[Constraint]:
        """The problem's constraints, and any others that this kind of model must meet."""

    def sample(
        self, constraint: Constraint, count: int, sampler: Sampler, breaks: Sequence[Break], /
    ) -> Sample:
        """About `count` points on which to judge a constraint, in the precision of `like`."""

    def state(self, sample: Sample, derivative_set: DerivativeSet) -> State:
        """The fields, their derivatives in `derivative_set` and the unknowns, at a sample."""
