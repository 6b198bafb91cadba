"""Measurements as a condition."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Domain, Stream
from flowpinn.problem.conditions import Condition
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression
from flowpinn.problem.headers import check_unused, match, quantities, tidy
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.observed import Observed, Series
from flowpinn.problem.soft import Observations
from flowpinn.problem.symbols import Derivative, has_normals
from flowpinn.problem.table import Table, aligned, numbers


class Data(Condition):
    """Observations that the solution is to fit, as a table: `Data({"t": times, "u": readings})`.

    The table has a column for each coordinate, and one for each field, derivative or derived
    quantity that was observed. A unit in brackets may follow a name. Other columns are ignored,
    unless they nearly match a quantity that has no data. Empty cells are skipped, and a number
    stands for a whole column.

    Args:
        columns: any mapping of names to arrays `(rows,)`, such as a dict or a DataFrame.
        noise: the standard deviation of the observations: a number, one for each row, the name of a
            column, or a dict of those by observed name. By default it is estimated from the
            misfits.
        weights: in place of `noise`, and in the same forms, how much each squared misfit counts
            beside the others.
    """

    def __init__(self, columns: Any, *, noise: Any = None, weights: Any = None) -> None:
        if noise is not None and weights is not None:
            raise ProblemError("Give fp.Data noise or weights, not both: a weight is 1 / noise².")
        self._table, self._noise, self._weights = Table(columns), noise, weights
        self._read: dict[tuple[Any, ...], dict[str, np.ndarray]] = {}

    def bind(self, name: str, context: Context) -> Observed:
        domain, vocabulary = context.domain, context.vocabulary
        # Read once, so that a problem stays as it was built if the table changes later.
        key = (vocabulary.axes, vocabulary.fields, vocabulary.derived)
        if key not in self._read:
            self._read[key] = self._columns(vocabulary)
        columns = self._read[key]
        labels = [label for label in columns if label in vocabulary and label not in domain.axes]
        values = np.stack([columns[label] for label in labels], axis=1)
        # A coordinate on which nothing observed depends may have any value.
        points = domain.fixed_points(1, Stream.PROBE).numpy().repeat(len(values), axis=0)
        for at, axis in enumerate(domain.axes):
            points[:, at] = columns.get(axis, points[:, at])
        present = ~np.isnan(values) & ~np.isnan(points).any(axis=1, keepdims=True)
        precisions = np.stack(
            [_precisions(columns, label, present[:, at]) for at, label in enumerate(labels)], axis=1
        )
        rows = np.flatnonzero(precisions.any(axis=1))
        _require_inside(domain, points, rows)
        means = precisions[rows].mean(axis=0)
        series = {}
        for at, (label, mean) in enumerate(zip(labels, means.tolist(), strict=True)):
            quantity, symbol = Expression.of(label, vocabulary), vocabulary.symbol(label)
            _require_observable(label, quantity, context, points[precisions[:, at] > 0])
            held = symbol if isinstance(symbol, Derivative) else None
            noise, weight = (mean**-0.5, 1.0) if f"noise of {label}" in columns else (None, mean)
            own = values[precisions[:, at] > 0, at]
            series[label] = Series(
                quantity, held, noise, weight, float(own.std() or abs(own).max() or 1)
            )
        parts = (points, np.zeros_like(points), np.nan_to_num(values), np.sqrt(precisions / means))
        observations = Observations(*(torch.from_numpy(part[rows]) for part in parts))
        return Observed(name, context, series, observations, int((~present).sum()))

    def _columns(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        """Coordinates, observations, and their "noise of u" or "weights of u", of one length."""
        table = self._table
        stated = {"noise": self._noise, "weights": self._weights}
        named = {
            level: self._header(kind, level)
            for kind, given in stated.items()
            for level in (given.values() if isinstance(given, Mapping) else [given])
            if isinstance(level, str)
        }
        # Rows may be weighted by a coordinate or by their own values, as in noise="u".
        exact = {*vocabulary.axes, *vocabulary.fields, *vocabulary.derived}
        free = [h for h in table.headers if h not in named.values() or tidy(h) in exact]
        headers = quantities(free, vocabulary)
        labels = [name for name in headers if name not in vocabulary.axes]
        read = (s for label in labels for s in Expression.of(label, vocabulary).symbols.values())
        needed = sorted(vocabulary.axes_of(read)) if labels else range(len(vocabulary.axes))
        missing = [repr(vocabulary.axes[at]) for at in needed if vocabulary.axes[at] not in headers]
        if missing or not labels:
            wanted = " and ".join(missing) or " or ".join(map(repr, vocabulary.fields))
            raise ProblemError(
                f"it needs a column named {wanted}, but has {table.headers[:20]}. Rename a column, "
                "use reset_index() for a DataFrame's index, or read the file with its own "
                "separator and skiprows."
            )
        check_unused(
            [header for header in free if header not in headers.values()], labels, vocabulary
        )
        titles = {name: f"the column {header!r}" for name, header in headers.items()}
        cells = {titles[name]: table[header] for name, header in headers.items()}
        for kind, given in stated.items():
            for label, level in _by_label(kind, given, labels).items():
                is_named = isinstance(level, str)
                title = f"the column {named[level]!r}" if is_named else f"the {kind} of {label!r}"
                titles[f"{kind} of {label}"] = title
                cells[title] = table[named[level]] if is_named else level
        cells = aligned(cells)
        columns = {name: numbers(cells[title], title) for name, title in titles.items()}
        lengths = {name: len(column) for name, column in columns.items() if column.ndim}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise ProblemError(f"its columns must have one length, but {counts}.")
        length = max(lengths.values(), default=1)
        return {name: np.broadcast_to(column, length) for name, column in columns.items()}

    def _header(self, kind: str, name: str) -> Any:
        for header in match(self._table.headers, [tidy(name)]).values():
            return header
        raise ProblemError(f"{kind}={name!r} names no column; there are {self._table.headers}.")


def _by_label(kind: str, given: Any, labels: list[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(labels, given)
    given = {as_listed(key, labels): level for key, level in given.items()}
    if strangers := [key for key in given if key not in labels]:
        raise ProblemError(f"it has {kind} for {strangers[0]!r}, but observes {', '.join(labels)}.")
    return given


def _precisions(columns: Mapping[str, np.ndarray], label: str, present: np.ndarray) -> np.ndarray:
    """1 / noise², or the weight, of each observation; zero where there is none."""
    noise, weights = columns.get(f"noise of {label}"), columns.get(f"weights of {label}")
    result = np.zeros(len(present))
    if noise is not None:
        _require(noise > 0, present, f"the noise of {label!r} must be a positive number")
        result[present] = noise[present] ** -2
    elif weights is not None:
        _require(weights >= 0, present, f"the weights of {label!r} must be zero or more")
        result[present] = weights[present]
    else:
        result[present] = 1
    if not result.any():
        raise ProblemError(
            f"the column {label!r} has no observation with all its coordinates. Fill or remove it."
        )
    return result


def _require(valid: np.ndarray, present: np.ndarray, rule: str) -> None:
    if (faults := present & ~valid).any():
        raise ProblemError(f"{rule} wherever it is observed, which fails in row {faults.argmax()}.")


def _require_observable(
    label: str, quantity: Expression, context: Context, points: np.ndarray
) -> None:
    if has_normals(quantity.symbols.values()) or quantity.is_fixed:
        raise ProblemError(
            f"the column {label!r} cannot be used, since its quantity needs a normal or reads no "
            "field or unknown. Rename or drop it."
        )
    if home := context.home_of(quantity.symbols.values()):
        places = torch.from_numpy(points)
        for place in places[~home.holds(places)][:1]:
            raise ProblemError(
                f"{label} exists only in {home}, but is observed at "
                f"{context.domain.describe(place)}. Leave that cell empty."
            )


def _require_inside(domain: Domain, points: np.ndarray, rows: np.ndarray) -> None:
    outside = rows[~domain.contains(torch.from_numpy(points[rows]), MARGIN).numpy()]
    if not len(outside):
        return
    point = torch.from_numpy(points[outside[0]])
    beyond = (point - domain.centre).abs() > (1 + MARGIN) * domain.half_widths
    axes = [axis for axis, out in zip(domain.axes, beyond, strict=True) if out] or domain.space_axes
    raise ProblemError(
        f"{len(outside):,} observation(s) lie outside {domain}, first in row {outside[0]} at "
        f"{domain.describe(point)}. Check the units of column {' and '.join(map(repr, axes))}, "
        "or drop those rows."
    )
