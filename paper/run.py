"""Run the papers' experiments and ours."""

from contextlib import closing
from pathlib import Path

import tyro

from experiments import EXPERIMENTS
from experiments.cell import Cell, Scale
from flowpinn.arguments import one_of
from report.runs import Runs
from sweep.resources import Resources
from sweep.store import RECORDED, Store
from sweep.submit import sweep


def run(
    experiments: tyro.conf.Positional[tuple[str, ...]] = (),
    scale: Scale = "laptop",
    match: str = "",
    show: bool = False,
    results: Path = RECORDED,
    resources: tyro.conf.OmitArgPrefixes[Resources] = Resources(),  # noqa: B008
) -> None:
    """Run experiments. Finished cells are skipped, so the same command resumes.

    Args:
        experiments: their names, which --show lists. By default all, with the core first.
        scale: "paper" is the published protocol, for a GPU. "tiny" only shows that a cell runs.
        match: only the cells whose names contain this text.
        show: say how much is finished, and run nothing.
        results: the folder of records.
    """
    store = Store(results.resolve())
    try:
        chosen = _chosen(experiments, scale, match)
        resources.check()
    except ValueError as error:
        raise SystemExit(str(error)) from None
    if show:
        for name, cells in chosen.items():
            print(f"{name}: {len(Runs.of(store, cells).finished)} of {len(cells)} finished")
        return
    failures = 0
    wanted = (cell for cells in chosen.values() for cell in cells)
    with closing(sweep(wanted, store, resources)) as recorded:
        for cell in recorded:
            runs = Runs.of(store, cell)
            failures += bool(runs.lack)
            outcome = f"FAILED: {runs.records[0]['failure']}" if runs.lack else f"{runs.error:.1e}"
            print(f"{cell.config.name}: {outcome}", flush=True)
    if failures:
        raise SystemExit(
            f"{failures} failed; see {resources.logs}. The same command tries them again."
        )


def _chosen(names: tuple[str, ...], scale: Scale, match: str) -> dict[str, list[Cell]]:
    chosen = {}
    for name in names or EXPERIMENTS:
        cells = EXPERIMENTS[one_of("An experiment", name, EXPERIMENTS)](scale)
        if matching := [cell for cell in cells if match in cell.config.name]:
            chosen[name] = matching
    if not chosen:
        raise ValueError(f"No cell's name contains {match!r}. One is {cells[0].config.name}.")
    return chosen


if __name__ == "__main__":
    try:
        tyro.cli(run)
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command resumes.") from None
