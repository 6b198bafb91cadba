"""How a trained peer is set to work on an equation."""

import math
from dataclasses import dataclass, field

import numpy as np

from race.shapes import wall_points


@dataclass(frozen=True)
class Setup:
    """A network with exact ends in x and, if `hard`, an exact start or exact walls on a steady box.

    Its inputs are t scaled to ±`pace`, and x on a circle of radius `zoom` if it is periodic. Other
    axes are scaled to ±`zoom`. `weight` is that of a soft start, soft walls or sensors, and
    `options` go to the optimiser.
    """

    layers: tuple[int, ...] = (20, 20, 20)
    activation: str = "sin"
    pace: float = 1.0
    zoom: float = 1.0
    hard: bool = False
    points: int = 2048
    weight: float = 10.0
    options: dict = field(default_factory=dict)

    def sizes(self, equation):
        return [len(equation.box) + (not equation.walls), *self.layers, equation.fields]

    def features(self, equation, xp, points):
        """From `(…, axes)` to the first layer's inputs."""
        places = [2 * share - 1 for share in _shares(equation, points)]
        time = [self.pace * places.pop(0)] if equation.start else []
        if not equation.walls:
            places = [xp.cos(math.pi * places[0]), xp.sin(math.pi * places[0])]
        return xp.stack([*time, *(self.zoom * each for each in places)], -1)

    def fields(self, equation, xp, points, outputs):
        """From `(…, axes)` and the network's `(…, fields)` to the fields."""
        if not equation.start:
            return _walled(equation, xp, points, outputs) if self.hard else outputs
        time, place = _shares(equation, points[..., None, :])
        outputs = outputs * 4 * place * (1 - place) if equation.walls else outputs
        if not self.hard:
            return outputs
        return xp.stack(equation.start(xp, points[..., 1]), -1) + time * outputs

    def data(self, equation):
        """The points and values, `(N, axes)` and `(N, 1)`, of sensors or soft walls, or None."""
        if equation.sensors:
            points, values = equation.sensors()
            return points, values[:, None]
        if equation.start or self.hard:
            return None
        # Chebyshev's points crowd into the corners, where the walls' values change fastest.
        shares = (
            1 - np.cos(np.pi * (np.arange(self.points // 16) + 0.5) / (self.points // 16))
        ) / 2
        points = wall_points(equation, [a + (b - a) * shares for a, b in equation.box])
        return points, np.column_stack(equation.walls(np, *points.T))


def _shares(equation, points):
    return [(points[..., axis] - a) / (b - a) for axis, (a, b) in enumerate(equation.box)]


def _walled(equation, xp, points, outputs):
    """Coons's patch through the walls' values, plus the outputs times a bubble."""
    shares = _shares(equation, points)
    at = [points[..., axis] for axis in range(len(shares))]

    def across(axis, function):
        """Linear interpolation between the two walls of one axis."""

        def interpolated(*at):
            low, high = (
                function(*at[:axis], xp.full_like(at[axis], end), *at[axis + 1 :])
                for end in equation.box[axis]
            )
            return low + shares[axis][..., None] * (high - low)

        return interpolated

    def walls(*at):
        return xp.stack(equation.walls(xp, *at), -1)

    patch = across(0, walls)(*at)
    if len(at) == 2:
        patch = patch + across(1, walls)(*at) - across(0, across(1, walls))(*at)
    bubble, held = math.prod(4 * share * (1 - share) for share in shares), patch.shape[-1]
    return xp.concatenate(
        [patch + bubble[..., None] * outputs[..., :held], outputs[..., held:]], -1
    )
