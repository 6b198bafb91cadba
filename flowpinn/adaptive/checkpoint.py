"""The file from which a killed solve of patches goes on."""

import math
import time
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowpinn.adaptive.inverse import Inversion
from flowpinn.adaptive.marching import March
from flowpinn.adaptive.optimisation import Optimisation
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import Strategy
from flowpinn.geometry.boxes import Boxes
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.model import cells_from_data, cells_to_data
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import History, StopReason
from flowpinn.solution.archive import CHECKPOINT, packed, read_archive, unpacked, write_archive
from flowpinn.solution.fingerprint import fingerprint
from flowpinn.solution.journal import (
    PATCHES,
    check_same_solve,
    checkpoint_path,
    next_write,
    settings_of,
)
from flowpinn.transfer import to_device

# These names, and those of each kind's attributes, are part of the file format.
_KINDS: Mapping[str, type[Strategy]] = {
    "march": March,
    "refinement": Refinement,
    "inversion": Inversion,
    "optimisation": Optimisation,
}


class Saved(NamedTuple):
    """All that a solve goes on from. `earlier` is the best of its finished passes; see `Passes`."""

    state: Strategy
    history: History
    earlier: tuple[Piecewise, Tensor, int] | None


class Checkpoint:
    """Holds the state between two fits, the history, and the work done.

    Any tolerance may go on from it. Where processes share a solve, each reads it and one writes.
    """

    def __init__(
        self, path: str | PathLike[str], setting: Setting, model: Patches, seed: int
    ) -> None:
        self.path, self._setting = checkpoint_path(path), setting
        problem = setting.layout.problem
        mixing = None if model.mixing is None else round(model.mixing.abs().sum().item(), 6)
        self._settings = settings_of(
            problem, {"seed": seed, "degree": model.degree, "flow": mixing}
        )
        self._fingerprint = fingerprint(problem, Network(model), problem.vocabulary.guesses)
        self._due = 0.0 if setting.budget.communicator.rank == 0 else math.inf

    def read(self) -> Saved | None:
        """What was saved, unless the file is new or is a flow's. The budget gets its work."""
        if not self.path.exists():
            return None
        _, description, tensors = read_archive(self.path, CHECKPOINT)
        if PATCHES not in description:
            return None
        setting = self._setting
        check_same_solve(self.path, description, setting.layout.problem, self._settings)
        saved = unpacked(description[PATCHES], tensors)
        if setting.unknowns is not None:
            setting.unknowns.scales = saved["unknown scales"]
        kind, history = _KINDS[saved["kind"]], History.from_data(*saved["history"])
        # An earlier release may have kept more, of what a fit now finds out afresh.
        kept = saved["state"].keys() & {each.name for each in fields(kind)}
        state = kind(**{name: self._decoded(saved["state"][name]) for name in kept})
        # A call after one that its limit ended gets as much again. Only a new solve has done none.
        was_spent = bool(history.stages) and history.stop_reason is StopReason.LIMIT
        setting.budget.work = math.ulp(0) if was_spent else saved["work"]
        return Saved(
            state, history, saved["earlier"] and tuple(map(self._decoded, saved["earlier"]))
        )

    def keep(self, saved: Saved) -> None:
        """Write if that is due."""
        if time.perf_counter() >= self._due:
            self.write(saved)

    def write(self, whole: Saved) -> None:
        if self._due == math.inf:
            return
        began, tensors, unknowns = time.perf_counter(), dict[str, Tensor](), self._setting.unknowns
        state, history, earlier = whole
        saved = {
            "earlier": earlier and tuple(map(_encoded, earlier)),
            "state": {each.name: _encoded(getattr(state, each.name)) for each in fields(state)},
            "kind": next(name for name, kind in _KINDS.items() if type(state) is kind),
            "history": history.to_data(),
            "work": self._setting.budget.work,
            "unknown scales": unknowns and unknowns.scales,
        }
        description = {"problem": self._fingerprint, "settings": self._settings}
        write_archive(
            self.path, CHECKPOINT, description | {PATCHES: packed(saved, tensors)}, tensors
        )
        self._due = next_write(began)

    def _decoded(self, value: Any) -> Any:
        layout, trunk = self._setting.layout, self._setting.trunk
        match value:
            case {"fields": {"heads": heads} as tensors}:
                return Piecewise(
                    trunk, cells_from_data(layout.problem, tensors), to_device(heads, trunk.like)
                )
            case {"slabs": joined}:
                whole = self._decoded(joined)
                parts = whole.cells.slabs(layout.time)
                return tuple(
                    Piecewise(trunk, cells, whole.heads[own.tolist()]) for own, cells in parts
                )
            case {"boxes": (low, high)}:
                return Boxes(low.numpy(), high.numpy())
            case {"reason": name}:
                return StopReason[name]
            case {"terms": terms}:
                return terms
        return to_device(value, trunk.like) if isinstance(value, Tensor) else value


def _encoded(value: Any) -> Any:
    match value:
        case Piecewise(_, cells, heads):
            return {"fields": cells_to_data(cells) | {"heads": heads}}
        case (Piecewise(), *_):
            return {"slabs": _encoded(Piecewise.joined(value))}
        case Boxes(low, high):
            return {"boxes": (torch.from_numpy(low), torch.from_numpy(high))}
        case StopReason():
            return {"reason": value.name}
        case Mapping():
            return {"terms": value}
    return value
