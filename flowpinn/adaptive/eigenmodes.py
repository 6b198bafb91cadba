"""From the modes on a mesh to solutions, each with its verdict.

A mode's error is its distance from the modes of richer cells, which also show any that is missing.
"""

import copy
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.advancing import advance
from flowpinn.adaptive.beginning import first_state
from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.passes import AIMS, tightening
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.spectrum import Spectrum
from flowpinn.adaptive.strategy import TIGHTEST
from flowpinn.communicator import Communicator
from flowpinn.derivatives import DerivativeSet
from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream, random_stream
from flowpinn.geometry.cubature import Cubature, Reach
from flowpinn.geometry.solids.charts import Array
from flowpinn.interrupts import despite_interrupts
from flowpinn.patches import Patches
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.estimate import MORE_DEGREES
from flowpinn.patches.judging import PatchesSubject, graded
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.modes import Eigenproblem, Modes
from flowpinn.patches.probes import PointProbe
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Problem
from flowpinn.problem.expression import as_raised
from flowpinn.problem.pencil import Pencil
from flowpinn.solution import History, Record, Solution, StopReason
from flowpinn.transfer import to_device
from flowpinn.verdict import ResidualMonitor, Uncertainty, Verdict, conclude

_PASSES = 3
_OF_AIM = 1e-2  # to which the richer modes are found
# Eigenvalues count as one if they differ by under so many times their error, or by rounding.
_BLUR, _ROUNDING = 10.0, 1e-10
_OF_PEAK = 0.5  # a mode is positive where it first reaches this share of its peak


@torch.no_grad()
def find_modes(
    problem: Problem, pencil: Pencil, count: int, tolerance: float | None, seconds: float
) -> list[Solution]:
    """Refine until the modes look fine enough, judge them, and tighten if need be."""
    communicator, started, trunk = Communicator(), time.perf_counter(), Patches(problem).trunk
    now, aim = communicator.now(), tolerance or AIMS[trunk.axes > 2]
    budget = Budget(communicator, now, now + seconds, must_finish=True, axes=trunk.axes)
    with as_raised():
        setting = replace(Setting.of(problem, trunk, 0, budget), unknowns=None)
        state = Spectrum(
            **vars(first_state(setting, None, {}, tolerance)), pencil=pencil, count=count
        )
        while len(state.boxes) * trunk.width < 4 * (count + state.spare):  # room for so many modes
            state = replace(state, boxes=state.boxes.halved(state.boxes.halves > 0))
        history = History({"modes": 1.0})
        for _ in range(_PASSES):
            state = advance(state, setting, history, False, partial(_record, history, started))
            if state.modes is None:  # Ctrl-C came before there was anything to keep
                raise KeyboardInterrupt
            judged = despite_interrupts(partial(_Judged, state, setting, aim))
            if judged.error <= aim or history.stop_reason is not StopReason.TOLERANCE:
                break
            if state.tolerance <= TIGHTEST or budget.exhausted():
                break
            state = state.tightened(setting, tightening(aim, judged.error), state.sizes)
        return judged.solutions(history, tolerance)


def _record(history: History, started: float, state: Spectrum) -> None:
    loss, seconds = sum(state.squares.values()), time.perf_counter() - started
    history.records.append(Record(len(history.records) + 1, seconds, loss, loss, {"modes": loss}))


