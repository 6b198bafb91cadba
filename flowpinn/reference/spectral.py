"""Fourier collocation with ETDRK4, for semilinear equations on periodic boxes."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from flowpinn.arguments import whole_number
from flowpinn.reference.cache import cached
from flowpinn.reference.etdrk4 import ETDRK4
from flowpinn.reference.frames import stencils

_FINE_POINTS = 2**20  # in all, for the Fourier coefficients of the initial data
_STEPS_PER_HALVING = 16
_STENCIL = 8
_CHUNK = 1024
_MAX_GIGABYTES = 2


@dataclass(frozen=True)
class SpectralSolution:
    """A reference solution of u_t = L u + M N(u) on a periodic box of one or two axes.

    L and M are linear operators with constant coefficients, and N acts point by point. It is found
    by Fourier collocation with ETDRK4 at the first call, and cached on disk. Between steps it is
    interpolated in time. Each of its functions returns a list, with an entry for each field.

    Args:
        time: the span of time, as (start, end).
        space: the period of each axis, as a list of (low, high).
        initial: from coordinates `*x` to each field's values, real or complex.
        linear: from wavenumbers `*k` to each field's symbol of L, such as `[-k**2]` for u_xx.
        nonlinear: from the fields' values to each N(u).
        multiplier: from wavenumbers to each field's symbol of M, such as `[1j * k]` for ∂_x. By
            default M is the identity.
        points: the number of grid points along each axis.
        steps: the number of time steps, 16 or more.
        halvings: how often the step is halved towards the start, for rough initial data.
        complex_valued: whether the fields are complex.
    """

    _: KW_ONLY
    time: tuple[float, float]
    space: Sequence[tuple[float, float]]
    initial: Callable[..., Sequence[Any]]
    linear: Callable[..., Sequence[Any]]
    nonlinear: Callable[..., Sequence[Any]]
    multiplier: Callable[..., Sequence[Any]] | None = None
    points: int
    steps: int
    halvings: int = 0
    complex_valued: bool = False

    def __post_init__(self) -> None:
        whole_number("points", self.points, least=4)
        whole_number("steps", self.steps, least=_STEPS_PER_HALVING)
        whole_number("halvings", self.halvings, least=0, most=40)
        if len(self.space) not in (1, 2):
            raise ValueError(f"space must have one or two axes, not {len(self.space)}.")
        frames = self.steps + self.halvings * _STEPS_PER_HALVING
        if (gigabytes := 16e-9 * frames * self.points ** len(self.space)) > _MAX_GIGABYTES:
            raise ValueError(
                f"Each field would take {gigabytes:.3g} GB, over the limit of {_MAX_GIGABYTES}. "
                "Use fewer points or steps."
            )

    def refined(self, factor: float) -> "SpectralSolution":
        """The same solver with `factor` times the points and steps, to check its error by."""
        return replace(self, points=round(self.points * factor), steps=round(self.steps * factor))

    def __call__(self, t: ArrayLike, *x: ArrayLike) -> np.ndarray:
        """The fields at times and places that broadcast to some shape, as `(fields, *shape)`."""
        if len(x) != len(self.space):
            raise ValueError(f"Give a time and {len(self.space)} coordinate(s), not {len(x)}.")
        arrays = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in (t, *x)))
        times, *places = (array.ravel() for array in arrays)
        firsts, weights = stencils(self._times, times, _STENCIL)
        values = np.empty((self._frames.shape[1], len(times)), dtype=complex)
        for first in np.unique(firsts):
            (rows,) = np.nonzero(firsts == first)
            for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
                values[:, chunk] = self._interpolate(
                    first, weights[:, chunk], [p[chunk] for p in places]
                )
        # At the very start, a truncated series would round off any corner of the data.
        start = times == self.time[0]
        wrapped = [
            a + (p[start] - a) % (b - a) for p, (a, b) in zip(places, self.space, strict=True)
        ]
        values[:, start] = _stacked(self.initial(*wrapped), wrapped[0].shape)
        return self._as_fields(values).reshape(len(values), *arrays[0].shape)

    def _interpolate(self, first: int, weights: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
        """Sum the Fourier series of a few frames at each place, then interpolate them in time."""
        frames = self._frames[first : first + _STENCIL]
        waves = [
            _waves((p - a) / (b - a), self.points)
            for p, (a, b) in zip(places, self.space, strict=True)
        ]
        sums = np.tensordot(frames, waves[-1], axes=(-1, 0))
        if len(waves) == 2:
            sums = np.einsum("tfkn,kn->tfn", sums, waves[0])
        return np.einsum("tfn,tn->fn", sums, weights)

    @cached_property
    def _step_sizes(self) -> np.ndarray:
        """The first 16 steps are replaced by 32 of half the size, `halvings` times over."""
        sizes = np.full(self.steps, (self.time[1] - self.time[0]) / self.steps)
        for _ in range(self.halvings):
            halves = np.repeat(sizes[:_STEPS_PER_HALVING] / 2, 2)
            sizes = np.concatenate([halves, sizes[_STEPS_PER_HALVING:]])
        return sizes

    @cached_property
    def _times(self) -> np.ndarray:
        return self.time[0] + np.concatenate([[0], np.cumsum(self._step_sizes)])

    @cached_property
    def _frames(self) -> np.ndarray:
        """The Fourier coefficients after each step, `(times, fields, points, …)`."""
        modes = np.fft.fftfreq(self.points, 1 / self.points).round().astype(int)
        k = np.meshgrid(*(2 * np.pi / (b - a) * modes for a, b in self.space), indexing="ij")
        axes = tuple(range(1, len(k) + 1))
        # An even grid's highest mode has no sign, so it cannot be evaluated between grid points.
        kept = np.all(np.meshgrid(*[2 * abs(modes) < self.points] * len(k)), axis=0)
        start, linear = (
            kept * self._initial_coefficients(modes),
            _stacked(self.linear(*k), kept.shape),
        )
        multiplier = kept * (_stacked(self.multiplier(*k), kept.shape) if self.multiplier else 1)

        def nonlinear(v: np.ndarray) -> np.ndarray:
            terms = self.nonlinear(*self._as_fields(scipy.fft.ifftn(v, axes=axes, norm="forward")))
            return multiplier * scipy.fft.fftn(
                _stacked(terms, kept.shape), axes=axes, norm="forward"
            )

        if not self.complex_valued:
            _require_real(
                self.nonlinear(*scipy.fft.ifftn(start, axes=axes, norm="forward").real),
                linear * kept,
                multiplier,
            )
        steppers = {h: ETDRK4(linear, nonlinear, h) for h in np.unique(self._step_sizes)}
        steps = [steppers[size] for size in self._step_sizes]
        key = [start, linear, nonlinear(start), self._step_sizes]
        return cached(
            "etdrk4",
            key,
            lambda: {"result": _march(steps, start)},
            lambda stored: _follows(steps, stored["result"]),
        )["result"]

    def _initial_coefficients(self, modes: np.ndarray) -> np.ndarray:
        """From a far finer grid: on the solver's own, a corner would cut the order to two."""
        count = max(self.points, round(_FINE_POINTS ** (1 / len(self.space))))
        nodes = (np.linspace(*ends, count, endpoint=False) for ends in self.space)
        grid = np.meshgrid(*nodes, indexing="ij")
        values = _stacked(self.initial(*grid), grid[0].shape)
        if np.iscomplexobj(values) and not self.complex_valued:
            raise ValueError("The initial data are complex. Pass complex_valued=True.")
        fine = scipy.fft.fftn(values, axes=range(1, values.ndim), norm="forward")
        return np.stack([field[np.ix_(*[modes] * len(grid))] for field in fine])

    def _as_fields(self, values: np.ndarray) -> np.ndarray:
        return values if self.complex_valued else values.real


