"""A cut of no width, such as a crack or a thin plate."""

from numbers import Real
from typing import Any

import numpy as np

from flowpinn.errors import ProblemError
from flowpinn.geometry.box import Box
from flowpinn.geometry.domain import interval
from flowpinn.geometry.shape import Shape

# Of the shape's width, and in the numbers there: a hundred times what it takes to tell two sides
# apart. A solution changes by about as small a share.
_WIDTH, _ROUNDINGS = 1e-8, 1e4
_USAGE = 'as in shape - fp.Slit(x=(0, 1), y=0, name="crack")'


class Slit:
    """A flat cut such as a crack, to take from a shape: `shape - Slit(x=(0, 1), y=0)`.

    Fields may differ on its two sides. So that a point can lie on one or the other, the sides are
    set apart by 1e-8 of the shape's width.

    Args:
        name: the name by which a condition selects both its sides.
        **place: a number for the axis that it cuts across, and a range for each of the others.
    """

    def __init__(self, *, name: str | None = None, **place: Any) -> None:
        positions = {axis: float(at) for axis, at in place.items() if isinstance(at, Real)}
        if len(positions) != 1 or len(place) < 2 or not np.isfinite([*positions.values()]).all():
            raise ProblemError(
                f"A Slit needs a number for one axis and a range for the others, {_USAGE}."
            )
        ((self._axis, self._position),) = positions.items()
        self._spans = {axis: interval(axis, place[axis]) for axis in place if axis != self._axis}
        self._name = name

    def __rsub__(self, shape: Shape) -> Shape:
        if not isinstance(shape, Shape):
            return NotImplemented
        shape.check_axes([self._axis])
        low, high = shape.bounds[self._axis]
        half = max(_WIDTH * (high - low), _ROUNDINGS * np.spacing(max(-low, high)).item()) / 2
        sides = {self._axis: (self._position - half, self._position + half)}
        return shape - Box(**self._spans, **sides, name=self._name)
