"""The points within a distance of a centre."""

import math
from typing import Any

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import TIME
from flowpinn.geometry.naming import checked_name
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.solids.simple import Round


class Ball(Shape):
    """The points within a distance of a centre, in any dimension: `Ball(x=0, y=0, radius=1)`.

    A ball lies in space. To add time, multiply it by `Box(t=(0, 1))`.

    Args:
        radius: its radius, which must be positive.
        name: the name by which a condition selects its surface, or its inside as a part.
        **centre: the coordinate of its centre along each axis. These name the axes too.
    """

    def __init__(self, *, radius: float = 1.0, name: str | None = None, **centre: float) -> None:
        if not centre:
            raise ProblemError("A Ball needs its centre by axis, as in Ball(x=0, y=0, radius=1).")
        if TIME in centre:
            raise ProblemError(
                "A Ball lies in space. To add time, write Ball(…) * fp.Box(t=(0, 1))."
            )
        centre = {axis: _number(f"centre along {axis}", at) for axis, at in centre.items()}
        radius = _number("radius", radius)
        if not all(at - radius < at < at + radius for at in centre.values()):
            raise ProblemError(
                f"A Ball's radius must be positive, and above the rounding of its centre, "
                f"not {radius!r}."
            )
        super().__init__(tuple(centre), Round(centre, radius, checked_name(name)), {})


def _number(what: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ProblemError(
        f"A Ball's {what} must be one finite number, as in Ball(x=0, y=0, radius=1), not {value!r}."
    )
