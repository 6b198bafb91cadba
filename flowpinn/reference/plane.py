"""Fourier collocation on a periodic rectangle whose grid is too fine to keep every step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from flowpinn.reference.cache import Arrays, source_of
from flowpinn.reference.etdrk4 import ETDRK4
from flowpinn.reference.frames import Framed

_SPLINES: dict[str, Any] = {"order": 5, "mode": "grid-wrap"}
_SAMPLED_POINTS = 16


@dataclass(frozen=True, kw_only=True)
class OnPeriodicPlane(Framed):
    """The reference solver for reaction and transport on a periodic plane.

    u_t = D Δu + R(u) for real fields, by ETDRK4. Frames are splines in single precision.

    Args:
        space: the period of each axis, as (low, high).
        initial, reaction: from coordinates, and from the fields, to a value for each field.
        diffusivities: D for each field.
        drift: if given, the first two fields carry all the others and themselves. The grid moves
            at this velocity, so that steps and frames can be far apart.
        points: grid points along each axis.
        spans: the end of each span of time, with its number of frames.
        stride: the steps from one frame to the next.
    """

    space: Sequence[tuple[float, float]]
    initial: Callable[..., Sequence[Any]]
    diffusivities: Sequence[float]
    reaction: Callable[..., Sequence[Any]] = lambda *fields: [0 * each for each in fields]
    drift: tuple[float, float] | None = None
    points: int
    spans: Sequence[tuple[float, int]]
    stride: int

    def __call__(self, *coordinates: ArrayLike) -> np.ndarray:
        t, *x = map(np.asarray, coordinates)
        return super().__call__(
            t, *(a - c * t for a, c in zip(x, self.drift or (0, 0), strict=True))
        )

    def _start(self, points: int) -> np.ndarray:
        lines = (np.linspace(*ends, points, endpoint=False) for ends in self.space)
        return np.stack(self.initial(*np.meshgrid(*lines, indexing="ij")))

    def _inputs(self) -> Iterable[ArrayLike]:
        start = self._start(_SAMPLED_POINTS)
        sizes = (self.space, self.diffusivities, self.drift, self.points, self.spans, self.stride)
        return [source_of("plane", "etdrk4"), repr(sizes), start, self.reaction(*start)]

    def _solve(self) -> Arrays:
        points = scipy.fft.next_fast_len(round(self.points * self.refinement / 2), real=True) * 2
        modes = (
            scipy.fft.fftfreq(points, 1 / points)[:, None],
            scipy.fft.rfftfreq(points, 1 / points),
        )
        k = [2 * np.pi / (b - a) * m for m, (a, b) in zip(modes, self.space, strict=True)]
        kept = (2 * abs(modes[0]) < points) & (2 * modes[1] < points)  # the highest has no sign
        linear = -np.reshape(self.diffusivities, (-1, 1, 1)) * (k[0] ** 2 + k[1] ** 2)

        def upwinding(v: np.ndarray) -> Any:
            """Damping of order six, or what fronts send to the shortest waves piles up."""
            flows = zip(scipy.fft.irfft2(v), self.drift or (), k, strict=False)
            return sum(3 * abs(u - c).max() * a**6 / abs(a).max() ** 5 for u, c, a in flows)

        def nonlinear(v: np.ndarray) -> np.ndarray:
            u = scipy.fft.irfft2(v)
            change = np.stack(self.reaction(*u))
            for speed, drift, wavenumber in zip(u, self.drift or (), k, strict=False):
                change -= (speed - drift) * scipy.fft.irfft2(1j * wavenumber * v)
            return kept * scipy.fft.rfft2(change)

        state, times = kept * scipy.fft.rfft2(self._start(points)), [0.0]
        counts = [max(round(count * self.refinement), 3) for _, count in self.spans]
        frames = np.empty((1 + sum(counts), len(state), points, points), np.float32)
        frames[0] = _splines(state)
        for (end, _), count in zip(self.spans, counts, strict=True):
            step = ETDRK4(
                linear - upwinding(state), nonlinear, (end - times[-1]) / count / self.stride
            )
            for time in np.linspace(times[-1], end, count + 1)[1:]:
                for _ in range(self.stride):
                    state = step(state)
                frames[len(times)] = _splines(state)
                times.append(time)
        if not np.isfinite(state).all():
            raise ArithmeticError("The spectral solution blew up. Refine it.")
        return {"times": np.array(times), "frames": frames}

    def _reader(self, places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        low, high = np.transpose(self.space)
        cells = ((places - low) / (high - low) % 1 * self._result["frames"].shape[-1]).T
        return lambda frame, rows: np.stack(
            [
                scipy.ndimage.map_coordinates(f, cells[:, rows], float, prefilter=False, **_SPLINES)
                for f in frame
            ]
        )


def _splines(state: np.ndarray) -> list[np.ndarray]:
    return [scipy.ndimage.spline_filter(field, **_SPLINES) for field in scipy.fft.irfft2(state)]
