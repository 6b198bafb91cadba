"""Run the papers' experiments and ours. Finished cells are skipped, so the same command resumes."""

import sys
from pathlib import Path

import tyro

from experiments import EXPERIMENTS
from experiments.cell import Scale
from flowpinn.arguments import one_of
from sweep.store import RECORDED, Store
from sweep.submit import Resources, sweep


def main(
    experiments: tyro.conf.Positional[tuple[str, ...]] = (),
    scale: Scale = "laptop",
    match: str = "",
    results: Path = RECORDED,
    resources: tyro.conf.OmitArgPrefixes[Resources] = Resources(),  # noqa: B008
) -> int:
    names = [one_of("An experiment", name, EXPERIMENTS) for name in experiments or EXPERIMENTS]
    cells = [c for name in names for c in EXPERIMENTS[name](scale) if match in c.config.name]
    store = Store(results.resolve())
    for cell in sweep(cells, store, resources):
        record = store.read(cell.config)
        print(cell.config.name, record.get("failure") or record["errors"]["off_grid"], flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(tyro.cli(main))
