"""Refinement for several eigenmodes at once, on one mesh."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.geometry import Stream, random_stream
from flowpinn.geometry.boxes import Indices
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.modes import Eigenproblem, Modes
from flowpinn.problem.pencil import Pencil

SPARE = 3
"""More modes than were asked for, which show that none nearer is missing."""

_OF_SPARES = 1e-2  # their weight in the marking: they need only be roughly right
# The shift's distance from the guess, over that of the farthest mode. The first of these is taken
# that no mode lies too near, since one at the shift itself would be lost in its own error.
_OFFSETS, _NEAR = (0.003, -0.007, 0.013, -0.023), 0.002
_OF_ERROR, _FIRST_GOAL = 1e-3, 1e-4  # of the last round's error, to which the modes are found


@dataclass(frozen=True, kw_only=True)
class Spectrum(Refinement):
    """The state of a search for the `count` modes nearest a guess.

    Cells are marked by a random sum of the modes, whose errors add up as those of one solution do.
    """

    pencil: Pencil
    count: int
    spare: int = SPARE
    modes: Modes | None = None

    def advanced(self, setting: Setting) -> Self:
        before, tolerance = setting.budget.left(), self.slackened(setting)
        collocation = Collocation(Mesh.of(setting.layout, self.boxes), setting.trunk)
        rng = random_stream(Stream.STEPPER, len(self.boxes))
        problem = Eigenproblem(collocation, self.pencil, self.shift, self.sizes)
        goal = max(_OF_ERROR * self.errors[-1], tolerance) if self.errors else tolerance
        goal = _FIRST_GOAL if self.modes is None else min(goal, _FIRST_GOAL)
        modes = problem.modes(self.count + self.spare, self.modes, goal, rng)
        state, size = replace(self, modes=modes), len(modes.thetas)
        amplitudes = rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size)
        amplitudes *= np.where(np.isin(range(size), state.nearest(modes)), 1, _OF_SPARES)
        vector, residual = problem.residual(modes, amplitudes)
        fit = Fit(vector, problem.linear, residual, True, 1, problem.products, problem.factor)
        setting.budget.charge(fit)
        state = state._solved(setting, fit)
        # The samples know nothing of a sum of modes, and so have no say.
        indicators = setting.indicators(fit, state.sizes, -1, points=self.points)
        parts = state._parts(setting, fit, indicators)
        if finer := state._split(setting, indicators, parts, tolerance, before):
            return finer
        if not state._covers(modes, problem.shift):
            return replace(state, spare=2 * self.spare)
        return state._met(parts, tolerance, is_last=goal <= tolerance)

    @property
    def shift(self) -> float:
        pencil = self.pencil
        guess = pencil.theta(pencil.guess).item()
        if self.modes is None:
            return guess + _OFFSETS[0] * (
                pencil.theta(abs(pencil.guess) + pencil.scale).item() - abs(guess)
            )
        gaps = self.modes.thetas - guess
        offsets = abs(gaps).max() * np.array(_OFFSETS)
        clearances = np.minimum(abs(gaps - offsets[:, None]).min(axis=1), _NEAR * abs(gaps).max())
        return guess + offsets[clearances.argmax()].item()

    def nearest(self, modes: Modes) -> Indices:
        """The numbers of those that were asked for."""
        return self.distances(modes).argsort(kind="stable")[: self.count]

    def distances(self, modes: Modes) -> np.ndarray:
        """Of each eigenvalue from the guess."""
        pencil, thetas = self.pencil, modes.thetas
        return np.hypot(
            pencil.values(thetas.real) - pencil.guess, thetas.imag * (pencil.power == 1)
        )

    def _covers(self, modes: Modes, shift: float) -> bool:
        """Whether a mode that was not found could not be nearer to the guess than those chosen."""
        guess, reach = self.pencil.guess, self.distances(modes)[self.nearest(modes)].max()
        ends = guess + np.array([-reach, reach])
        ends = (abs(guess) + np.array([-reach, reach])).clip(0) if self.pencil.power > 1 else ends
        return bool(abs(self.pencil.theta(ends) - shift).max() <= abs(modes.thetas - shift).max())
