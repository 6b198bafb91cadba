"""What is known of the unknowns from outside a problem: their smoothness, or other experiments."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from flowpinn.geometry import Domain, Sampler, Stream
from flowpinn.problem.soft import Misfits, Observations, Soft
from flowpinn.problem.symbols import Coefficient, State
from flowpinn.problem.unknown import Unknown, freed, freed_slopes

PRIOR = "prior of the unknowns"
"""The name of its one term."""
LEAST_NOISE = 1e-10
"""Of their spread, the noise that exact data are taken to have, lest rounding outweigh a prior."""


class Prior(Soft):
    """Rows `root` θ - `target` in the `freed` unknowns θ, each an observation with a noise of 1.

    Attributes:
        noises: the deviation of each term of the data, as far as it is known. A solver that does
            not find these out by itself needs them to weigh the rows against the data.
    """

    def __init__(
        self,
        domain: Domain,
        unknowns: Iterable[Unknown],
        root: Tensor,
        target: Tensor,
        noises: Mapping[str, float],
    ) -> None:
        super().__init__(PRIOR, domain, (PRIOR,), [Coefficient(0, 0.0)])
        self._unknowns = list(unknowns)
        anywhere = domain.fixed_points(1, Stream.PROBE).repeat(len(root), 1)
        self._rows, self.noises = Observations(anywhere, 0 * anywhere, target, root), noises

    def sample(self, count: int, sampler: Sampler) -> Observations:
        return self._rows

    def condensed(self, misfits: Misfits) -> Observations:
        return self._rows

    def draw_size(self, count: int) -> int:
        return len(self._rows.points)

    def unknown_slopes(self, state: State) -> dict[str, Tensor]:
        """In closed form, since autograd would take as long for these rows as for the equations."""
        assert isinstance(state.sample, Observations)
        assert state.unknowns is not None
        slopes = freed_slopes(self._unknowns, state.unknowns.detach())
        return {self.name: state.sample.factors * slopes}

    def _components(self, state: State) -> dict[str, Tensor]:
        assert isinstance(state.sample, Observations)
        assert state.unknowns is not None
        values = freed(self._unknowns, state.unknowns)
        return {"": torch.addmv(-state.sample.values, state.sample.factors, values)}
