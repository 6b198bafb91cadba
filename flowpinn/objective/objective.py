"""The objective: named residual vectors, from which the loss and its Jacobian both follow."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from flowpinn.communicator import Communicator
from flowpinn.derivatives import Rows
from flowpinn.errors import OutOfTime
from flowpinn.geometry import Sample, Sampler
from flowpinn.objective.network import Network
from flowpinn.objective.sequences import member_residuals, misalignment
from flowpinn.problem import Constraint, Cost, Problem, Soft, State
from flowpinn.problem.spread import dependences
from flowpinn.transfer import to_device
from flowpinn.verdict.readings import misfits_of

Samples: TypeAlias = Mapping[Constraint, Sample]
Residuals: TypeAlias = dict[str, Tensor]

MOST_ROWS_AT_ONCE = 2**18
"""More are evaluated in parts, so that a layer's stack stays within a few hundred megabytes."""
# Smaller pieces spend their time in Python, and larger ones in waiting for memory.
_PIECE_ENTRIES, _PIECE_ROWS, _GPU_FACTOR = 2**28, (1024, 4096), 64
# glibc hands freed memory back to the system, to be faulted in again by the next piece, unless it
# has once freed a block of half that size. This is about the largest block that it counts.
_LARGE_BLOCK = 31 * 2**20


@dataclass(frozen=True)
class Batch:
    """The points and weights that one step trains on.

    Points by constraint. `row_weights` multiplies some terms' residuals, as a whole or by point.

    `residuals`, if they are known, belong to the present weights and have their graph. `whole` is
    the batch of all processes, of which this is a shard.
    """

    samples: Samples
    row_weights: Mapping[str, Tensor] = field(default_factory=dict)
    residuals: Residuals | None = None
    whole: "Batch | None" = None


