"""The model that is shallow and local: one frozen trunk, and a linear head for each cell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import whole_number
from flowpinn.derivatives import DerivativeSet, Tape
from flowpinn.models import Flow, Model
from flowpinn.patches.boxes import Boxes
from flowpinn.patches.cells import Cells
from flowpinn.patches.layout import sides
from flowpinn.patches.probes import Piecewise, PointProbe
from flowpinn.patches.trunk import Trunk, trunk_with
from flowpinn.problem import Problem

MOST_AXES = 2
MOST_COLUMNS = 2400  # of one cell, over all fields: its block then takes a second to factorise
_HIGHEST_DEGREE = 40  # past this, the derivatives of the polynomials lose half their digits


class Patches(Model):
    """Fields that are a linear head on frozen features, in each cell of an adaptive tree.

    In the cell with centre c and half widths h, u(x) = head · φ((x - c) / h). The features φ are
    the Legendre polynomials of that coordinate. `solve` chooses the cells and fits the heads.

    Args:
        flow: any `Flow`. It runs once, from sines of the cell's coordinates, and what its last
            state adds to the polynomials joins the features.
        degree: the total degree of the polynomials. By default it suits the problem's size.
        seed: decides the sines from which a flow starts.

    Attributes:
        cells: `len(cells)` counts them, and `cells.frames.low` and `.high` are their corners.
        heads: `(cells, fields, features)`, in the units of the fields.
    """

    mixing: Tensor | None

    def __init__(
        self,
        problem: Problem,
        flow: Flow | None = None,
        *,
        degree: int | None = None,
        seed: int = 0,
    ) -> None:
        nn.Module.__init__(self)  # a `Model` would build the layers of a global network
        if not isinstance(problem, Problem):
            raise TypeError(f"A model is built for an fp.Problem, not for {problem!r}.")
        if not isinstance(flow, Flow | None):
            raise TypeError(f"flow must be a Flow, such as fp.EulerFlow(width=20), not {flow!r}.")
        if obstacle := obstacle_to_patches(problem):
            raise ValueError(f"{obstacle} Use a flow, such as fp.ResPINN(problem).")
        self.axes, self.fields = problem.axes, tuple(problem.fields)
        self.degree = default_degree(problem)
        if degree is not None:
            self.degree = whole_number("degree", degree, _order(problem) + 2, _HIGHEST_DEGREE)
        trunk = Trunk(len(self.axes), self.degree, torch.empty(0, dtype=torch.float64))
        if flow is not None:
            trunk = trunk_with(flow, len(self.axes), self.degree, seed)
        self._trunk = trunk
        self.register_buffer("mixing", trunk.mixing)
        low, high = np.array([*problem.domain.bounds.values()]).T[:, None]
        first = np.zeros(1, dtype=np.int64)
        heads = trunk.like.new_zeros(1, len(self.fields), trunk.width)
        heads[..., 0] = problem.scales.offsets
        self.adopt(problem, Cells(Boxes(low, high), first, first, (low + high) / 2), heads)

    def adopt(self, problem: Problem, cells: Cells, heads: Tensor) -> None:
        """Take on these cells of a problem's domain, with their heads."""
        self.cells, self.heads = cells, nn.Parameter(heads.detach(), requires_grad=False)
        self._levels = [level.function for level in problem.seams.levels if cells.share_boxes]

    @property
    def calls_back(self) -> bool:
        """Whether it calls the problem's functions, to tell the sides of a curve apart."""
        return bool(self._levels)

    @property
    def trunk(self) -> Trunk:
        """The features, on the device and in the precision of the heads."""
        old, like = self._trunk, self.heads.new_empty(0)
        if (old.like.dtype, old.like.device) != (like.dtype, like.device):
            self._trunk = Trunk(old.axes, old.degree, like, self.mixing)
        return self._trunk

    @property
    def piecewise(self) -> Piecewise:
        return Piecewise(self.trunk, self.cells, self.heads.detach())

    @property
    def carries_derivatives(self) -> bool:
        return type(self).forward is Patches.forward

    def forward(self, points: Tensor) -> Tensor:
        return self.derivatives(points, DerivativeSet(len(self.axes)))[0]

    def derivatives(
        self, points: Tensor, derivative_set: DerivativeSet, tape: Tape | None = None
    ) -> Tensor:
        """The stack `(streams, N, fields)`. A point outside every cell takes the nearest one."""
        places = points.detach().cpu().double().numpy()
        owners = self.cells.locate(places, sides(self._levels, places) if self._levels else None)
        return PointProbe(self.trunk, self.cells, owners, points, derivative_set).stack(self.heads)

    def extra_repr(self) -> str:
        return f"{len(self.cells)} cells of degree {self.degree}, {self.trunk.width} features"

    def to_data(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Its settings and its tensors, from which `from_data` builds it again."""
        mixing = {} if self.mixing is None else {"mixing": self.mixing}
        return {"degree": self.degree}, cells_to_data(self.cells) | {"heads": self.heads} | mixing

    @staticmethod
    def from_data(
        problem: Problem, settings: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> "Patches":
        model = Patches(problem, degree=settings["degree"])
        if "mixing" in tensors:
            model.mixing = tensors["mixing"]
            model._trunk = Trunk.mixed(len(model.axes), model.degree, model.mixing)
        model.adopt(problem, cells_from_data(problem, tensors), tensors["heads"])
        return model


def cells_to_data(cells: Cells) -> dict[str, Tensor]:
    arrays = {"low": cells.boxes.low, "high": cells.boxes.high, "box": cells.box}
    return {name: torch.from_numpy(a) for name, a in (arrays | {"anchors": cells.anchors}).items()}


def cells_from_data(problem: Problem, tensors: Mapping[str, Tensor]) -> Cells:
    low, high, box, anchors = (tensors[name].numpy() for name in ("low", "high", "box", "anchors"))
    zones = sides([level.function for level in problem.seams.levels], anchors)
    return Cells(Boxes(low, high), box, zones, anchors)


def obstacle_to_patches(problem: Problem) -> str | None:
    """Why cells cannot hold this problem; None if they can."""
    if len(problem.axes) > MOST_AXES:
        return f"Patches take up to {MOST_AXES} axes, not {len(problem.axes)}."
    if _columns(problem, default_degree(problem)) > MOST_COLUMNS:
        return f"{len(problem.fields)} fields are too many for one cell to hold."
    return None


def default_degree(problem: Problem) -> int:
    """The highest degree, up to 20 on one axis and 12 on two, at which a cell is quick to solve.

    A cell's cost grows as the cube of its columns, and is mostly overhead up to some 200. An
    equation of high order needs degrees to spare, whatever they cost.
    """
    least = _order(problem) + 6
    usual = range(20 if len(problem.axes) == 1 else 12, least, -1)
    return next((degree for degree in usual if _columns(problem, degree) <= 200), least)


def _order(problem: Problem) -> int:
    return max(constraint.derivative_set.order for constraint in problem.constraints)


def _columns(problem: Problem, degree: int) -> int:
    return len(problem.fields) * (degree + 1) * (degree + 2 if len(problem.axes) > 1 else 2) // 2
