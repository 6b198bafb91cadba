"""Where an equation's coefficients or forcing jump, on planes across one axis."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry import Domain, Sample
from flowpinn.problem.constraints import Constraint, equation_order
from flowpinn.problem.expression import Expression
from flowpinn.problem.interfaces import InterfaceConstraint, smoothness
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import State
from flowpinn.problem.trial import trial_state

MAX_BREAKS = 12  # on one axis; more are left to the network
_LINES, _CELLS, _HALVINGS = 32, 509, 48
_SAME = 1e-9  # in half widths


class Break(NamedTuple):
    """A plane across which an equation jumps: where the coordinate `axis` is `position`."""

    axis: str
    position: float

    def level(self, vocabulary: Vocabulary) -> Expression:
        return Expression.of_name(self.axis, vocabulary, less=self.position)

    def cuts(self, domain: Domain) -> bool:
        """Whether it has the domain on both sides, as it may not have a window of time."""
        low, high = domain.bounds[self.axis]
        return min(self.position - low, high - self.position) > _SAME * (high - low)

    def __str__(self) -> str:
        return f"{self.axis}={self.position:.6g}"


@torch.no_grad()
def find_breaks(constraints: Sequence[Constraint], vocabulary: Vocabulary) -> tuple[Break, ...]:
    """The planes across which a residual jumps for equal fields, unless an interface lies there."""
    domain, found = constraints[0].domain, []
    states = {
        c: trial_state(c, len(vocabulary.fields), _LINES) for c in constraints if c.is_equation
    }
    for axis, name in enumerate(domain.axes):
        jumps = [_jumps(equation, state, axis) for equation, state in states.items()]
        points = torch.cat([*jumps, torch.empty(0, len(domain.axes), dtype=torch.float64)])
        for interface in (c for c in constraints if isinstance(c, InterfaceConstraint)):
            step = _SAME * domain.half_widths * (torch.arange(len(domain.axes)) == axis)
            points = points[
                interface.level.at(points - step) * interface.level.at(points + step) > 0
            ]
        positions = _shared(points, axis, domain)
        found += [Break(name, at) for at in positions] if len(positions) <= MAX_BREAKS else []
    return tuple(found)


def strips(domain: Domain, breaks: Sequence[Break]) -> list[tuple[str, float, float]]:
    """(axis, start, end) of each stretch that the breaks cut an axis into."""
    found = []
    for axis, (low, high) in domain.bounds.items():
        if cuts := sorted({b.position for b in breaks if b.axis == axis and b.cuts(domain)}):
            found += [(axis, start, end) for start, end in pairwise([low, *cuts, high])]
    return found


def smoothness_constraints(
    constraints: Sequence[Constraint], vocabulary: Vocabulary, breaks: Sequence[Break]
) -> list[InterfaceConstraint]:
    """What keeps a model with corners at `breaks` as smooth as the equations say."""
    fields, domain = range(len(vocabulary.fields)), constraints[0].domain
    return [
        InterfaceConstraint(f"smooth at {each}", domain, each.level(vocabulary), matched)
        for each in breaks
        if (matched := smoothness(vocabulary, constraints, fields, [each.axis]))
        and each.cuts(domain)
    ]


def jumping_coefficient(
    constraints: Sequence[Constraint], vocabulary: Vocabulary, where: Break
) -> str | None:
    """The name of a second or higher derivative across a break whose own coefficient jumps."""
    axis, domain = vocabulary.axes.index(where.axis), constraints[0].domain
    for equation in (c for c in constraints if c.is_equation):
        state = trial_state(equation, len(vocabulary.fields), _LINES)
        state = state.rows(domain.contains(_moved(state, axis, where.position).sample.points))
        gap = _SAME * domain.half_widths[axis].item()
        sides = [equation.linearise(_moved(state, axis, where.position + g)) for g in (-gap, gap)]
        for below, above in zip(*(side.values() for side in sides), strict=True):
            changed = ~torch.isclose(below.partials, above.partials, rtol=1e-4, atol=0).all(dim=1)
            for stream, field in changed.nonzero().tolist():
                index = equation.derivative_set.indices[stream]
                if 2 <= index[axis] == equation_order([equation], field, axis):
                    return vocabulary.spell(field, index)
    return None


def _moved(state: State, axis: int, positions: Tensor | float) -> State:
    points = state.sample.points.clone()
    points[:, axis] = positions
    return replace(state, sample=Sample.inside(points))


def _jumps(equation: Constraint, state: State, axis: int) -> Tensor:
    """Points `(N, axes)` at which residuals jump, along lines through the state's points."""
    domain, lines = equation.domain, len(state.sample.points)

    def on_lines(positions: Tensor) -> State:
        count = positions.numel() // lines
        repeated = state.rows(torch.arange(lines).repeat_interleave(count))
        return _moved(repeated, axis, positions.flatten())

    def residuals(positions: Tensor) -> Tensor:
        """NaN outside the domain, where the user's functions may not be defined."""
        moved, own = on_lines(positions), on_lines(starts.expand_as(positions)).sample.points
        inside = domain.contains(moved.sample.points)[:, None]
        safe = replace(moved, sample=Sample.inside(moved.sample.points.where(inside, own)))
        columns = torch.stack([*equation.residuals(safe).values()], dim=1)
        return columns.where(inside & columns.isfinite(), torch.nan).view(*positions.shape, -1)

    starts, ends = state.sample.points[:, axis, None], domain.inner_ends(axis)
    # Each line has other nodes, so that together they meet a pulse far narrower than a cell.
    nodes = torch.linspace(*ends, (_CELLS + 1) * lines, dtype=torch.float64).view(-1, lines).T
    values = residuals(nodes)
    filled = values.where(~values.isnan(), values.nanmean(dim=1, keepdim=True)).nan_to_num(0)
    spans = (filled.amax(dim=1) - filled.amin(dim=1))[:, None]
    if not spans.any():
        return nodes.new_empty(0, len(domain.axes))
    changes = (values.diff(dim=1).abs() / spans).nan_to_num(0).amax(dim=2)
    # A jump stands out from the change in the cells beside it.
    padded = torch.nn.functional.pad(changes, (1, 1), mode="reflect")
    cells = (2 * changes - padded[:, 2:] - padded[:, :-2]).topk(2 * MAX_BREAKS).indices
    positions, sizes = _bisect(
        lambda at: residuals(at) / spans, nodes.gather(1, cells), nodes.gather(1, cells + 1)
    )
    points = on_lines(positions).sample.points
    return points[((sizes > 1e-4) & (sizes < 2)).flatten() & domain.contains(points)]


def _bisect(
    function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """Keep the half of each cell with the larger change. Returns its place and that change."""

    def change(first: Tensor, second: Tensor) -> Tensor:
        return (first - second).abs().nan_to_num(0).amax(dim=-1)

    at_low, at_high = function(low), function(high)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        at_middle = function(middle)
        left = change(at_low, at_middle) > change(at_middle, at_high)
        low, high = low.where(left, middle), middle.where(left, high)
        at_low = at_low.where(left[..., None], at_middle)
        at_high = at_middle.where(left[..., None], at_high)
    return high, change(at_low, at_high)


def _shared(points: Tensor, axis: int, domain: Domain) -> list[float]:
    """The positions on an axis that several lines agree on, as those on a curve do not."""
    positions = points[:, axis].sort().values
    apart = positions.diff(prepend=positions[:1]) > _SAME * domain.half_widths[axis]
    groups = positions.tensor_split(apart.nonzero().flatten())
    return [group[0].item() for group in groups if len(group) > 2]
