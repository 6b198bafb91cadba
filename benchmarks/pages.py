"""The tables that benchmarks write into the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
MISSED = "†"


def short(number: float) -> str:
    return f"{number:.1e}".replace("e-0", "e-").replace("e+00", "")


def duration(seconds: float) -> str:
    """To two digits, in the unit that suits it."""
    number, unit = (1000 * seconds, "ms") if seconds < 0.0995 else (seconds, "s")
    return f"{float(f'{number:.2g}'):g} {unit}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def marked(title: str, is_met: bool) -> str:
    """The title of a row, with a dagger if the run missed the target that its script sets."""
    return title if is_met else f"{title} {MISSED}"


def replace_table(page: str, table: str) -> None:
    """Put it in place of the one whose first column has the same title."""
    start, text = table[: table.index("|", 1) + 1], (DOCS / page).read_text(encoding="utf-8")
    text, found = re.subn(rf"(?m)^{re.escape(start)}.*(\n\|.*)*", lambda _: table, text, count=1)
    if not found:
        raise SystemExit(f"docs/{page} has no table that starts with {start!r}.")
    (DOCS / page).write_text(text, encoding="utf-8")
