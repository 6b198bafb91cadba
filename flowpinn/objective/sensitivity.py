"""How far the fields and unknowns could move without the residuals showing it.

Small residuals prove little where an equation amplifies them, or has many solutions.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import START, Sampler, Stream, random_stream
from flowpinn.objective.chunked import CHUNK_ENTRIES
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective
from flowpinn.objective.surrogate import SurrogateJacobian
from flowpinn.objective.variations import FlowVariations
from flowpinn.problem import Constraint, Cost, Observed, Problem
from flowpinn.problem.prior import PRIOR
from flowpinn.verdict import Readings, Uncertainty
from flowpinn.verdict.variations import orthonormal, principal

# The largest change of a weight that is considered. It only keeps the matrix invertible: a lower
# one would be a belief that the truth lies near the fit, which nothing in the problem states.
REACH = 1e3
# Under noise, the conditions get at least this share of it as slack, up to the most: held far more
# tightly than the data, they would hide the changes that a network can follow only roughly.
_SLACK, _MOST_SLACK = 1e-3, 1e-4
# The equations share twice as many rows as there are weights, but each needs some of its own.
_INTERIOR_POINTS, _FEWEST_POINTS, _BOUNDARY_POINTS = 1024, 256, 512
_FIELD_POINTS, _MOST_FIELD_ROWS = 512, 4096
_MOST_VARIATIONS = 256  # beside those of the unknowns; a small network has no more smooth modes
_TALLEST = 4  # rows for each weight that gather before they are factorised
# Below these residuals, a network's tangents are too coarse to show a free direction.
_LEAST_RESIDUAL, _LEAST_FOR_SURROGATE = 1e-8, 1e-5


class Sensitivity:
    """What the equations, linearised about a model, say of its uncertainty and of its error.

    Changes of the weights have the covariance (JᵀJ + 1 / reach²)⁻¹, the inverse Gauss-Newton
    matrix. J is the Jacobian of the residuals, with each condition in units of the largest residual
    and each observation in units of its noise. In a window of time, the uncertainty of the one
    `before` passes through the initial values too. The algebra is in float64 on the CPU.
    """

    def __init__(
        self,
        problem: Problem,
        network: Network,
        readings: Readings,
        seed: int,
        before: "Sensitivity | None" = None,
    ) -> None:
        self._tangents = tangents = (
            network if network.shows_own_errors else SurrogateJacobian(problem, network, readings)
        )
        sampler = Sampler(random_stream(Stream.SENSITIVITY, seed))
        objective, batch = standardised(problem, tangents, readings, sampler)
        identity = torch.eye(tangents.size, dtype=torch.float64)
        last = slice(tangents.size - len(problem.scalars), None)

        whole, noisy = Tall(identity / REACH), Tall(identity[:0])
        gradient, effects = (
            identity.new_zeros(tangents.size),
            identity.new_zeros(len(problem.scalars)),
        )
        for term, residual, jacobian in _by_term(objective, batch):
            whole.add(jacobian)
            gradient += residual @ jacobian
            if term == PRIOR:
                noisy.add(jacobian)
            if term not in readings.terms:
                continue
            reading, weight = readings.terms[term], objective.weights[term]
            effects = effects.maximum(jacobian[:, last].norm(dim=0) / (weight * reading.scale))
            if isinstance(reading.constraint, Observed):
                share = weight * reading.misfit / math.sqrt(reading.constraint.draw_size(0))
                noisy.add(share * jacobian)
        root = self._factor = torch.linalg.solve_triangular(whole.triangle(), identity, upper=True)
        self._step = root @ (gradient @ root)
        scatter = root @ (noisy.triangle() @ root).T
        if before is not None:
            self._inherit(before, objective, batch)

        values = _field_jacobians(problem, tangents, sampler)
        values /= on_cpu(readings.magnitudes)[:, None, None]
        rounding = readings.rounding / readings.magnitudes
        moves = (values @ self._step).norm(dim=1)
        unknowns = network.unknowns
        self.uncertainty = Uncertainty(
            deviations=(values @ self._factor).norm(dim=(1, 2)).tolist(),
            steps=moves.hypot(on_cpu(rounding)).tolist(),
            scatters=(values @ scatter).norm(dim=(1, 2)).tolist(),
            unknown_deviations=root[last].norm(dim=1).tolist(),
            unknown_steps=self._step[last].abs().tolist(),
            unknown_scatters=scatter[last].norm(dim=1).tolist(),
            unknown_ranges=(1 / effects).tolist(),
            unknown_values=list(network.scalars.values()),
            unknown_slopes=[] if unknowns is None else unknowns.slopes().tolist(),
        )
        if problem.observed or problem.unknowns:
            changes = root @ _leading(root[last], values @ root, sampler.rng)
            variations = FlowVariations.of(tangents, changes)
            self.uncertainty = replace(self.uncertainty, variations=variations)

    def _inherit(self, before: "Sensitivity", objective: Objective, batch: Batch) -> None:
        """Add what the last window's uncertainty and error do to this one's start."""
        start = Batch({c: sample for c, sample in batch.samples.items() if c.region == (START,)})
        if start.samples:
            root = self._factor
            earlier = on_cpu(replace(objective, network=before._tangents).linearise(start)[1])
            response = root @ (on_cpu(objective.linearise(start)[1]) @ root).T
            inherited = torch.linalg.qr((earlier @ before._factor).T, mode="r").R.T
            self._factor = torch.cat([root, response @ inherited], dim=1)
            self._step += response @ (earlier @ before._step)


def _leading(unknowns: Tensor, fields: Tensor, rng: np.random.Generator) -> Tensor:
    """The few directions that keep the covariance of the unknowns and of the fields.

    It takes their slopes `(unknowns, K)` and `(fields, N, K)` by K weights of unit variance.
    """
    first = orthonormal(unknowns.T)
    fields = (fields / fields.norm(dim=2, keepdim=True).clamp(min=1e-300)).flatten(0, 1)
    sketch = fields.T @ torch.from_numpy(rng.normal(size=(len(fields), _MOST_VARIATIONS)))
    rest = orthonormal(torch.cat([first, sketch], dim=1))[:, len(unknowns) :]
    return torch.cat([first, rest @ principal(fields @ rest)], dim=1)


class Tall:
    """A tall matrix J that arrives in parts, kept as the triangle R of its QR factorisation.

    RᵀR = JᵀJ, but that product itself would lose the directions that matter to rounding.
    """

    def __init__(self, first: Tensor) -> None:
        self._parts = [first]

    def add(self, part: Tensor) -> None:
        self._parts.append(part)
        if sum(map(len, self._parts)) > _TALLEST * part.shape[1]:
            self.triangle()

    def triangle(self) -> Tensor:
        self._parts = [torch.linalg.qr(torch.cat(self._parts), mode="r").R]
        return self._parts[0]


def on_cpu(tensor: Tensor) -> Tensor:
    """In float64, which not every device has."""
    return tensor.detach().cpu().double()


def _by_term(objective: Objective, batch: Batch) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Some rows of one term at a time: its name, and its parts of r and J."""
    for constraint, _, chunk in objective.chunks(batch, CHUNK_ENTRIES):
        terms = objective.terms[constraint]
        residual, jacobian = (on_cpu(part).chunk(len(terms)) for part in objective.linearise(chunk))
        yield from zip(terms, residual, jacobian, strict=True)


