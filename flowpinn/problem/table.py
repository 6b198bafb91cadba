"""Columns of numbers, from a table as people really keep one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flowpinn.errors import ProblemError

MAX_ROWS = 20_000_000


class Table:
    """Any mapping of headers to columns, such as a dict, a DataFrame or a record array."""

    def __init__(self, columns: Any) -> None:
        headers = getattr(getattr(columns, "dtype", None), "names", None)
        if headers is None and not hasattr(columns, "keys"):
            raise ProblemError(
                "fp.Data needs columns by name, such as {'x': […], 'u': […]} or "
                f"pandas.read_csv(path), not {type(columns).__name__}."
            )
        self._columns = columns
        self.headers: list[Any] = list(headers or columns.keys())

    def __getitem__(self, header: Any) -> Any:
        return self._columns[header]


def aligned(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns, by what they are called in messages, with their rows in one order.

    Those of pandas carry an index, by which their rows belong together in any order.
    """
    indices = {label: column.index for label, column in columns.items() if hasattr(column, "loc")}
    first, index = next(iter(indices.items()), ("", None))
    odd = next((label for label, other in indices.items() if not other.equals(index)), None)
    if odd is None:
        return dict(columns)
    has_plain = any(np.ndim(column) for label, column in columns.items() if label not in indices)
    is_shuffled = all(
        each.is_unique and len(each) == len(indices[odd]) and each.isin(indices[odd]).all()
        for each in indices.values()
    )
    if has_plain or not is_shuffled:
        raise ProblemError(
            f"{first} and {odd} have different pandas indices, so their rows cannot be "
            "paired. Take both from one DataFrame, or pass .to_numpy() to pair by position."
        )
    return {label: c.reindex(index) if label in indices else c for label, c in columns.items()}


def numbers(cells: Any, label: str) -> np.ndarray:
    """A float64 copy, `(N,)` or `()`, with NaN for each empty cell."""
    if hasattr(cells, "isna"):  # pandas, which has several kinds of empty cell
        cells = np.ma.array(np.asarray(cells), mask=np.asarray(cells.isna()))
    try:
        array = np.ma.asarray(cells.detach().cpu() if hasattr(cells, "detach") else cells)
    except ValueError:
        raise ProblemError(f"{label} must have one number in each row.") from None
    if array.ndim > 1 and array.size != max(array.shape):
        raise ProblemError(f"{label} has shape {array.shape}. Flatten it, as every other column.")
    if array.size > MAX_ROWS:
        raise ProblemError(f"{label} has over {MAX_ROWS:,} rows. Pass a random part of them.")
    if array.dtype.kind in "OU":
        parsed = [_number(cell, label, row) for row, cell in enumerate(array.ravel().tolist())]
        values = np.array(parsed).reshape(array.shape)
    elif array.dtype.kind in "iuf":
        values = np.ma.filled(array.astype(np.float64), np.nan)
    else:
        raise ProblemError(f"{label} holds {array.dtype}. Convert it to real numbers.")
    if np.isinf(values).any():
        raise ProblemError(f"{label} is infinite in row {np.isinf(values).argmax()}.")
    return values.ravel() if values.ndim else values


def _number(cell: Any, label: str, row: int) -> float:
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return np.nan
    try:
        return float(cell)
    except (TypeError, ValueError):
        raise ProblemError(
            f"{label} must hold numbers, but row {row} is {cell!r:.40}. For a decimal comma, a "
            "word for no value or a row of units, give read_csv its decimal, na_values or skiprows."
        ) from None
