"""Bases for networks that are not latent flows, but carry their derivatives all the same."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.derivatives import DerivativeSet, Jet, Tape, nested_derivatives
from flowpinn.geometry import TIME
from flowpinn.models.layers import JetModule
from flowpinn.problem import Problem

Derivatives: TypeAlias = Literal["exact", "summed"]

_MOST_MEMBERS = 256


class JetNetwork(JetModule):
    """A map from points `(N, axes)` to fields `(N, fields)`, written on jets."""

    def derivatives(
        self, points: Tensor, derivative_set: DerivativeSet, tape: Tape | None = None
    ) -> Tensor:
        """The stack `(streams, N, fields)`."""
        return _carried(self.carry, points, derivative_set, tape)


class SequenceNetwork(JetNetwork):
    """A network that looks at a short sequence in time for each point.

    Maps the members z_j = (t + jΔ, x), j < k, of a point to outputs u_j, and predicts u_0.

    Its loss averages over the members; see `flowpinn.objective.sequences`.

    Args:
        members: k.
        spacing: Δ, as a share of the problem's span of time.
        derivatives: "exact" gives member i the derivative Σ_j ∂u_i/∂z_j of its output by the
            point, with which all members move. "summed" gives member j the sum Σ_i ∂u_i/∂z_j in
            the loss, which is no derivative of any output.
        alignment: the weight, beside the equation's, of mean (u_j(t + Δ) - u_{j+1}(t))².
    """

    offsets: Tensor

    def __init__(
        self,
        problem: Problem,
        members: int,
        spacing: float,
        derivatives: Derivatives,
        alignment: float = 0.0,
    ) -> None:
        super().__init__()
        if TIME not in problem.axes:
            raise ValueError(
                f"{type(self).__name__} makes sequences in time, but the problem has no axis "
                f"{TIME!r}. Use a pointwise model, such as fp.ResPINN."
            )
        self.members = whole_number("members", members, least=2, most=_MOST_MEMBERS)
        self.summed = one_of("derivatives", derivatives, ("exact", "summed")) == "summed"
        self.alignment = 0.0 if alignment == 0 else positive_number("alignment", alignment)
        start, end = problem.domain.bounds[TIME]
        offsets = torch.zeros(self.members, len(problem.axes), dtype=torch.float64)
        offsets[:, problem.axes.index(TIME)] = torch.arange(self.members)
        self.register_buffer(
            "offsets", offsets * positive_number("spacing", spacing) * (end - start)
        )

    @abstractmethod
    def carry_members(self, jet: Jet) -> Jet:
        """From `(k·N, axes)` to `(k·N, fields)`; the rows of member 0 come first."""

    def carry(self, jet: Jet) -> Jet:
        return jet.like(self._carry_all(jet).stack[:, : jet.stack.shape[1]])

    def member_points(self, points: Tensor) -> Tensor:
        """`(k, N, axes)`."""
        return points + self.offsets[:, None]

    def member_derivatives(self, points: Tensor, derivative_set: DerivativeSet) -> Tensor:
        """The stack `(streams, k, N, fields)` that the loss sees."""
        if not self.summed:
            stack = _carried(self._carry_all, points, derivative_set)
            return stack.unflatten(1, (self.members, -1))
        # Autograd differentiates the sum of all outputs, by each member's own coordinates.
        stack = nested_derivatives(
            lambda rows: self.carry_members(Jet.of_values(rows)).value,
            self.member_points(points).flatten(0, 1),
            derivative_set,
        )
        return stack.unflatten(1, (self.members, -1))

    def _carry_all(self, jet: Jet) -> Jet:
        offsets = self.offsets.repeat_interleave(jet.stack.shape[1], dim=0)
        rows = jet.like(jet.stack.repeat(1, self.members, 1)).shift(offsets)
        return self.carry_members(rows)


def _carried(
    carry: Callable[[Jet], Jet], points: Tensor, streams: DerivativeSet, tape: Tape | None = None
) -> Tensor:
    """The stack that `carry` makes of the coordinates, in the user's units."""
    units = points.new_ones(())
    stack = carry(Jet.of_points(points, streams, units, tape)).stack
    return stack / streams.powers(units)[:, None, None]