class _Judged:
    """The modes that were asked for, in ascending order and of unit norm, with their errors."""

    def __init__(self, state: Spectrum, setting: Setting, aim: float) -> None:
        assert state.modes is not None
        self._setting, self._pencil, modes = setting, state.pencil, state.modes
        layout, trunk = setting.layout, setting.trunk
        mesh = Mesh(layout, graded(layout, modes.fields, state.points).cells)
        wider = Trunk(trunk.axes, trunk.degree + MORE_DEGREES[trunk.axes], trunk.like)
        richer = Eigenproblem(
            Collocation(mesh, wider, is_fine=True), state.pencil, state.shift, state.sizes
        )
        rich = richer.modes(len(modes.thetas), modes, _OF_AIM * aim, random_stream(Stream.VERDICT))
        del richer

        chosen = state.nearest(modes)
        chosen = chosen[state.pencil.values(modes.thetas.real[chosen]).argsort(kind="stable")]
        self._thetas, spread = modes.thetas[chosen], abs(modes.thetas - state.shift).max()
        gaps = abs(self._thetas[:, None] - rich.thetas)
        blur = _BLUR * gaps.min(axis=1) + _ROUNDING * spread
        # The n-th nearest mode must be as near in both, or one of them has missed a mode.
        ranks = state.distances(modes)[chosen].argsort().argsort()
        shortfalls = abs(np.sort(state.distances(rich))[ranks] - state.distances(modes)[chosen])
        self._values = state.pencil.values(self._thetas.real)
        matches = state.pencil.values(rich.thetas.real[gaps.argmin(axis=1)])
        self._doubts = np.maximum(abs(matches - self._values), shortfalls)
        self._blur, self._cells = blur, modes.fields.cells

        cubature = Cubature(layout.problem.domain, mesh.cells.boxes, layout.arcs)
        nodes = cubature.nodes(cubature.boxes, Reach(tuple(range(trunk.axes))), wider.degree + 1)
        roots = to_device(np.sqrt(nodes.weights), trunk.like)[:, None]
        ours, theirs = (_values(each, setting, nodes.points) * roots for each in (modes, rich))
        mixing = _orthonormal(ours[chosen.tolist()], self._thetas, blur, roots)
        self._heads = torch.tensordot(mixing, modes.heads[chosen.tolist()], dims=1)
        steps = []
        for mode, is_same in zip(
            torch.tensordot(mixing, ours[chosen.tolist()], 1), gaps <= blur[:, None], strict=True
        ):
            span = torch.linalg.qr(theirs[np.flatnonzero(is_same).tolist()].flatten(1).T).Q
            steps.append((mode - (span @ (span.T @ mode.flatten())).view_as(mode)).norm(dim=0))
        self._steps = torch.stack(steps)
        self._scales = np.maximum(abs(self._values), state.distances(modes).max() / len(gaps.T))
        self.error = max(self._steps.max().item(), (self._doubts / self._scales).max())

    def solutions(self, history: History, tolerance: float | None) -> list[Solution]:
        thetas, name = self._thetas, self._pencil.name
        is_unreal = abs(thetas.imag) > self._blur
        is_unreal |= (thetas.real < -self._blur) & (self._pencil.power > 1)
        if is_unreal.any():
            power = f"**{self._pencil.power}" * (self._pencil.power > 1)
            raise ProblemError(
                f"A mode near the guess has {name}{power} = {thetas[is_unreal][0]:.6g}, so {name} "
                "is not real, and solutions are. Ask for fewer modes, or for others."
            )
        found, problem = [], self._setting.layout.problem
        for at, heads in enumerate(self._heads):
            model = Patches(problem)
            model.adopt(problem, self._cells, heads.contiguous())
            value = self._values[at].item()
            verdict = self._verdict(model, at, value, tolerance)
            found.append(Solution(problem, model, copy.deepcopy(history), verdict, {name: value}))
        return found

    def _verdict(self, model: Patches, at: int, value: float, tolerance: float | None) -> Verdict:
        layout, problem = self._setting.layout, self._setting.layout.problem
        given = model.heads.new_tensor([value])
        subject = PatchesSubject(
            model, Mesh(layout, model.cells), lambda: given, self._setting.samples
        )
        readings = ResidualMonitor(problem, subject, Stream.VERDICT, seed=0).read()
        # A mode is measured as a whole, since one of its fields may be zero, or all be constant.
        scale, step = self._scales[at].item(), (self._doubts[at] / self._scales[at]).item()
        steps = self._steps[at].clamp(min=step).tolist()
        uncertainty = Uncertainty(
            deviations=steps,
            steps=steps,
            scatters=[0.0] * len(steps),
            unknown_deviations=[step],
            unknown_steps=[step],
            unknown_scatters=[0.0],
            unknown_ranges=[1.0],
            unknown_values=[scale],
            unknown_slopes=[scale],
        )
        return conclude(problem, subject, readings, lambda: uncertainty, tolerance)


def _values(modes: Modes, setting: Setting, points: Array) -> Tensor:
    """`(K, N, fields)`."""
    trunk, cells, _ = modes.fields
    owners, found = Mesh(setting.layout, cells).locate(points), []
    for part in np.array_split(np.arange(len(points)), 1 + len(points) // 4096):
        at = to_device(points[part], trunk.like)
        probe = PointProbe(trunk, cells, owners[part], at, DerivativeSet(trunk.axes))
        found.append(probe.stack(modes.fields.heads)[0])
    return torch.cat(found).unflatten(1, (len(modes.thetas), -1)).transpose(0, 1)


def _orthonormal(values: Tensor, thetas: np.ndarray, blur: Array, roots: Tensor) -> Tensor:
    """The mixing `(K, K)` that gives each mode a norm of 1, and makes repeated ones orthogonal."""
    flat = values.flatten(1)
    starts = np.flatnonzero(np.r_[True, abs(np.diff(thetas)) > blur[1:] + blur[:-1]])
    groups = flat.tensor_split(starts[1:].tolist())
    mixing = torch.block_diag(*(torch.linalg.qr(each.T, mode="r").R.T.inverse() for each in groups))
    heights = (torch.tensordot(mixing, values, 1) / roots).flatten(1)
    firsts = (heights.abs() > _OF_PEAK * heights.abs().amax(dim=1, keepdim=True)).byte().argmax(1)
    return mixing * heights.gather(1, firsts[:, None]).sign()