def _field_jacobians(problem: Problem, network: Network, sampler: Sampler) -> Tensor:
    """∂u/∂θ / √N at interior points, `(fields, N, weights)`."""
    count = min(_FIELD_POINTS, math.ceil(_MOST_FIELD_ROWS / len(problem.fields)))
    sample = problem.domain.sample((), count, sampler).to(network.like)
    state, gradients = network.linearise(sample, DerivativeSet(len(problem.axes)))
    picks = torch.eye(len(problem.fields)).to(state.stack) / math.sqrt(len(sample.points))
    by_field = (gradients(pick.expand_as(state.stack)) for pick in picks)
    rows = [torch.cat([block.dense() for block in blocks], dim=1) for blocks in by_field]
    return on_cpu(torch.nn.functional.pad(torch.stack(rows), (0, len(problem.scalars))))


def standardised(
    problem: Problem, network: Network, readings: Readings, sampler: Sampler
) -> tuple[Objective, Batch]:
    """The objective in which each term's expected size is 1, and points enough for its weights."""
    least = _LEAST_FOR_SURROGATE if isinstance(network, SurrogateJacobian) else _LEAST_RESIDUAL
    level = max(readings.largest, min(_SLACK * readings.noise, _MOST_SLACK), least)
    terms: dict[Constraint, list[str]] = {}
    weights = {}
    for term, reading in readings.terms.items():
        if reading.scale:
            weights[term] = 1 / (level * reading.scale)
            if isinstance(reading.constraint, Observed):
                count = reading.constraint.draw_size(0)
                weights[term] = 1 / math.hypot(1 / weights[term], reading.noise / math.sqrt(count))
            terms.setdefault(reading.constraint, []).append(term)
    # A cost counts as `patches/weights.py` explains, by the root of the conditions' error.
    costs = {t: r for t, r in readings.costs.items() if not _is_bound(r.constraint)}
    scale = math.hypot(*(reading.scale for reading in costs.values())) or 1
    for term, reading in readings.costs.items():
        cost = reading.constraint
        assert isinstance(cost, Cost)
        weights[term] = level**-0.5 / scale
        if cost.is_bound:
            size = cost.measure**0.5 * readings.sizes[cost.symbols[0].field].item()
            weights[term] = level**-0.75 / size
        terms.setdefault(cost, []).append(term)
    if problem.prior is not None:
        terms[problem.prior], weights[PRIOR] = [PRIOR], math.sqrt(problem.prior.draw_size(0))
    objective = Objective(problem, network, terms, weights)
    interior = max(2 * network.size, _INTERIOR_POINTS) // max(len(objective.equation_terms), 1)
    batch = objective.draw(max(interior, _FEWEST_POINTS), _BOUNDARY_POINTS, sampler)
    soft = {c: rows.to(network.like) for c, rows in readings.condensed.items()}
    return objective, Batch({**batch.samples, **soft})


def _is_bound(constraint: Constraint) -> bool:
    return isinstance(constraint, Cost) and constraint.is_bound
