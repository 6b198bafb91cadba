"""Spectral discretisations of x, for the method of lines. Walls hold a field at zero."""

import numpy as np
from scipy import fft
from scipy.interpolate import BarycentricInterpolator


class Fourier:
    """Evenly spaced points on a period, with derivatives by FFT."""

    def __init__(self, equation, count):
        low, high = equation.box[1]
        self.nodes = np.linspace(low, high, count, endpoint=False)
        self._waves = 2j * np.pi * fft.rfftfreq(count, (high - low) / count)
        self._matrices = {}

    def derivative(self, values, order):
        if not order:
            return values
        return fft.irfft(self._waves**order * fft.rfft(values), len(self.nodes))

    def matrix(self, order):
        if order not in self._matrices:
            self._matrices[order] = self.derivative(np.eye(len(self.nodes)), order).T
        return self._matrices[order]

    def interpolation(self, places):
        phases = np.exp(np.outer(places - self.nodes[0], self._waves))
        return fft.irfft(phases.conj(), len(self.nodes))


class Chebyshev:
    """Chebyshev's points, less the two ends, whose values follow from the walls or the seam.

    With a `width`, the map x = width sinh(a s) crowds the points into a layer in the middle.
    """

    def __init__(self, equation, count, width=None):
        (low, high), self._width = equation.box[1], width
        self._middle, self._radius = (low + high) / 2, (high - low) / 2
        s = -np.cos(np.linspace(0, np.pi, count + 2))
        weights = (-1.0) ** np.arange(len(s)) * np.r_[0.5, np.ones(count), 0.5]
        first = weights / weights[:, None] / (s[:, None] - s + np.eye(len(s)))
        first -= np.diag(first.sum(axis=1))
        x = width * np.sinh(np.arcsinh(self._radius / width) * s) if width else self._radius * s
        first /= (first @ x)[:, None]
        ends = np.eye(len(s))[[0, -1]]
        rules = ends if equation.walls else np.stack([ends[0] - ends[1], first[0] - first[-1]])
        whole = np.eye(len(s))[:, 1:-1]
        whole[[0, -1]] = -np.linalg.solve(rules[:, [0, -1]], rules[:, 1:-1])
        self.nodes = self._middle + x[1:-1]
        self._matrices = [each[1:-1] for each in (whole, first @ whole, first @ first @ whole)]
        self._interpolator = BarycentricInterpolator(s, whole, wi=weights)

    def derivative(self, values, order):
        return self._matrices[order] @ values if order else values

    def matrix(self, order):
        return self._matrices[order]

    def interpolation(self, places):
        x, width = places - self._middle, self._width
        s = np.arcsinh(x / width) / np.arcsinh(self._radius / width) if width else x / self._radius
        return self._interpolator(s)
