"""Columns of numbers, from a table as people really keep one."""

from collections.abc import Iterable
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

    def match(self, names: Iterable[str]) -> dict[str, Any]:
        """The header of each name that has one. Spaces never count, and case only in a tie."""
        names = list(names)
        found: dict[str, Any] = {}
        for name in names:
            same = [h for h in self.headers if tidy(h) == name] or [
                h for h in self.headers if tidy(h).lower() == name.lower() and tidy(h) not in names
            ]
            if len(same) > 1:
                raise ProblemError(f"the columns {same} could each be {name!r}. Keep one of them.")
            if same and same[0] in found.values():
                raise ProblemError(f"the column {same[0]!r} fits two names. Match its case to one.")
            if same:
                found[name] = same[0]
        return found

    def column(self, header: Any) -> np.ndarray:
        return numbers(self._columns[header], f"the column {header!r}")


def tidy(header: Any) -> str:
    """Without the spaces, quotes and byte-order mark that a CSV file may leave on it."""
    return str(header).lstrip("\ufeff").strip().strip("\"'").strip()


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
