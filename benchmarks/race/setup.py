"""How a peer is set to work on an equation."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Setup:
    """A network with exact ends and, if `hard`, an exact start.

    Its inputs are t scaled to ±`pace`, and x on a circle of radius `zoom`, or scaled to ±`zoom` if
    the ends are cold. `weight` is that of a soft start, and `options` go to the optimiser.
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
        return [2 if equation.cold else 3, *self.layers, equation.fields]

    def features(self, equation, xp, points):
        """From `(…, 2)` to the first layer's inputs."""
        time, place = _scaled(equation, points)
        around = [place] if equation.cold else [xp.cos(math.pi * place), xp.sin(math.pi * place)]
        return xp.stack([self.pace * (2 * time - 1), *(self.zoom * each for each in around)], -1)

    def fields(self, equation, xp, points, outputs):
        """From `(…, 2)` and the network's `(…, fields)` to the fields."""
        time, place = _scaled(equation, points[..., None, :])
        outputs = outputs * (1 - place**2) if equation.cold else outputs
        if not self.hard:
            return outputs
        return xp.stack(equation.start(xp, points[..., 1]), -1) + time * outputs


def _scaled(equation, points):
    low, high = equation.span
    return points[..., 0] / equation.end, (2 * points[..., 1] - low - high) / (high - low)
