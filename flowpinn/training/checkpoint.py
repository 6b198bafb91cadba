"""The file from which a killed solve resumes."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

from torch import Tensor

from flowpinn.errors import SolutionFileError
from flowpinn.objective import Network
from flowpinn.problem import Problem
from flowpinn.solution.archive import CHECKPOINT, packed, read_archive, unpacked, write_archive
from flowpinn.solution.fingerprint import difference, fingerprint
from flowpinn.solution.journal import (
    PATCHES,
    check_same_solve,
    checkpoint_path,
    mismatch,
    next_write,
    settings_of,
)
from flowpinn.solution.weights import load_weights
from flowpinn.training.migration import is_chosen_window, migrate, unsaved_unknown_scales
from flowpinn.training.stage import Stage

_Stages: TypeAlias = list[tuple[dict[str, Any], int | None]]
"""The settings and the steps of each stage."""


class Checkpoint:
    """The file from which a killed or finished solve goes on.

    A solve is a series of runs, each decided by the results of those before.

    The file has the last state of every run so far. On resuming, finished runs are read back and
    the latest goes on, so windows and remedies need no state of their own. Where processes share a
    solve, each reads it and one `writes`.

    A file is refused unless it has these `settings` and went through the `easier` problems. If
    those are None, any will do.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        problem: Problem,
        settings: Mapping[str, Any],
        easier: Sequence[Problem] | None,
        writes: bool,
    ) -> None:
        self.path = checkpoint_path(path)
        self._problem, self._easier, self._writes = problem, easier, writes
        self._settings = settings_of(problem, settings)
        self._fingerprints: list[dict[str, Any]] = []
        self._runs: dict[int, dict[str, Any]] = {}
        self._run, self._due, self._unwritten = -1, 0.0 if writes else math.inf, False
        self._in_windows, self._ended = settings["windows"] is not None, False
        if self.path.exists():
            self._read()

    @property
    def runs(self) -> Mapping[int, Mapping[str, Any]]:
        """The last state of each run, by its place in the solve."""
        return self._runs

    @property
    def easier_runs(self) -> int:
        """How many of the first runs belong to easier problems."""
        return len(self._fingerprints[1:])

    @property
    def has_more_runs(self) -> bool:
        """Whether the file holds a run after the present one."""
        return self._run < max(self._runs, default=-1)

    def next_run(
        self, problem: Problem, network: Network, stages: Sequence[Stage]
    ) -> tuple[dict[str, Any] | None, bool]:
        """The saved state of the run that starts now, if any, and whether that run is over.

        The network gets that state's model.
        """
        self._fingerprints = self._fingerprints or [
            fingerprint(each, network, each.vocabulary.guesses)
            for each in (self._problem, *(self._easier or ()))
        ]
        self._run += 1
        saved, longer = self._runs.get(self._run), False
        if saved is not None and self._settings["default stages"]:
            saved = self._follow_default(problem, network, stages, saved)
        elif saved is not None:
            longer = self._is_extended(saved, stages)
            self._load(problem, network, saved)
        # A solve that was killed goes on where it was. One that ended is asked to do more.
        cut = self._ended and (saved is None or _ran_out_of_time(saved))
        if self._in_windows and (longer or cut):  # the later windows started from this one's end
            self._runs = {at: run for at, run in self._runs.items() if at <= self._run}
        return saved, self.has_more_runs

    def _follow_default(
        self, problem: Problem, network: Network, stages: Sequence[Stage], saved: dict[str, Any]
    ) -> dict[str, Any] | None:
        """The saved run, if it is the one that `solve` chooses now.

        Another version or machine may choose other stages or another remedy. The solve then goes
        its own way from here, starting from that run's best weights if they fit its model.
        """
        fits = self._in_windows or not is_chosen_window(saved, self._runs)
        try:
            if fits:
                self._load(problem, network, saved)
        except SolutionFileError:
            if not self._run:  # the first model is the user's choice
                raise
            fits = False
        if fits:
            theirs, ours = _without_damping(saved["stages"]), _without_damping(_listed(stages))
            if theirs == ours[: len(theirs)]:
                return saved
            network.assign(saved["referee"]["best"][1])
        self._runs = {at: run for at, run in self._runs.items() if at < self._run}
        return None

    def _is_extended(self, saved: dict[str, Any], stages: Sequence[Stage]) -> bool:
        """Whether a saved run is to get more steps or stages. Any other change is refused."""
        theirs, ours = saved["stages"], _listed(stages)
        last, taken = len(theirs) - 1, saved["progress"]["step"]
        same = (
            len(ours) > last and ours[:last] == theirs[:last] and ours[last][0] == theirs[last][0]
        )
        if not same or (ours[last][1] or taken) < taken:
            ran = ", ".join(f"{steps or 'open-ended'} steps of {s['kind']}" for s, steps in theirs)
            changes = "".join(f", {change}" for change in _changes(theirs, ours))
            raise mismatch(
                self.path, f"it ran {ran}{changes}; only more steps or stages may follow"
            )
        return ours != theirs and not _ran_out_of_time(saved)

    def _load(self, problem: Problem, network: Network, saved: dict[str, Any]) -> None:
        if (saved["weights"].dtype, len(saved["weights"])) != (network.like.dtype, network.size):
            raise mismatch(self.path, "its model had another size or precision")
        load_weights(self.path, network.module, saved["model"])
        if network.unknowns is not None:
            network.unknowns.scales = saved.get("unknown scales") or unsaved_unknown_scales(problem)

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def keep(self, state: Mapping[str, Any]) -> None:
        """Copy the present run's state, and write it if that is due."""
        for earlier in () if self._in_windows else self._runs.values():
            earlier.pop("live", None)  # only a user's windows can be taken up again
        tensors: dict[str, Tensor] = {}
        self._runs[self._run] = unpacked(packed(state, tensors), tensors)
        self._unwritten, self._ended = True, False
        if self.is_due:
            self.write()

    def end(self) -> None:
        """Note that the solve ran to its end, or to that of its time."""
        self._unwritten, self._ended = bool(self._runs), True

    def write(self) -> None:
        if not (self._unwritten and self._writes):
            return
        began, tensors = time.perf_counter(), dict[str, Tensor]()
        description = {
            "problem": self._fingerprints[0],
            "easier problems": self._fingerprints[1:],
            "settings": self._settings,
            "ended": self._ended,
            "runs": packed(self._runs, tensors),
        }
        write_archive(self.path, CHECKPOINT, description, tensors)
        self._due, self._unwritten = next_write(began), False

    def _read(self) -> None:
        version, description, tensors = read_archive(self.path, CHECKPOINT)
        if PATCHES in description:
            raise mismatch(self.path, "its model was made of patches")
        check_same_solve(self.path, description, self._problem, self._settings)
        easier = description.get("easier problems", [])
        if self._easier is not None and (
            len(easier) != len(self._easier) or any(map(difference, easier, self._easier))
        ):
            raise mismatch(self.path, "it went through other easier problems")
        self._fingerprints, self._ended = [description["problem"], *easier], description["ended"]
        self._runs = unpacked(description["runs"], tensors)
        migrate(version, self._runs)


def _listed(stages: Sequence[Stage]) -> _Stages:
    return [(stage.settings, stage.steps) for stage in stages]


def _without_damping(stages: _Stages) -> _Stages:
    """A remedy takes its first damping from a verdict, which another machine rounds differently."""
    return [(settings | {"damping": None}, steps) for settings, steps in stages]


def _changes(theirs: _Stages, ours: _Stages) -> Iterator[str]:
    for (before, steps), (now, _) in zip(theirs, ours, strict=False):
        for name in sorted(before.keys() & now.keys()) if before["kind"] == now["kind"] else ():
            if name == "decay_steps" and before[name] != now[name]:
                yield f"with a rate that decays over {steps} steps"
            elif before[name] != now[name]:
                yield f"with {name}={before[name]!r}, not {now[name]!r}"


def _ran_out_of_time(saved: Mapping[str, Any]) -> bool:
    return (saved["progress"]["ended"] or ("SECONDS",))[0] == "SECONDS"
