"""Which column of a table holds which of a problem's quantities."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from flowpinn.arguments import normalised
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Derivative, Derived, FieldSymbol, NormalDerivative

_UNIT = re.compile(r"\s*(\(.*\)|\[.*\]|\{.*\})$")
_NO_UNIT = re.compile(r"=|\b(std|stdev|sd|err|error|sigma|noise|uncertainty|var|fit)\b", re.I)
_QUOTED = re.compile(r"""^(["'])(.*)\1$""")  # in pairs, since a lone one is a prime
_RATE = re.compile(r"(\w+?)(?:(['′]+)|[_ ]?(d?dot))")  # as in u' and u_dot
_OBSERVED = re.compile(r"(\w+?)(?:obs|observed|meas|measured|data|true|noisy)", re.I)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_SLOPE = re.compile(r"[d∂]\^?(\d?)(\w+?)_?/?[d∂](\w+?)\^?\1")  # as in du/dt and d2u/dt2
# Names of this many letters may be shortened or misspelt, and still be this alike.
_LONG, _ALIKE = 4, 0.8


def tidy(header: Any) -> str:
    """Without the spaces, quotes and byte-order mark that a CSV file may leave on it."""
    return normalised(_QUOTED.sub(r"\2", str(header).lstrip("\ufeff").strip()).strip())


def without_unit(header: Any) -> str:
    """The name in a header such as "v (m/s)" or "v [m/s]"."""
    return _UNIT.sub(lambda unit: unit[0] if _NO_UNIT.search(unit[0]) else "", tidy(header))


def match(headers: Sequence[Any], names: Collection[str]) -> dict[str, Any]:
    """The header of each name that has one. Spaces never count; units and case only in a tie."""
    spelt = [normalised(name) for name in names]
    found: dict[str, Any] = {}
    for name, spelling in zip(names, spelt, strict=True):
        others = [header for header in headers if without_unit(header) not in spelt]
        same = (
            [header for header in headers if tidy(header) == spelling]
            or [header for header in headers if without_unit(header) == spelling]
            or [header for header in others if without_unit(header).lower() == spelling.lower()]
        )
        if len(same) > 1:
            raise ProblemError(f"the columns {same} could each be {name!r}. Keep one of them.")
        if same and same[0] in found.values():
            raise ProblemError(f"the column {same[0]!r} fits two names. Match its case to one.")
        if same:
            found[name] = same[0]
    return found


def quantities(headers: Sequence[Any], vocabulary: Vocabulary) -> dict[str, Any]:
    """The header of each coordinate, field and derivative that has one."""
    spellings = (form for h in map(without_unit, headers) for form in (h, h.lower()))
    derived = [
        name
        for name in spellings
        if isinstance(symbol := vocabulary.find(name), Derivative | Derived)
        and any(symbol.indices[0])
        and not getattr(symbol, "is_normal", False)
    ]
    stated = [*vocabulary.axes, *vocabulary.fields, *vocabulary.derived]
    return match(headers, dict.fromkeys([*stated, *derived]))


def check_unused(unused: Sequence[Any], observed: Collection[str], vocabulary: Vocabulary) -> None:
    """Refuse a column that looks meant for a quantity with no data, lest it be lost in silence."""
    vocabulary = vocabulary.stored
    taken = {vocabulary.find(name) for name in observed}
    for header in unused:
        names = (name for name in _readings(header, vocabulary) if name in vocabulary)
        name = next((n for n in names if isinstance(vocabulary.symbol(n), FieldSymbol)), None)
        if name is None or vocabulary.symbol(name) in taken:
            continue
        if isinstance(vocabulary.symbol(name), NormalDerivative):
            raise ProblemError(
                f"the column {header!r} cannot be used, since the rows have no normals. Rename or "
                "drop it. Give the derivatives by the axes, or state the flux with fp.Neumann."
            )
        raise ProblemError(
            f"the column {header!r} nearly matches {name!r}, which has no data. "
            f"To use it, rename it to {name!r}. Otherwise drop it."
        )


def _readings(header: Any, vocabulary: Vocabulary) -> Iterator[str]:
    """The names that a header may be meant for, the most specific first."""
    text = without_unit(header)
    words = _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    if slope := _SLOPE.fullmatch(text):
        yield slope[2] + f"_{slope[3]}" * int(slope[1] or 1)
    if rate := _RATE.fullmatch(text):
        axis = TIME if TIME in vocabulary.axes else vocabulary.axes[0]
        yield rate[1] + f"_{axis}" * (len(rate[2]) if rate[2] else len(rate[3]) - 2)
    if observed := _OBSERVED.fullmatch(text):
        yield observed[1]
    for field in vocabulary.fields:  # "ut" for "u_t"
        if words and words[0].startswith(field):
            yield f"{field}_{words[0].removeprefix(field)}"
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length + 1):
            run = "_".join(words[start : start + length])
            yield run
            # A letter after the first word may be a unit, as in "time_s" beside a field S.
            if run not in vocabulary and (not start or len(run) > 1):
                yield from (f for f in vocabulary.fields if _is_like(run.lower(), f.lower()))


def _is_like(word: str, field: str) -> bool:
    shorter, longer = sorted((word, field), key=len)
    if len(shorter) < _LONG:
        return word.replace("_", "") == field.replace("_", "")
    return (
        longer.startswith(shorter) or difflib.SequenceMatcher(None, word, field).ratio() >= _ALIKE
    )
