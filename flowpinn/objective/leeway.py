"""How far the fields and unknowns could move without the residuals showing it.

Small residuals prove little where an equation amplifies them, or has many solutions.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from flowpinn.derivatives import Basis, Rows
from flowpinn.geometry import START, Sample, Sampler, Stream, random_stream
from flowpinn.models import ResPINN
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective
from flowpinn.objective.readings import Readings
from flowpinn.problem import Constraint, Observed, Problem, State

# The largest change of a weight that is considered. Noise alone would justify the wildest
# changes between observations, so there it is the size of an ordinary weight.
_REACH, _REACH_UNDER_NOISE = 1e3, 1.0
_INTERIOR_POINTS, _BOUNDARY_POINTS, _FIELD_POINTS = 1024, 512, 512
# Below these residuals, a network's tangents are too coarse to show a free direction.
_LEAST_RESIDUAL, _LEAST_IF_BORROWED = 1e-8, 1e-5


class Leeway:
    """Changes of the weights have the covariance (JᵀJ + ε)⁻¹, the inverse Gauss-Newton matrix.

    J is the Jacobian of the residuals, with each condition in units of the largest residual and
    each observation in units of its noise. ε = 1 / reach².
    In a window of time, the leeway of the one `before` passes through the initial values too.

    Attributes:
        fields: the deviation that this gives each field, over its spread.
        errors: how far one Gauss-Newton step would move each field, over its spread. Where the
            leeway is small, that is close to the field's true error.
        unknowns, unknown_errors: the same for each unknown's weight.
    """

    def __init__(
        self,
        problem: Problem,
        network: Network,
        readings: Readings,
        seed: int,
        before: "Leeway | None" = None,
    ) -> None:
        self._tangents = network if network.is_supple else _Borrowing(problem, network)
        sampler = Sampler(random_stream(Stream.LEEWAY, seed))
        objective = _standardised(problem, self._tangents, readings)
        interior = max(2 * self._tangents.size, _INTERIOR_POINTS)
        batch = objective.draw(interior, _BOUNDARY_POINTS, sampler)
        residual, jacobian = (part.double() for part in objective.linearise(batch))
        identity = torch.eye(jacobian.shape[1], dtype=torch.float64, device=jacobian.device)
        last = slice(len(identity) - len(problem.unknowns), None)
        prior = identity / (_REACH_UNDER_NOISE if readings.noisy else _REACH)
        prior[last] = identity[last] / _REACH
        # JᵀJ itself would lose the directions that matter to rounding.
        triangle = torch.linalg.qr(torch.cat([jacobian, prior]), mode="r").R
        root = self._factor = torch.linalg.solve_triangular(triangle, identity, upper=True)
        self._step = root @ (residual @ jacobian @ root)
        start = Batch({c: sample for c, sample in batch.samples.items() if c.region == (START,)})
        if before is not None and start.samples:
            earlier = replace(objective, network=before._tangents).linearise(start)[1].double()
            response = root @ (objective.linearise(start)[1].double() @ root).T
            inherited = torch.linalg.qr((earlier @ before._factor).T, mode="r").R.T
            self._factor = torch.cat([root, response @ inherited], dim=1)
            self._step += response @ (earlier @ before._step)
        values = self._field_jacobians(problem, sampler) / readings.spreads[:, None, None]
        self.fields: list[float] = (values @ self._factor).norm(dim=(1, 2)).tolist()
        self.errors: list[float] = (values @ self._step).norm(dim=1).tolist()
        self.unknowns, self.unknown_errors = root[last].norm(dim=1), self._step[last].abs()

    def _field_jacobians(self, problem: Problem, sampler: Sampler) -> Tensor:
        """∂u/∂θ / √N at interior points, `(fields, N, weights)`."""
        sample = problem.domain.sample((), _FIELD_POINTS, sampler).to(self._tangents.like)
        state, gradients = self._tangents.linearise(sample, Basis(len(problem.axes)))
        picks = torch.eye(len(problem.fields)).to(state.stack) / math.sqrt(len(sample.points))
        by_field = (gradients(pick.expand_as(state.stack)) for pick in picks)
        rows = [torch.cat([block.dense() for block in blocks], dim=1) for blocks in by_field]
        return torch.nn.functional.pad(torch.stack(rows), (0, len(problem.unknowns))).double()


def _standardised(problem: Problem, network: Network, readings: Readings) -> Objective:
    least = _LEAST_IF_BORROWED if isinstance(network, _Borrowing) else _LEAST_RESIDUAL
    level = max(readings.largest, 1e-3 * readings.noise, least)
    terms: dict[Constraint, list[str]] = {}
    weights = {}
    for term, reading in readings.terms.items():
        if reading.yardstick:
            weights[term] = 1 / (level * reading.yardstick)
            if isinstance(reading.constraint, Observed):
                count = reading.constraint.draw_size(_BOUNDARY_POINTS)
                weights[term] = 1 / math.hypot(1 / weights[term], reading.noise / math.sqrt(count))
            terms.setdefault(reading.constraint, []).append(term)
    return Objective(problem, network, terms, weights)


class _Borrowing(Network):
    """The state of one network, with the Jacobian of a default model."""

    def __init__(self, problem: Problem, network: Network) -> None:
        model = ResPINN(problem, breaks=network.breaks, boundary_layers=network.layers)
        super().__init__(model.to(network.like), network.unknowns)
        self._actual = network

    def linearise(
        self, sample: Sample, basis: Basis
    ) -> tuple[State, Callable[[Tensor], list[Rows]]]:
        with torch.no_grad():
            state = self._actual.state(sample, basis)
        return state, super().linearise(sample, basis)[1]
