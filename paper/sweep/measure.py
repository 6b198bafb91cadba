"""One cell, from its configuration to its record."""

import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

import flowpinn as fp
from experiments.cell import Cell
from flowpinn.solution import History
from sweep import machine
from sweep.scoring import score
from sweep.store import Store


def run_cell(cell: Cell, store: Store, device: str = "cpu") -> None:
    """Train, score and record. An error is recorded too. A run that was cut off goes on."""
    store.write(cell.config, _outcome(cell, store, device))
    store.checkpoint_path(cell.config).unlink(missing_ok=True)


def _outcome(cell: Cell, store: Store, device: str) -> dict[str, Any]:
    """What the record says. Any maps are written on the way."""
    checkpoint = store.checkpoint_path(cell.config) if cell.config.resumable else None
    origin = {"commit": machine.commit(), "hardware": machine.hardware(device)}
    try:
        solution, effort = _train(cell, device, checkpoint)
        errors, maps = score(solution, cell.config.gridded)
    except Exception as error:
        traceback.print_exc()
        return origin | {"failure": f"{type(error).__name__}: {error}"}
    if cell.config.studied:
        weights = parameters_to_vector(solution.model.parameters())
        maps["model.weights"] = weights.numpy(force=True)
    if cell.config.pictured:
        store.write_maps(cell.config, maps)
    return origin | effort | {"errors": errors}


def _train(cell: Cell, device: str, checkpoint: Path | None) -> tuple[fp.Solution, dict[str, Any]]:
    config = cell.config
    setup = cell.set_up(config)
    # The first torch optimiser imports half of torch, which is no part of a method's cost.
    torch.optim.SGD([torch.zeros(1)])
    idle, wall, core = machine.peak_megabytes(device), time.perf_counter(), time.process_time()
    with (
        machine.interrupted_after(config.core_seconds) as time_is_up,
        warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning),
    ):
        solution = fp.solve(
            **setup._asdict(),
            seed=config.seed,
            device=device,
            checkpoint=checkpoint,
            progress=False,
        )
        reason = solution.history.stop_reason
        if reason is fp.StopReason.INTERRUPTED:
            if not time_is_up():
                raise KeyboardInterrupt  # a user's: half a run must not pass for a finished one
            reason = fp.StopReason.SECONDS
    summaries = solution.history.stages
    wall, core = time.perf_counter() - wall, time.process_time() - core
    # A resumed history's clock goes on from where it stopped.
    earlier = max(solution.history.records[-1].seconds - wall, 0)
    return solution, {
        "weights": sum(p.numel() for p in setup.model.parameters() if p.requires_grad),
        "steps": sum(stage.steps for stage in summaries),
        "best_step": int(solution.history.steps[np.nanargmin(solution.history.loss)]),
        "evaluations": sum(stage.evaluations for stage in summaries),
        "seconds": round(earlier + wall, 1),
        "core_seconds": round(earlier * torch.get_num_threads() + core, 1),
        "step_milliseconds": _step_milliseconds(solution.history),
        "gigaflops": machine.gigaflops(device),
        "idle_megabytes": idle,
        "peak_megabytes": machine.peak_megabytes(device),
        "ended": str(reason),
        "converged": solution.converged,
    }


def _step_milliseconds(history: History) -> float:
    """The mean over the second half of the steps, which leaves out starting and the verdict."""
    last = history.records[-1]
    middle = [record for record in history.records if 2 * record.step <= last.step][-1]
    return round(1000 * (last.seconds - middle.seconds) / max(last.step - middle.step, 1), 2)