def _march(steps: Sequence[ETDRK4], start: np.ndarray) -> np.ndarray:
    frames = np.empty((len(steps) + 1, *start.shape), dtype=complex)
    frames[0] = start
    with np.errstate(over="ignore", invalid="ignore"):
        for at, step in enumerate(steps):
            frames[at + 1] = step(frames[at])
    if not np.isfinite(frames[-1]).all():
        raise ArithmeticError("The spectral solution blew up. Use more steps or points.")
    return frames


def _follows(steps: Sequence[ETDRK4], frames: np.ndarray) -> bool:
    """Whether every eighth step, the last included, gives the next of these frames."""
    return all(
        abs(steps[at](frames[at]) - frames[at + 1]).max() <= 1e-13 * abs(frames[at + 1]).max()
        for at in range(len(steps) - 1, -1, -8)
    )


def _require_real(terms: Sequence[Any], *symbols: np.ndarray) -> None:
    """An operator keeps fields real if its symbol at -k is the conjugate of that at k."""
    axes = tuple(range(-1, -symbols[0].ndim, -1))
    mirrored = (np.roll(np.flip(symbol, axes), 1, axes).conj() for symbol in symbols)
    if any(map(np.iscomplexobj, terms)) or not all(map(np.allclose, symbols, mirrored)):
        raise ValueError("This equation makes real fields complex. Pass complex_valued=True.")


def _stacked(fields: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(fields, list | tuple):
        raise TypeError("Each function of a SpectralSolution returns a list, one entry per field.")
    return np.stack([np.broadcast_to(field, shape) for field in fields])


def _waves(fractions: np.ndarray, points: int) -> np.ndarray:
    """exp(2πi m s) for the modes m in FFT order, `(points, N)`; products are cheaper than exp."""
    turns = np.broadcast_to(np.exp(2j * np.pi * fractions), (points // 2, len(fractions)))
    positive = np.cumprod(turns, axis=0)
    return np.concatenate(
        [np.ones_like(turns[:1]), positive[: (points - 1) // 2], positive[::-1].conj()]
    )
