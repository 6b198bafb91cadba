"""The error of patches, from one Gauss-Newton step with two more degrees in every cell.

In its own features a fit has no step left to take. With richer ones, and on their Gauss points,
which were not fitted, the step is the error itself, but for the far smaller error of those. It
includes what reaches a cell from elsewhere, and in time it is carried from slab to slab.

The same factor answers random residuals of the size of the true ones. How far those move the
fields is their deviation, which is large wherever a condition is missing.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flowpinn.geometry import Sample, Stream, random_stream
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.cells import Cells
from flowpinn.patches.collocation import Collocation, Earlier, Linearisation, Scaling
from flowpinn.patches.factor import Factor
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import Peak, hidden_sources, merged, peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Constraint
from flowpinn.transfer import to_device

_MORE_DEGREES = 2
_MOST_LEFT = 0.85  # of the residuals; more than a singular point leaves is rounding, or noise
_RIDGE = 1e-14  # just above rounding, so that it holds only what nothing else does
_REACH = 1e6  # the change, over a field's size, that a direction gets if only the ridge holds it
_ROUNDING = 1e-16  # the least residual that a row is taken to have
# Random residuals at once. Noise gets more of them, since its effect is reported to two digits.
_DRAWS, _NOISY_DRAWS = 4, 64
# A mode that residuals move the first number of times their size may be free, and held only by the
# error with which the cells follow it. It is, if two more degrees loosen it by the second factor,
# or if its gain is so large that rounding is all that holds it.
_SUSPECT_GAIN, _LOOSENING, _FREE_GAIN = 100.0, 2.5, 1e12
_ITERATIONS = 3  # of inverse iteration, for the loosest mode


class Estimate:
    """What the richer step says of some fields. All is in the units of the fields.

    `noises` has the deviation of each term of the data, which is its misfit if it is not noise.

    Attributes:
        correction: the step, on the same cells.
        peaks: by term, the residuals that the step started from.
        steps, deviations, scatters: `(fields,)`, the root mean squares of the step, of the answers
            to random residuals, and of the part of those that noise in the data causes.
        leftover: the root mean square of the scaled residuals that the step does not remove.
        unknown_steps, unknown_deviations, unknown_scatters: the same for each unknown's weight.
    """

    def __init__(
        self,
        layout: Layout,
        fields: Piecewise,
        unknowns: Unknowns | None,
        data: Mapping[Constraint, Sample],
        scaling: Scaling,
        noises: Mapping[str, float],
        scales: Mapping[str, float],
        seed: int,
    ) -> None:
        self._fields, self._unknowns, self._data = fields, unknowns, data
        self._scaling, self._noises = scaling, noises
        self._rng, like = random_stream(Stream.SENSITIVITY, seed), fields.heads
        self._shifts = like.new_zeros(0) if unknowns is None else unknowns.shifts.detach()
        self._draws = _NOISY_DRAWS if any(noises.values()) else _DRAWS
        self.peaks: dict[str, Peak] = {}
        self.hidden = defaultdict[str, float](float)
        self.unknown_steps = self.unknown_deviations = self.unknown_scatters = self._shifts

        rich = Trunk(fields.trunk.axes, fields.trunk.degree + _MORE_DEGREES, like)
        series = fields.trunk.series(fields.heads)
        heads = pad(series, (0, rich.width - series.shape[2]))
        corrections, squares, volume = (
            torch.empty_like(heads),
            like.new_zeros(5, heads.shape[1]),
            0.0,
        )
        earlier: Earlier | None = None
        changes: Tensor | None = None
        for chosen, cells in slabs(layout, fields.cells):
            mesh, own = Mesh(layout, cells), to_device(chosen, like, torch.long)
            collocation = Collocation(mesh, rich, unknowns, data, earlier)
            linear = Linearisation(
                collocation, collocation.vector(heads[own], self._shifts), scaling
            )
            factor = linear.factorised(_RIDGE)
            changes, found = self._examine(linear, factor, changes)
            for term, share in hidden_sources(linear, scales).items():
                self.hidden[term] += share
            if found[5].max() > _SUSPECT_GAIN**2:
                gains = self._loosest(linear, factor)
                if self._is_free(collocation, fields.heads[own], earlier, gains.max().item()):
                    found[1] = found[1].where(gains < gains.max() / _SUSPECT_GAIN, torch.inf)
            corrections[own], earlier = changes[..., 0], Earlier(mesh, heads[own])
            squares, volume = (
                squares + collocation.volume.total * found[:5],
                volume + collocation.volume.total,
            )
        self.correction = Piecewise(rich, fields.cells, corrections)
        steps, self.deviations, self.scatters, self.leftovers, before = (squares / volume).sqrt()
        # At a singular point, two more degrees leave much of the residuals, and so of the error.
        left = (self.leftovers / before).nan_to_num(0).clamp(max=_MOST_LEFT)
        self.steps = steps / (1 - left)

    def _examine(
        self, linear: Linearisation, factor: Factor, inherited: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The changes of one slab's heads, `(cells, fields, width, 1 + 2 draws)`, and mean squares.

        Those are `(6, fields)`: of the step, the deviation, the scatter, the residuals after the
        step and before it, and the gain.
        """
        collocation, residual, draws = linear.collocation, linear.residual, self._draws
        self.peaks = merged(self.peaks, peaks(linear, residual))
        levels, noise = self._levels(linear)
        signs = self._random(len(residual), draws)
        carried = torch.cat(
            [residual[:, None], levels[:, None] * signs, noise[:, None] * signs], dim=1
        )
        if inherited is not None:
            carried += linear.inherited(inherited)
        pulls = linear.jacobian.transposed(
            torch.cat([carried, self._random(len(residual), _DRAWS)], dim=1)
        )
        pulls[:, -_DRAWS:] += (
            _RIDGE**2 * _REACH * self._random(len(pulls), _DRAWS) / linear.units[:, None]
        )
        answers = -factor.solve(pulls)
        # One more pass, since solving with RᵀR squares the rounding of the step.
        answers[:, :1] += factor.step(carried[:, :1] + linear.jacobian.times(answers[:, :1]))
        left = linear.by_cell(carried[:, 0] + linear.jacobian.times(answers[:, :1])[:, 0])
        self._note_unknowns(linear, factor, answers[:, 0], levels, noise)

        changes = linear.jacobian.split(answers)[0].unflatten(1, collocation.shape[1:])
        step, loose, scatter, gain = _mean_squares(collocation, changes).split(
            [1, draws, draws, _DRAWS], 1
        )
        errors = torch.stack([left, linear.by_cell(carried[:, 0])]) / collocation.standings
        squares = self._scaling.sizes**2
        found = [
            step[:, 0],
            loose.mean(1),
            scatter.mean(1),
            *(errors.square() @ collocation.volume.shares).outer(squares),
            gain.mean(1) / squares,
        ]
        return changes[..., : 1 + 2 * draws], torch.stack(found)

    def _loosest(self, linear: Linearisation, factor: Factor) -> Tensor:
        """How far a unit residual moves each field, over its size, in the mode it moves most."""
        collocation = linear.collocation
        masses = collocation.volume.shares[:, None, None] / self._scaling.sizes[:, None] ** 2
        # A cut cell's polynomials are not orthonormal on it, so only its level counts.
        counted = ~collocation.mesh.cut[:, None, None] | (np.arange(collocation.shape[2]) == 0)
        masses = collocation.vector(masses * to_device(counted, masses), 0 * self._shifts)[:, None]
        mode = self._random(len(masses), 1) * linear.units[:, None]
        for _ in range(_ITERATIONS):
            mode = factor.solve(masses * mode / (mode / linear.units[:, None]).norm())
        sizes = collocation.volume.mean_square(collocation.split(mode[:, 0])[0]).sqrt()
        return sizes / self._scaling.sizes / linear.jacobian.times(mode).norm().clamp(min=1e-300)

    def _is_free(
        self, rich: Collocation, heads: Tensor, earlier: Earlier | None, gain: float
    ) -> bool:
        if not _SUSPECT_GAIN < gain < _FREE_GAIN:
            return gain >= _FREE_GAIN
        trunk = self._fields.trunk
        if earlier is not None:
            past = earlier.heads[..., : len(trunk.powers)]
            earlier = Earlier(earlier.mesh, past if trunk.mixing is None else past @ trunk.mixing)
        plain = Collocation(rich.mesh, trunk, self._unknowns, self._data, earlier)
        linear = Linearisation(plain, plain.vector(heads, self._shifts), self._scaling)
        return gain > _LOOSENING * self._loosest(linear, linear.factorised(_RIDGE)).max().item()

    def _levels(self, linear: Linearisation) -> tuple[Tensor, Tensor]:
        """The size of every row's residual, and that of the data's rows alone."""
        owners, noise = linear.jacobian.pattern.owners[0], torch.zeros_like(linear.residual)
        for names, weights, span in zip(linear.terms, linear.weights, linear.spans, strict=True):
            noise[span] = (
                weights * to_device([self._noises.get(n, 0) for n in names], noise)
            ).flatten()
        by_cell = (
            linear.by_cell(linear.residual)
            / owners.bincount(~linear.is_data * 1.0).clamp(min=1).sqrt()
        )
        return torch.where(linear.is_data, noise, by_cell[owners].clamp(min=_ROUNDING)), noise

    def _note_unknowns(
        self, linear: Linearisation, factor: Factor, step: Tensor, levels: Tensor, noise: Tensor
    ) -> None:
        """Their variances are exact: each is a weighted sum of the rows, whose weights are solved for."""
        if count := len(self._shifts):
            picks = pad(torch.eye(count).to(step), (0, 0, len(step) - count, 0))
            columns = factor.solve(picks)
            influences = linear.jacobian.times(columns)
            unheld = _RIDGE**2 * _REACH * (columns / linear.units[:, None]).norm(dim=0)
            self.unknown_steps = step[-count:].abs()
            self.unknown_deviations = (levels[:, None] * influences).norm(dim=0).hypot(unheld)
            self.unknown_scatters = (noise[:, None] * influences).norm(dim=0)

    def _random(self, rows: int, columns: int) -> Tensor:
        return to_device(2.0 * self._rng.integers(2, size=(rows, columns)) - 1, self._shifts)


def _mean_squares(collocation: Collocation, changes: Tensor) -> Tensor:
    """From `(cells, fields, width, K)` to `(fields, K)`."""
    return collocation.volume.mean_square(changes.mT.flatten(1, 2)).view(changes.shape[1], -1)


def slabs(layout: Layout, cells: Cells) -> Iterator[tuple[np.ndarray, Cells]]:
    """The cells of each span of time that none reaches out of, in order, with their numbers."""
    boxes, numbers = cells.boxes, np.zeros(len(cells.boxes), dtype=np.int64)
    if layout.marches:
        starts, ends = boxes.low[:, layout.time], boxes.high[:, layout.time]
        order = starts.argsort(kind="stable")
        is_new = starts[order][1:] >= np.maximum.accumulate(ends[order])[:-1]
        numbers[order] = np.r_[0, is_new.cumsum()]
    for slab in range(numbers.max() + 1):
        yield np.flatnonzero(numbers[cells.box] == slab), cells.within(numbers == slab)
