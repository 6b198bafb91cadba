"""Recognising a problem without storing its code, by what its conditions return."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowpinn.errors import FunctionError
from flowpinn.geometry import END, START, Box, Domain, Sample, Stream
from flowpinn.objective import Network
from flowpinn.problem import Constraint, Observed, Problem, State
from flowpinn.problem.constraints import Summary
from flowpinn.problem.interfaces import InterfaceConstraint
from flowpinn.problem.observed import Series
from flowpinn.problem.pins import Pinned
from flowpinn.problem.snapshot import Snapshot
from flowpinn.problem.symbols import Coefficient, everywhere
from flowpinn.problem.trial import trial_state
from flowpinn.transfer import to_device

_POINTS, _SHAPE_POINTS, _WAVES = 32, 1024, 12
_tensor = partial(torch.tensor, dtype=torch.float64)


@torch.no_grad()
def fingerprint(problem: Problem, network: Network, scalars: Mapping[str, float]) -> dict[str, Any]:
    """The problem's outline, and each condition's residuals on made-up fields, as plain data.

    Some of those fields are near the solution, where a term such as exp(-1000/T) matters. They
    are stored too, so a match does not depend on how they were drawn, nor on first guesses. The
    problem's snapshots, which have far more points, show a change in a small place.
    """
    values = _tensor([scalars[name] for name in problem.scalars])
    conditions = {c.name: _form(c) for c in problem.located}
    for c in problem.located:
        with suppress(FunctionError):  # the snapshots must do, lest a failed run go unsaved
            conditions[c.name] |= (
                _moments(c)
                if isinstance(c, Observed)
                else _probes(c, len(problem.fields), network, values)
            )
    shape = None
    if not isinstance(problem.domain, Box):
        points = Box(**problem.domain.bounds).fixed_points(_SHAPE_POINTS, Stream.PROBE)
        shape = [points.tolist(), problem.domain.contains(points).tolist()]
    return _outline(problem) | {
        "unknowns": dict(scalars),
        "shape": shape,
        "conditions": conditions,
        "guesses": problem.vocabulary.guesses,
        "snapshots": {name: asdict(snapshot) for name, snapshot in problem.snapshots.items()},
    }


def difference(saved: Mapping[str, Any], problem: Problem) -> str | None:
    """Say how a problem differs from a saved fingerprint, or return None if it does not."""
    for what, here in _outline(problem).items():
        if saved[what] != here:
            return f"its {what} were {saved[what]}, not {here}"
    conditions = [constraint.name for constraint in problem.constraints]
    for what, names in (("unknowns", problem.scalars), ("conditions", conditions)):
        if set(saved[what]) != set(names):
            return f"its {what} were {list(saved[what])}, not {list(names)}"
    if not _same_shape(saved["shape"], problem.domain):
        return "its domain had another shape"
    values = _tensor([saved["unknowns"][name] for name in problem.scalars])
    now = problem.take_snapshots(saved["guesses"]) if "snapshots" in saved else {}
    changed = [
        name for name, before in _comparable(saved, now).items() if not before.matches(now[name])
    ]
    for constraint in problem.located:
        name, before = constraint.name, saved["conditions"][constraint.name]
        if name in changed or not _same(before, constraint, values):
            if "series" in before and len(before["series"]) < len(
                getattr(constraint, "series", ())
            ):
                return f"its data {name!r} used fewer columns. Drop those that it did not use"
            return f"its condition {name!r} had another formula, value or place"
    return None


def is_conclusive(saved: Mapping[str, Any], problem: Problem) -> bool:
    """Whether `difference` would have seen a change in a small place."""
    return _comparable(saved, problem.snapshots).keys() == problem.snapshots.keys()


def _comparable(saved: Mapping[str, Any], now: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
    """The saved snapshots that were taken on the same points as these."""
    before = {name: Snapshot(**data) for name, data in saved.get("snapshots", {}).items()}
    return {name: s for name, s in before.items() if name in now and s.is_comparable(now[name])}


def _outline(problem: Problem) -> dict[str, Any]:
    return {
        "axes": [[axis, *ends] for axis, ends in problem.domain.bounds.items()],
        "parameters": list(problem.domain.parameter_axes),
        "fields": list(problem.fields),
    }


def _probes(
    constraint: Constraint, fields: int, network: Network, unknowns: Tensor
) -> dict[str, Any]:
    trial = trial_state(constraint, fields, _POINTS)
    stack = network.state(trial.sample.to(network.like), trial.derivative_set).stack
    solved = to_device(stack, trial.stack)
    stacks = [trial.stack, solved.detach() * (0.9 + trial.stack / 5)]
    results = [constraint.residuals(replace(trial, stack=s, unknowns=unknowns)) for s in stacks]
    return {
        "points": trial.sample.points.tolist(),
        "normals": trial.sample.normals.tolist(),
        "probes": [
            [stack.tolist(), {term: r.tolist() for term, r in residuals.items()}]
            for stack, residuals in zip(stacks, results, strict=True)
        ],
    }


def _moments(observed: Observed) -> dict[str, Any]:
    """What is observed, and sums over the rows that do not depend on their order or on rounding."""
    rows, domain = observed.observations, observed.domain
    scaled = (rows.points - domain.centre) / domain.half_widths
    # Irrational frequencies, so that no grid or symmetry can hide a change.
    phases = scaled @ torch.arange(2.5, len(domain.axes) + 2, dtype=torch.float64).sqrt()
    sums = []
    for at, (*_, noise, weight, _) in enumerate(observed.series.values()):
        factors = rows.factors[:, at]
        for column in (
            factors * (weight if noise is None else noise),
            factors * rows.values[:, at],
        ):
            waves = [(column @ (1.7**j * phases + j).cos()).item() for j in range(_WAVES)]
            sums.append([column.abs().sum().item(), *waves])
    series = [[*_known_by(s, observed), s.noise is None] for s in observed.series.values()]
    return {"series": series, "sums": sums}


def _known_by(series: Series, observed: Observed) -> list[Any]:
    """A field's derivative by its numbers, and a formula by what it makes of made-up fields."""
    if series.symbol is not None:
        return [series.symbol.field, *map(list, series.symbol.indices)]
    streams, fields = (
        observed.derivative_set,
        1 + max((s.field for s in observed.symbols), default=0),
    )
    stack = torch.linspace(0.25, 0.75, len(streams) * fields, dtype=torch.float64)
    sample = Sample.inside(observed.domain.fixed_points(1, Stream.PROBE))
    # The unknowns are at 1, since first guesses may change.
    unknowns = torch.ones(1 + max(_indices_of_unknowns(series), default=0), dtype=torch.float64)
    state = State(sample, streams, stack.view(len(streams), 1, fields), unknowns)
    return [f"{series.quantity.column(state).item():.6g}"]


