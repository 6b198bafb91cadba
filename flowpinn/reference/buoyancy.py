"""Boussinesq flow between two walls, by Galerkin's method in Fourier and Legendre series."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from flowpinn.reference.cache import Arrays, source_of
from flowpinn.reference.etdrk4 import ETDRK4
from flowpinn.reference.frames import Framed

_STRIDE = 4
_FINE_POINTS = 2048


@dataclass(frozen=True, kw_only=True)
class RisingLayer(Framed):
    """The reference solver for the Rayleigh-Taylor problem.

    The fields (u, v, θ) on [0, 1] × [0, 2]: periodic in x, and zero on the walls.

    At first the fluid rests, with θ = 1 below y = `surface(x)` and 0 above. That surface must be
    even in x. Then θ stays a series in cos 2πmx, and the stream function ψ one in sin 2πmx, with
    (u, v) = (ψ_y, -ψ_x). In y, both are expanded in the eigenfunctions of diffusion, which makes
    that diagonal for ETDRK4.
    """

    viscosity: float
    diffusivity: float
    surface: Callable[[np.ndarray], np.ndarray]
    end: float
    modes: int = 48
    polynomials: int = 160
    step: float = 1 / 128

    def _inputs(self) -> Iterable[ArrayLike]:
        sizes = [
            self.viscosity,
            self.diffusivity,
            self.end,
            self.modes,
            self.polynomials,
            self.step,
        ]
        return [source_of("buoyancy", "etdrk4"), sizes, self.surface(np.linspace(0, 0.5, 16))]

    def _solve(self) -> Arrays:
        modes, size = (round(n * self.refinement) for n in (self.modes, self.polynomials))
        k = 2 * np.pi * np.arange(modes)[:, None]
        y, weights = legendre.leggauss(3 * size // 2)  # enough for products of three series
        values = legendre.legvander(y, size - 1)

        def products(series: np.ndarray, order: int) -> np.ndarray:
            slopes = values @ _derivative(series, order)
            return slopes.T @ (weights[:, None] * slopes)

        # θ gives up two series, so that both fields have as many.
        clamped, cold = _vanishing(size, 2), _vanishing(size, 1)[:, :-2]
        m0, m1, m2 = (products(clamped, order) for order in range(3))
        pairs = [scipy.linalg.eigh(m2 + 2 * q * m1 + q * q * m0, m1 + q * m0) for q in k[:, 0] ** 2]
        streams = np.stack([clamped @ vectors for _, vectors in pairs])
        cooling, vectors = scipy.linalg.eigh(products(cold, 1), products(cold, 0))
        heats = cold @ vectors
        rates = [
            self.viscosity * np.stack([r for r, _ in pairs]),
            self.diffusivity * (cooling + k**2),
        ]

        x = (np.arange(3 * modes // 2) + 0.5) / (3 * modes // 2) / 2
        cos, sin = np.cos(k * x).T, np.sin(k * x).T
        shares = np.where(k > 0, 2, 1) / len(x)
        first, second = (values @ _derivative(np.eye(size), order) for order in (1, 2))

        def series(state: np.ndarray) -> np.ndarray:
            return np.stack([(streams @ state[0][..., None])[..., 0], state[1] @ heats.T])

        def nonlinear(state: np.ndarray) -> np.ndarray:
            """The momentum equation is tested with curls, in which form it has no pressure."""
            psi, theta = series(state)
            u, v = sin @ (psi @ first.T), -cos @ (k * psi @ values.T)
            spin = sin @ (k**2 * psi @ values.T - psi @ second.T)
            along = shares * (sin.T @ (v * spin * weights))
            up = shares * (cos.T @ ((cos @ (theta @ values.T) - u * spin) * weights))
            carried = u * (sin @ (k * theta @ values.T)) - v * (cos @ (theta @ first.T))
            push = ((along @ first - k * up @ values)[:, None] @ streams)[:, 0]
            return np.stack([push, shares * (cos.T @ (carried * weights)) @ values @ heats])

        fine = (np.arange(_FINE_POINTS) + 0.5) / _FINE_POINTS / 2
        columns = legendre.legval(self.surface(fine) - 1, legendre.legint(heats, lbnd=-1))
        theta = np.where(k > 0, 2, 1) / _FINE_POINTS * (np.cos(k * fine) @ columns.T)
        times = np.linspace(
            0, self.end, round(self.end / self.step / _STRIDE * self.refinement) + 1
        )
        step = ETDRK4(-np.stack(rates), nonlinear, times[1] / _STRIDE)
        state, frames = np.stack([0 * theta, theta]), np.empty((len(times), 2, modes, size))
        for frame in frames:
            frame[:] = series(state)
            for _ in range(_STRIDE):
                state = step(state)
        if not np.isfinite(frames).all():
            raise ArithmeticError("The spectral solution blew up. Refine it.")
        return {"times": times, "frames": frames}

    def _reader(self, places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        modes, size = self._result["frames"].shape[2:]
        k = 2 * np.pi * np.arange(modes)
        angles, values = places[:, :1] * k, legendre.legvander(places[:, 1] - 1, size - 1)
        cos, sin = np.cos(angles), np.sin(angles)

        def read(frame: np.ndarray, rows: np.ndarray) -> np.ndarray:
            psi, theta = frame.swapaxes(1, 2)
            terms = [(sin, _derivative(psi, 1)), (cos, -k * psi), (cos, theta)]
            return np.stack([(waves[rows] * (values[rows] @ c)).sum(axis=1) for waves, c in terms])

        return read


def _derivative(series: np.ndarray, order: int) -> np.ndarray:
    """Of Legendre series in columns, at the same length."""
    return np.pad(legendre.legder(series, order), ((0, order), (0, 0)))


def _vanishing(size: int, order: int) -> np.ndarray:
    """Columns of series that vanish to this order at ±1: repeated integrals of P_n, n ≥ order."""
    return legendre.legint(np.eye(size - order)[:, order:], order, lbnd=-1)