@dataclass(frozen=True)
class Objective:
    """What training minimises, as a loss or as a vector of residuals with its Jacobian.

    loss = Σ_i w_i² mean(r_i²) = ‖r‖², over the terms i that have a weight w_i.

    The vector r joins the residuals w_i r_i / √N_i.
    """

    problem: Problem
    network: Network
    terms: Mapping[Constraint, Sequence[str]]
    weights: Mapping[str, float]
    seed: int = 0
    """The solve's, for a stage that draws numbers of its own."""
    communicator: Communicator = field(default_factory=Communicator)
    profiles: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    """For some terms, a weight λ by point. Their r_i is the condition's residual times √λ."""
    deadline: float = math.inf
    """The reading of `time.perf_counter` after which an evaluation raises `OutOfTime`."""

    @property
    def equation_terms(self) -> list[str]:
        return [term for c, terms in self.terms.items() if c.is_equation for term in terms]

    @property
    def unhurried(self) -> "Objective":
        """The same with no deadline, for the cheap end of a step whose costly part is done."""
        return replace(self, deadline=math.inf)

    def with_data_weight(self, factor: float) -> "Objective":
        """The same, with the weights of all that is soft multiplied, and of bounds by the root."""
        weights = dict(self.weights)
        for soft in (c for c in self.terms if isinstance(c, Soft)):
            share = factor**0.5 if isinstance(soft, Cost) and soft.is_bound else factor
            weights |= {term: share * weights[term] for term in self.terms[soft]}
        return replace(self, weights=weights)

    def draw(self, interior: int, boundary: int, sampler: Sampler) -> Batch:
        """Draw `interior` points for each equation and `boundary` for each other condition."""
        counts = {c: interior if c.is_equation else boundary for c in self.terms}
        return Batch({c: self.network.sample(c, count, sampler) for c, count in counts.items()})

    def condensed(self, samples: Samples) -> Samples:
        """The same with all rows of what is soft, as they stand at the present weights."""
        misfits, like = partial(misfits_of, self.network), self.network.like
        return {
            c: c.condensed(misfits).to(like) if isinstance(c, Soft) else sample
            for c, sample in samples.items()
        }

    def length(self, interior: int, boundary: int) -> int:
        """About how many residuals such a draw has."""
        sizes = {c: c.draw_size(interior if c.is_equation else boundary) for c in self.terms}
        return sum(len(self.terms[c]) * size for c, size in sizes.items())

    def residuals(self, samples: Samples) -> Residuals:
        """r_i, of shape `(N_i,)`, for each term."""
        self._check_time()
        is_small = 0 < sum(len(sample.points) for sample in samples.values()) <= MOST_ROWS_AT_ONCE
        states = self.network.joint_states(samples) if is_small else {}
        return {
            term: self._profiled(term, sample, residual)
            for c, sample in samples.items()
            for term, residual in (
                c.residuals(states[c]) if c in states else self._residuals(c, sample)
            ).items()
            if term in self.weights
        }

    def _residuals(self, constraint: Constraint, sample: Sample) -> Residuals:
        if (count := constraint.rows(sample)) <= MOST_ROWS_AT_ONCE:
            self._check_time()
            return constraint.residuals(
                self.network.state(sample, self.network.derivatives_for(constraint))
            )
        rows = torch.arange(count, device=sample.points.device).split(MOST_ROWS_AT_ONCE)
        parts = [self._residuals(constraint, constraint.select(sample, some)) for some in rows]
        return {term: torch.cat([part[term] for part in parts]) for term in parts[0]}

    def _check_time(self) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime

    def vector(self, batch: Batch) -> Tensor:
        """r, of shape `(Σ N_i,)`."""
        residuals = batch.residuals or self.residuals(batch.samples)
        return torch.cat([self._factor(batch, term, r) * r for term, r in residuals.items()])

    def loss(self, batch: Batch) -> Tensor:
        if self.network.sequence is not None:
            return torch.stack([*self.losses(batch).values()]).sum()
        return self.vector(batch).square().sum()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The loss by term. A sequence network's is the mean over members, with any alignment."""
        model = self.network.sequence
        if model is None:
            return {  # each condition by itself, so that it has a graph of its own
                term: (self._factor(batch, term, r) * r).square().sum()
                for c, sample in batch.samples.items()
                for term, r in self.residuals({c: sample}).items()
            }
        losses = {
            term: (self._pointwise(batch, term, sample, r[0]) * r).square().sum() / len(r)
            for c, sample in batch.samples.items()
            for term, r in member_residuals(model, self.network, c, sample).items()
            if term in self.weights
        }
        equation = next((c for c in batch.samples if c.is_equation), None)
        if model.alignment and equation:
            # It is no sum over rows, so each process takes a part of the whole.
            whole, parts = (
                (batch, 1) if batch.whole is None else (batch.whole, self.communicator.size)
            )
            term, sample = self.terms[equation][0], whole.samples[equation]
            evenly = torch.full_like(sample.points[:, 0], self.weights[term])
            weight = model.alignment * self._profiled(term, sample, evenly).square().mean()
            gap = misalignment(model, equation, sample.points) / parts
            losses[f"{equation.name} (alignment)"] = weight * gap
        return losses

    def factored(self, batch: Batch) -> Iterator[tuple[Tensor, list[Rows]]]:
        """Each term's part of r, and its rows of ∂r/∂θ by parameter, from one backward pass."""
        for constraint, sample in batch.samples.items():
            self._check_time()
            state, gradients = self.network.linearise(
                sample, self.network.derivatives_for(constraint)
            )
            slopes = self._unknown_slopes(constraint, state)
            far = dependences(constraint, state)
            matrices = [to_device(each.matrix(self.network.pulled), state.stack) for each in far]
            for at, (term, (residual, partials)) in enumerate(constraint.linearise(state).items()):
                if term in self.weights:
                    factor = self._pointwise(batch, term, sample, residual)
                    sites = len(sample.points) // len(residual)  # a seam has two for each residual
                    blocks = gradients(factor.repeat(sites)[:, None] * partials)
                    for each, matrix in zip(far, matrices, strict=True):
                        factors = factor.repeat(sites) * each.slopes[at]
                        blocks = _added(blocks, factors[:, None] * matrix[each.spread.rows])
                    last = [Rows.of(factor[:, None] * slopes[term])] if slopes else []
                    yield factor * residual, [rows.folded(len(residual)) for rows in blocks] + last

    def linearise(self, batch: Batch, space: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """r and ∂r/∂θ, of shape `(Σ N_i, weights)`. The matrix reuses the memory of `space`."""
        parts, by_term = zip(*self.factored(batch), strict=True)
        vector = torch.cat(parts)
        matrix = (vector.new_empty(0) if space is None else space).resize_(
            len(vector), self.network.size
        )
        for band, blocks in zip(matrix.split([len(part) for part in parts]), by_term, strict=True):
            for rows, out in zip(blocks, band.split([b.columns for b in blocks], 1), strict=True):
                rows.dense(out)
        return vector, matrix

    def chunks(
        self, batch: Batch, entries: float, most_rows: float = math.inf
    ) -> Iterator[tuple[Constraint, Tensor, Batch]]:
        """Cut each constraint's rows into batches whose Jacobians have about `entries` numbers.

        A chunk's vector has the values that its rows have in the vector of the whole batch.
        """
        for constraint, terms in self.terms.items():
            count = constraint.rows(batch.samples[constraint])
            size = min(most_rows, entries / (len(terms) * self.network.size))
            for rows in torch.arange(count).split(max(int(size), 1)):
                yield constraint, rows, self._part(batch, constraint, rows, len(rows) / count)

    def pieces(self, batch: Batch) -> list[Batch]:
        """Batches whose losses sum to its loss, each small enough to stay in the cache."""
        fewest, most = _PIECE_ROWS
        size = min(max(_PIECE_ENTRIES // self.network.size, fewest), most)
        size *= 1 if self.network.like.is_cpu else _GPU_FACTOR
        torch.empty(_LARGE_BLOCK, dtype=torch.uint8, device="cpu")  # made only to be freed
        is_small = all(c.rows(sample) < 2 * size for c, sample in batch.samples.items())
        if is_small or batch.residuals or self.network.sequence is not None:
            return [batch]
        return [piece for _, _, piece in self.chunks(batch, math.inf, size)]

    def shard(self, batch: Batch) -> Batch:
        """This process's rows of each constraint. The shards' losses sum to the batch's."""
        if self.communicator.size == 1:
            return batch
        parts = {}
        for constraint, sample in batch.samples.items():
            count = constraint.rows(sample)
            rows = torch.arange(count)[self.communicator.rank :: self.communicator.size]
            # With no row to its name, a process takes one that counts for nothing.
            taken = rows if len(rows) else rows.new_zeros(1)
            parts[constraint] = self._part(batch, constraint, taken, len(rows) / count)
        return Batch(
            {c: part.samples[c] for c, part in parts.items()},
            {term: factor for part in parts.values() for term, factor in part.row_weights.items()},
            whole=batch,
        )

    def _part(self, batch: Batch, constraint: Constraint, rows: Tensor, share: float) -> Batch:
        sample = batch.samples[constraint]
        picks, root = (
            to_device(rows, sample.points, rows.dtype),
            to_device(math.sqrt(share), sample.points),
        )
        factors = {term: batch.row_weights.get(term) for term in self.terms[constraint]}
        row_weights = {
            term: root if f is None else root * f.expand(constraint.rows(sample))[picks]
            for term, f in factors.items()
        }
        return Batch({constraint: constraint.select(sample, picks)}, row_weights)

    def _unknown_slopes(self, constraint: Constraint, state: State) -> dict[str, Tensor]:
        """The derivative of each term by the unknowns' weights, if there are any."""
        if self.network.unknowns is None:
            return {}
        chain = self.network.unknowns.slopes()
        return {term: slopes * chain for term, slopes in constraint.unknown_slopes(state).items()}

    def _profiled(self, term: str, sample: Sample, values: Tensor) -> Tensor:
        if term not in self.profiles:
            return values
        # Where a weight should vanish, it may round to less.
        return values * self.profiles[term](sample.points[: len(values)]).clamp(min=0).sqrt()

    def _pointwise(self, batch: Batch, term: str, sample: Sample, residual: Tensor) -> Tensor:
        """From the condition's residual to its part of r."""
        return self._profiled(term, sample, self._factor(batch, term, residual))

    def _factor(self, batch: Batch, term: str, residual: Tensor) -> Tensor:
        factor = torch.full_like(residual, self.weights[term] / math.sqrt(len(residual)))
        return factor * batch.row_weights[term] if term in batch.row_weights else factor


def _added(blocks: Sequence[Rows], matrix: Tensor) -> list[Rows]:
    parts = matrix.split([block.columns for block in blocks], dim=1) if blocks else ()
    return [Rows.of(block.dense() + part) for block, part in zip(blocks, parts, strict=True)]
