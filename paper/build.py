"""Build report.pdf from the recorded results. It trains nothing and needs no network."""

import json
import shutil
import tempfile
from pathlib import Path

import typst
import tyro

from experiments.cell import Scale
from flowpinn.atomic import atomic_file
from report import hard_constraints, ours, overview, residual_flows, tasks
from report.document import Document
from sweep.store import RECORDED, Store

_TITLE = "What cures a PINN? Two papers, rerun"
_LAYOUT = Path(__file__).parent / "report" / "layout.typ"
_SECTIONS = (
    overview.write_summary,
    ours.write,
    residual_flows.write,
    tasks.write,
    hard_constraints.write,
    overview.write_provenance,
)


def build(out: Path, scale: Scale = "laptop", results: Path = RECORDED) -> None:
    """Build report.pdf from the recorded results.

    Args:
        out: the folder to write it in.
        scale: the runs to set beside the published figures.
        results: the folder that run.py recorded them in.
    """
    if not results.is_dir():
        raise SystemExit(f"There is no folder {results}. Name the one that run.py wrote to.")
    with tempfile.TemporaryDirectory() as scratch:
        document = Document(Path(scratch))
        for write in _SECTIONS:
            write(document, Store(results), scale)
        content = json.dumps({"title": _TITLE, "blocks": document.blocks})
        (document.folder / "report.json").write_text(content, encoding="utf-8")
        pdf = typst.compile(shutil.copy(_LAYOUT, scratch), ignore_system_fonts=True)
    with atomic_file(out / "report.pdf") as file:
        file.write(pdf)
    print(out / "report.pdf")


if __name__ == "__main__":
    tyro.cli(build)
