"""The model that is shallow and local: one frozen trunk, and a linear head for each cell."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from flowpinn.arguments import whole_number
from flowpinn.derivatives import DerivativeSet, Tape
from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.models import Flow, Model
from flowpinn.models.model import check_kinds
from flowpinn.patches.cells import Cells
from flowpinn.patches.layout import level_functions, sides
from flowpinn.patches.motion import Motion
from flowpinn.patches.probes import Piecewise, PointProbe
from flowpinn.patches.trunk import Trunk, trunk_with
from flowpinn.problem import Problem
from flowpinn.problem.constraints import equations_in
from flowpinn.problem.seams import obstacle_to_seams

MOST_COLUMNS = 2400  # of one cell, over all fields: its block then takes a second to factorise
_USUAL_DEGREES = {1: 20, 2: 12, 3: 8}  # by the number of axes; higher ones gain little on a front
_SPARE_DEGREES = 6  # over the equations' order, for their highest derivatives to converge fast
_QUICK_COLUMNS = 200  # up to which a cell's cost is mostly overhead, and past which it is cubic
_HIGHEST_DEGREE = 40  # past this, the derivatives of the polynomials lose half their digits
_ENTRIES = 2**17  # of the features at the points that are evaluated at once, which fit in the cache
_LAYERS = ("embedding", "encoder", "flow", "head", "output", "units")  # those of any other `Model`
# These names are part of the file format. With a flow in the trunk, a state also has "mixing".
_CELLS = ("low", "high", "box", "anchors")
_STATE = ("heads", "degree", *_CELLS)
OPTIONAL_STATE = ("mixing", "time", "speeds")
"""The names that a state has only with a flow, or with cells that move."""


class Patches(Model):
    """Fields that are a linear head on frozen features, in each cell of an adaptive tree.

    In the cell with centre c and half widths h, u(x) = head · φ((x - c) / h). The features φ are
    the Legendre polynomials of that coordinate. `solve` chooses the cells and fits the heads.
    No optimiser can train them, since only that solver joins each cell to its neighbours.

    `state_dict` has the cells and the features beside the heads, and any `Patches` of the same
    problem can load it.

    Args:
        problem: the problem whose axes, fields and domain the cells are for.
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
        check_kinds(problem, flow)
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
        low, high = problem.domain.bounding_box[:, None]
        _, cells, heads = Piecewise.constant(trunk, Boxes(low, high), problem.scales.offsets)
        self.adopt(problem, cells, heads)

    def adopt(self, problem: Problem, cells: Cells, heads: Tensor) -> None:
        """Take on these cells of a problem's domain, with their heads."""
        self.cells, self.heads = cells, nn.Parameter(heads.detach(), requires_grad=False)
        self.levels = level_functions(problem)

    @property
    def calls_back(self) -> bool:
        """Whether it calls the problem's functions, to tell the sides of a curve apart."""
        return self.cells.share_boxes

    @property
    def trunk(self) -> Trunk:
        """The features, on the device and in the precision of the heads."""
        old, like = self._trunk, self.heads.new_empty(0)
        if (old.like.dtype, old.like.device) != (like.dtype, like.device):
            self._trunk = Trunk(old.axes, old.degree, like, self.mixing)
        return self._trunk

    @property
    def piecewise(self) -> Piecewise:
        """Its trunk, cells and heads as one value, which later solves do not change."""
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
        trunk, owners, stacks = self.trunk, owners_of(points, self.cells, self.levels), []
        # A graph keeps the features of all its points, so it gains nothing by taking them in parts.
        count = max(len(points), 1) if points.requires_grad else _ENTRIES // len(trunk.powers)
        for start in range(0, max(len(points), 1), count):
            part = slice(start, start + count)
            probe = PointProbe(trunk, self.cells, owners[part], points[part], derivative_set)
            stacks.append(probe.stack(self.heads))
        return torch.cat(stacks, dim=1)

    def extra_repr(self) -> str:
        return f"{len(self.cells)} cells of degree {self.degree}, {self.trunk.width} features"

    def __getattr__(self, name: str) -> Any:
        if name in _LAYERS:
            raise AttributeError(
                f"Patches have no {name}, but only their cells, heads and trunk. For a network "
                "with layers, pass a flow: fp.solve(problem, fp.ResPINN)."
            )
        return super().__getattr__(name)

    def can_load(self, state: Mapping[str, Tensor], prefix: str = "") -> bool:
        """Whether a state is that of patches with as many axes and fields as these have."""
        if any(prefix + name not in state for name in _STATE):
            return False
        counts = state[prefix + "low"].shape[1], state[prefix + "heads"].shape[1]
        return counts == (len(self.axes), len(self.fields))

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in cells_to_data(self.cells).items():
            destination[prefix + name] = tensor.clone()
        destination[prefix + "degree"] = torch.tensor(self.degree)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Mapping[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Take the whole of a state or none of it, since heads mean nothing on other cells."""
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        unexpected_keys += [
            prefix + name for name in state if name not in (*_STATE, *OPTIONAL_STATE)
        ]
        if missing := [prefix + name for name in _STATE if name not in state]:
            missing_keys += missing
            return
        if not self.can_load(state):
            error_msgs.append(
                f"The state is not one of patches from {self.axes} to {self.fields}. "
                "Build the model from the problem that was solved."
            )
            return
        like = state["heads"] if local_metadata.get("assign_to_params_buffers") else self.heads
        self.degree, self.cells = int(state["degree"]), _cells(self.levels, state)
        self.heads = nn.Parameter(state["heads"].detach().to(like, copy=True), requires_grad=False)
        self.mixing = state["mixing"].to(like, copy=True) if "mixing" in state else None
        self._trunk = (
            Trunk(len(self.axes), self.degree, like.new_empty(0))
            if self.mixing is None
            else Trunk.mixed(len(self.axes), self.degree, self.mixing)
        )


def check_trainable_by_gradient(module: nn.Module) -> None:
    """Raise if an optimiser would be given the heads of patches, or nothing else to train."""
    patches = [part for part in module.modules() if isinstance(part, Patches)]
    has_weights = any(parameter.requires_grad for parameter in module.parameters())
    if any(part.heads.requires_grad or not has_weights for part in patches):
        raise ValueError(
            "Patches cannot be trained as a network is, since no loss would join their cells. "
            "Leave them to fp.solve(problem), without stages or windows, or pass a flow: "
            "fp.solve(problem, fp.ResPINN), with start=solution if you like."
        )


def owners_of(
    points: Tensor, cells: Cells, levels: Sequence[Callable[[Tensor], Tensor]]
) -> Indices:
    """The cell of each of `(N, axes)` points, in a problem with these level functions."""
    places = points.detach().cpu().double().numpy()
    return cells.locate(places, sides(levels, places) if cells.share_boxes else None)


def cells_to_data(cells: Cells) -> dict[str, Tensor]:
    arrays = cells.boxes.low, cells.boxes.high, cells.box, cells.anchors
    data = dict(zip(_CELLS, arrays, strict=True)) | (vars(cells.motion) if cells.motion else {})
    return {name: torch.as_tensor(array, device="cpu") for name, array in data.items()}


def cells_from_data(problem: Problem, tensors: Mapping[str, Tensor]) -> Cells:
    return _cells(level_functions(problem), tensors)


def _cells(levels: Sequence[Callable[[Tensor], Tensor]], tensors: Mapping[str, Tensor]) -> Cells:
    low, high, box, anchors = (tensors[name].cpu().numpy().copy() for name in _CELLS)
    motion = None
    if "speeds" in tensors:
        motion = Motion(int(tensors["time"]), tensors["speeds"].cpu().numpy().copy())
    return Cells(Boxes(low, high), box, sides(levels, anchors), anchors, motion)


def obstacle_to_patches(problem: Problem) -> str | None:
    """Why cells cannot hold this problem; None if they can."""
    if obstacle := obstacle_to_seams(problem.located, problem.switches):
        return obstacle
    if not equations_in(problem.constraints):
        return "Patches need an equation that holds inside the domain."
    if _columns(problem, default_degree(problem)) > MOST_COLUMNS:
        return f"{len(problem.fields)} fields are too many for one cell to hold."
    return None


def suit_patches(problem: Problem) -> bool:
    """Whether patches are the default.

    On three axes, a factor holds too few cells of two fields, or of all times at once as data need.
    """
    is_light = len(problem.fields) == 1 and not (problem.soft or problem.unknowns)
    return (len(problem.axes) <= 2 or is_light) and not obstacle_to_patches(problem)


def default_degree(problem: Problem) -> int:
    """The highest degree at which a cell is quick to solve, but no less than its order needs."""
    least = _order(problem) + _SPARE_DEGREES
    usual = range(_USUAL_DEGREES[len(problem.axes)], least, -1)
    return next((each for each in usual if _columns(problem, each) <= _QUICK_COLUMNS), least)


def _order(problem: Problem) -> int:
    return max(constraint.derivative_set.order for constraint in problem.constraints)


def _columns(problem: Problem, degree: int) -> int:
    return len(problem.fields) * math.comb(degree + len(problem.axes), degree)
