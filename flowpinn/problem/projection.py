"""One switching function as a level, and the projection of points onto its zero set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.problem.switches import Switches
from flowpinn.problem.zeros import EPSILON

_NEWTON_STEPS = 8  # enough from a point of a grid; a start from anywhere needs more
_SETTLED = 1e-13  # in widths: a step that leaves an error of its square
_DIFFERENCE = 1e-6  # in widths: near the cube root of rounding, as suits a central difference


@dataclass(frozen=True)
class LevelFunction:
    """A column of some switches less one of its thresholds, from `(N, axes)` to `(N,)`."""

    switches: Switches
    column: int = 0
    threshold: float = 0.0

    def __call__(self, points: Tensor) -> Tensor:
        return self.switches(points)[:, self.column] - self.threshold

    def at(self, points: Array) -> Array:
        return self.switches.at(points)[:, self.column] - self.threshold

    @property
    def box(self) -> Array:
        """The lowest and the highest corner `(2, axes)` of the domain."""
        return self.switches.domain.bounding_box

    @property
    def widths(self) -> Array:
        return np.ptp(self.box, axis=0)

    @property
    def rounding(self) -> float:
        """How finely a point can be placed, in widths."""
        return 4 * EPSILON * (abs(self.box) / self.widths).max()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def slopes(self, points: Array) -> tuple[Array, Array]:
        """The values `(N,)`, and their gradients `(N, axes)` by coordinates in widths."""
        tensor = torch.tensor(points, requires_grad=True)
        values = self(tensor)
        if values.requires_grad:
            (gradients,) = torch.autograd.grad(values.sum(), tensor, materialize_grads=True)
            return values.detach().numpy(), gradients.numpy() * self.widths
        steps = _DIFFERENCE * np.diag(self.widths)
        rises = [self.at(points + step) - self.at(points - step) for step in steps]
        return values.numpy(), np.stack(rises, axis=1) / (2 * _DIFFERENCE)

    @np.errstate(all="ignore")
    def project(self, points: Array, steps: int = _NEWTON_STEPS) -> tuple[Array, Array, Mask]:
        """Newton's method along the gradient, with all lengths in widths.

        Returns the points, the gradients there, and which have settled. The rest are not moved.
        """
        moved, gradients = points.copy(), np.zeros_like(points)
        settled, rows = np.zeros(len(points), dtype=bool), np.arange(len(points))
        widths, least = self.widths, _SETTLED + self.rounding
        for _ in range(steps):
            if not len(rows):
                break
            values, slopes = self.slopes(moved[rows])
            step = slopes * (values / (slopes**2).sum(axis=1))[:, None]
            step[values == 0] = 0  # also where two branches cross, and there is no gradient
            moved[rows], gradients[rows] = moved[rows] - step * widths, slopes
            sizes = lengths(step)
            settled[rows] = sizes <= least
            rows = rows[(sizes > least) & np.isfinite(sizes)]
        return np.where(settled[:, None], moved, points), gradients, settled


def lengths(vectors: Array) -> Array:
    """Those of the rows of `(N, axes)`."""
    return np.sqrt(np.einsum("na,na->n", vectors, vectors))


def unit(vectors: Array) -> Array:
    """The rows of `(N, axes)` at length 1, or zero where they have no direction."""
    sizes = lengths(vectors)[:, None]
    usable = (sizes > 0) & np.isfinite(sizes)
    return np.divide(vectors, sizes, out=np.zeros_like(vectors), where=usable)
