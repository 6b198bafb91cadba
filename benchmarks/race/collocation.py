"""The least-squares system of frozen features, which fastlsq and pyrfm leave to their users."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product

import numpy as np
import torch
from scipy.special import roots_sh_legendre

from race.log import with_unknowns
from race.shapes import contains, grid, wall_points


@dataclass(frozen=True)
class Rung:
    """One size of a model of frozen features.

    Attributes:
        features: their number for each cell and field.
        scale: their bandwidth, in the library's own terms.
        cuts: for each axis, a number of equal cells or the places between the cells.
        windows: the number of spans of time, which are solved one after another.
        points: the number of collocation points for each feature.
        weight: that of a condition's row against an equation's, when both have unit length.
        tolerance: the relative change of the field at which Newton's method stops.
        aspect: how many times more points a cell has along the second axis than along the first.
        even: whether the points are evenly spaced in space, and not Gauss's.
    """

    features: int
    scale: float | tuple = 1.0
    cuts: tuple = (1, 1)
    windows: int = 1
    points: float = 2.0
    weight: float = 1.0
    tolerance: float = 1e-3
    aspect: float = 1.0
    even: bool = False

    def edges(self, equation):
        """Those of the cells along each axis, in the first window."""
        (first, last), *space = equation.box
        box = [(first, first + (last - first) / self.windows), *space]
        return [
            np.linspace(a, b, cuts + 1) if isinstance(cuts, int) else np.array([a, *cuts, b])
            for (a, b), cuts in zip(box, self.cuts, strict=False)
        ]

    def rules(self, equation):
        """For each axis, the nodes of all cells, and their weights within their own cell."""
        mean = (self.points * self.features) ** (1 / len(equation.box))
        for axis, edges in enumerate(self.edges(equation)):
            count = round(mean * self.aspect ** (axis - 0.5))
            if self.even and (axis or not equation.start):
                nodes, weights = (np.arange(count) + 0.5) / count, np.ones(count)
            else:
                nodes, weights = roots_sh_legendre(count)
            places = edges[:-1, None] + np.diff(edges)[:, None] * nodes
            yield places.ravel(), np.tile(weights / weights.mean(), len(places))

    def cells(self, equation):
        """The bounds of each cell, `(cells, axes, 2)`, without those that lie in a notch."""
        cells = np.array([*product(*map(pairwise, self.edges(equation)))])
        if not equation.notch or len(cells) == 1:
            return cells
        return cells[contains(equation, cells.mean(axis=2))]


class System:
    """The rows of one window, as functions of a column of weights, which ends in any unknowns.

    `features(cell, points)` gives a function from the orders of a derivative to its table.
    Between cells, every derivative below the equation's order is continuous. So it is across a
    periodic seam, unless the features are `periodic` themselves.
    """

    def __init__(self, equation, rung, features, periodic=False):
        self._equation, self._rung, self._features = equation, rung, features
        self._cells, self._edges = rung.cells(equation), rung.edges(equation)
        self._width = len(self._cells) * rung.features
        self.size = equation.fields * self._width + len(equation.guesses)
        self._nodes, weights = zip(*rung.rules(equation), strict=True)
        kept = contains(equation, points := grid(self._nodes))
        self._inner = self._by_cell(points[kept])
        order = np.concatenate([rows for _, rows, _ in self._inner])
        self._quadrature = torch.from_numpy(grid(weights).prod(axis=1)[kept][order, None]).sqrt()
        points = torch.cat([each for *_, each in self._inner])
        self._given = cache(lambda function: function(torch, *points.T))
        self._tables = [cache(features(cell, each)) for cell, _, each in self._inner]
        rows, values = zip(*self._conditions(), *self._seams(periodic), strict=True)
        self._rows, self._values = torch.cat(rows), torch.cat(values)
        self._scales = None

    def first_guess(self):
        guesses = torch.tensor(self._equation.guesses)
        return torch.cat([torch.zeros(self.size - len(guesses)), guesses])[:, None]

    def field(self, weights, field=0, *orders):
        """A derivative at the collocation points. By default it is the first field itself."""
        orders = orders or (0,) * len(self._edges)
        pairs = zip(self._inner, self._tables, strict=True)
        return torch.cat([t(orders) @ weights[self._columns(field, c), 0] for (c, *_), t in pairs])

    def residual(self, weights):
        if self._scales is None:
            return self.linearised(weights)[1]
        return self._stacked(self._pointwise(weights)[0], weights)

    def linearised(self, weights):
        """The Jacobian and the residual. The first Jacobian fixes the scale of every row."""
        residuals, inputs = self._pointwise(weights)
        counts = [len(points) for *_, points in self._inner]
        inner = sum(counts) * len(residuals)
        jacobian = torch.zeros(inner + len(self._rows), self.size)
        jacobian[inner:] = self._rows
        for rows, residual in zip(jacobian[:inner].chunk(len(residuals)), residuals, strict=True):
            slopes = torch.autograd.grad(residual.sum(), inputs, None, True, allow_unused=True)
            known = len(self._equation.derivatives)
            for (field, *orders), slope in zip(self._equation.derivatives, slopes, strict=False):
                if slope is None:
                    continue
                blocks = (self._inner, self._tables, rows.split(counts), slope.split(counts))
                for (cell, *_), table, block, factor in zip(*blocks, strict=True):
                    columns = self._columns(field, cell)
                    block[:, columns].addcmul_(factor[:, None], table(tuple(orders)))
            for column, slope in enumerate(slopes[known:], self._equation.fields * self._width):
                rows[:, column] = slope
        if self._scales is None:
            self._scales = 1 / jacobian.norm(dim=1, keepdim=True)
            self._scales[:inner] *= self._quadrature.repeat(len(residuals), 1)
            self._scales[inner:] *= self._rung.weight
        return jacobian.mul_(self._scales), self._stacked(residuals, weights)

    def march(self, solve):
        """Call `solve(weights)` for each window, from the last one's, and return `predict`.

        The equations do not depend on time, so all windows share their features and tables.
        """
        found = [solve(self.first_guess())]
        if self._rung.windows > 1:
            end = self._table(grid([self._edges[0][-1:], self._nodes[1]]))
        while len(found) < self._rung.windows:
            start = (self._by_field(found[-1]) @ end.T).ravel()
            self._values[: len(start)] = start
            found.append(solve(found[-1]))
        return lambda points: self._predict(found, points)

    def _predict(self, found, points):
        first, last = self._edges[0][[0, -1]]
        windows = np.minimum((points[:, 0] - first) // (last - first), len(found) - 1)
        local = np.column_stack([points[:, 0] - windows * (last - first), points[:, 1:]])
        fields = np.empty((len(points), self._equation.fields))
        for window, weights in enumerate(found):
            table = self._table(local[windows == window])
            fields[windows == window] = table @ self._by_field(weights).T
        return with_unknowns(fields, found[0][self._equation.fields * self._width :, 0])

    def _pointwise(self, weights):
        """The equation's residuals, and the derivatives and unknowns that they are functions of."""
        values = {index: self.field(weights, *index) for index in self._equation.derivatives}
        count = len(next(iter(values.values())))
        unknowns = [each.repeat(count) for each in weights[self._equation.fields * self._width :]]
        inputs = [each.requires_grad_() for each in (*values.values(), *unknowns)]
        return self._equation.residuals(lambda *i: values[i], self._given, *unknowns), inputs

    def _stacked(self, residuals, weights):
        misses = self._rows @ weights[:, 0] - self._values
        return torch.cat([*residuals, misses]).detach()[:, None] * self._scales

    def _conditions(self):
        """Rows and their values. The start comes first, so that `march` can replace its values."""
        equation, known = self._equation, []
        if equation.start:
            points = grid([self._edges[0][:1], self._nodes[1]])
            known.append((points, enumerate(equation.start(np, points[:, 1]))))
        if equation.walls:
            points = wall_points(equation, self._nodes)
            known.append((points, enumerate(equation.walls(np, *points.T))))
        if equation.sensors:
            points, values = equation.sensors()
            known.append((points, [(0, values)]))
        if equation.viscosity:
            known.append((np.mean(equation.box, axis=1)[None], [(2, np.zeros(1))]))
        for points, fields in known:
            table = self._table(points)
            for field, values in fields:
                yield self._placed(field, table), torch.from_numpy(values)

    def _seams(self, periodic):
        for axis, edges in enumerate(self._edges):
            faces = [(edge, edge) for edge in edges[1:-1]]
            if axis == 1 and not self._equation.walls and not periodic:
                faces.append((edges[-1], edges[0]))
            for face in faces:
                yield from self._jumps(axis, face)

    def _jumps(self, axis, face):
        """The rows that join the cells below one place on an axis to those above another."""
        sides = [grid([*self._nodes[:axis], [at], *self._nodes[axis + 1 :]]) for at in face]
        unit = np.eye(len(self._edges), dtype=int)[axis]
        nudges = (-1e-9 * unit, 1e-9 * unit)  # far less than a cell, and far more than rounding
        pairs = [*zip(sides, nudges, strict=True)]
        kept = np.all([contains(self._equation, side + nudge) for side, nudge in pairs], axis=0)
        for field in range(self._equation.fields):
            for order in range(self._equation.order(field, axis)):
                below, above = (self._table(s[kept], order * unit, nudge) for s, nudge in pairs)
                yield self._placed(field, below - above), torch.zeros(len(below))

    def _by_cell(self, points, nudge=0.0):
        """Each cell that has any of the points, with their indices and the points themselves."""
        outside = np.maximum(
            self._cells[:, :, 0] - (points + nudge)[:, None],
            (points + nudge)[:, None] - self._cells[:, :, 1],
        )
        owners = outside.max(axis=2).argmin(axis=1)
        groups = ((int(cell), np.flatnonzero(owners == cell)) for cell in np.unique(owners))
        return [(cell, rows, torch.from_numpy(points[rows])) for cell, rows in groups]

    def _table(self, points, orders=None, nudge=0.0):
        orders = (0,) * len(self._edges) if orders is None else tuple(map(int, orders))
        table = torch.zeros(len(points), self._width)
        for cell, rows, own in self._by_cell(points, nudge):
            table[rows, self._columns(0, cell)] = self._features(cell, own)(orders)
        return table

    def _placed(self, field, table):
        before = field * self._width
        return torch.nn.functional.pad(table, (before, self.size - before - self._width))

    def _columns(self, field, cell):
        first = field * self._width + cell * self._rung.features
        return slice(first, first + self._rung.features)

    def _by_field(self, weights):
        return weights[: self._equation.fields * self._width].reshape(-1, self._width)
