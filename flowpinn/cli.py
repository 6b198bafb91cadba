"""The `flowpinn` command."""

import inspect
import json
import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import tyro
from matplotlib.figure import Figure

from flowpinn import plot
from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.catalog import ENTRIES
from flowpinn.catalog.entry import Entry
from flowpinn.errors import ConvergenceWarning
from flowpinn.geometry import Stream
from flowpinn.plot.canvas import PANEL_INCHES
from flowpinn.problem import Problem
from flowpinn.solution import Solution

_Settings = Annotated[
    tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(name="set", metavar="KEY=VALUE")
]


def list_entries() -> None:
    """List the problems of the catalogue."""
    width = max(map(len, ENTRIES))
    for name, entry in ENTRIES.items():
        print(f"{name:{width}}  {entry.summary}")


def solve_entry(
    name: str,
    /,
    out: Path | None = None,
    seconds: float | None = None,
    seed: int = 0,
    settings: _Settings = (),
) -> None:
    """Solve a problem of the catalogue, by its recipe if it has one.

    Args:
        name: the problem; see `flowpinn list`.
        out: the folder for solution.safetensors, solution.png and metrics.json. By default, a new
            one under runs/.
        seconds: a budget of wall time for the solve, in place of any recipe's.
        seed: decides the points, and the first weights of a flow.
        settings: a parameter of the problem, as in `--set reynolds=400`.
    """
    try:
        entry = ENTRIES[one_of("NAME", name, ENTRIES)]
        whole_number("--seed", seed, least=0)
        if seconds is not None:
            positive_number("--seconds", seconds)
        parameters = dict(_parameter(entry, setting) for setting in settings)
        _try_reference(entry.problem(**parameters))
        out = (out or _unused_folder(name)).expanduser()
        out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"flowpinn: {error}")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # printed below
        solution = entry.solve(seed, seconds, **parameters)
    solution.save(out / "solution.safetensors")
    metrics = dict(name=name, settings=settings, seed=seed, **_metrics(solution))
    (out / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
    _picture(solution).savefig(out / "solution.png", dpi=130)
    print(solution)
    for field, errors in metrics["errors"].items():
        print(f"Relative L2 error of {field}: {errors['l2']:.2e}")
    print(f"Files are in {out}")


def _parameter(entry: Entry, setting: str) -> tuple[str, float | str]:
    known = inspect.signature(entry.problem).parameters
    key, equals, text = setting.partition("=")
    if not known:
        raise ValueError(f"{entry.name} has no parameters. Leave out --set.")
    if not equals:
        raise ValueError(f"--set takes KEY=VALUE, as in {next(iter(known))}=…, not {setting!r}.")
    if known[one_of(f"A parameter of {entry.name}", key, known)].annotation not in (int, float):
        return key, text
    try:
        return key, float(text)
    except ValueError:
        raise ValueError(f"{key} must be a number, not {text!r}.") from None


def _try_reference(problem: Problem) -> None:
    """One that cannot be computed must fail before the training, not after it."""
    problem.reference_values(problem.domain.fixed_points(1, Stream.PROBE))


def _unused_folder(name: str) -> Path:
    folders = (Path("runs", name if run == 1 else f"{name}-{run}") for run in count(1))
    return next(folder for folder in folders if not folder.exists())


def _metrics(solution: Solution) -> dict[str, Any]:
    residuals = solution.verdict.residuals
    return {
        "converged": solution.converged,
        "errors": {field: asdict(errors) for field, errors in solution.errors().items()},
        "residuals": {term: r if math.isfinite(r) else None for term, r in residuals.items()},
        "weights": sum(parameter.numel() for parameter in solution.model.parameters()),
        "seconds": solution.history.records[-1].seconds,
        "stages": [asdict(stage) for stage in solution.history.stages],
    }


def _picture(solution: Solution) -> Figure:
    rows = len(solution.problem.fields)
    figure = Figure((4 * PANEL_INCHES[0], rows * PANEL_INCHES[1]), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 1))
    plot.field(solution, axes=grid[0].subgridspec(rows, 3).subplots())
    plot.history(solution, ax=figure.add_subplot(grid[1]))
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # the locale's encoding may lack Greek letters
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    tyro.extras.subcommand_cli_from_dict(
        {"list": list_entries, "solve": solve_entry},
        prog="flowpinn",
        description="Solve benchmark equations with physics-informed neural networks.",
        args=arguments,
    )