def _indices_of_unknowns(series: Series) -> list[int]:
    symbols = everywhere(series.quantity.symbols.values())
    found = (symbol.index for symbol in symbols if isinstance(symbol, Coefficient))
    return [at[-1] if isinstance(at, range) else at for at in found]


def _same_shape(saved: list[Any] | None, domain: Domain) -> bool:
    if saved is None:
        return isinstance(domain, Box)
    return domain.contains(_tensor(saved[0])).tolist() == saved[1]


def _same_place(sample: Sample, constraint: Constraint) -> bool:
    """Whether saved points still lie on the interface, or on the boundary."""
    if isinstance(constraint, InterfaceConstraint):
        return bool(torch.mul(*constraint.level.at(sample.points).chunk(2)).lt(0).all())
    on_walls = constraint.region and not {START, END} & set(constraint.region)
    if constraint.parts and not constraint.parts.holds(sample.points).all():
        return False
    is_within = constraint.joint or isinstance(constraint, Pinned | Summary)
    if isinstance(constraint.domain, Box) or is_within or not on_walls:
        return True
    return bool(constraint.domain.normals(sample.points).any(dim=1).all())


def _form(constraint: Constraint) -> dict[str, Any]:
    return {
        "region": sorted(constraint.region),
        "derivatives": [list(index) for index in constraint.derivative_set.indices],
    }


def _same(saved: Mapping[str, Any], constraint: Constraint, unknowns: Tensor) -> bool:
    if any(saved[key] != value for key, value in _form(constraint).items()):
        return False
    if isinstance(constraint, Observed):
        here = _moments(constraint)
        if saved["series"] != here["series"]:
            return False
        ours, theirs = _tensor(here["sums"]), _tensor(saved["sums"])
        return bool(((ours - theirs).abs() <= 1e-10 * ours[:, :1]).all())
    if "probes" not in saved:
        return True
    sample = Sample(_tensor(saved["points"]), _tensor(saved["normals"]))
    if not _same_place(sample, constraint):
        return False
    for stack, expected in saved["probes"]:
        residuals = constraint.residuals(
            State(sample, constraint.derivative_set, _tensor(stack), unknowns)
        )
        if residuals.keys() != expected.keys():
            return False
        for term, residual in residuals.items():
            # Two spellings of one formula may round differently.
            rounding = 1e-9 * residual.nan_to_num(0, 0, 0).abs().max().item()
            if not torch.allclose(residual, _tensor(expected[term]), 0, rounding, equal_nan=True):
                return False
    return True
