"""From coordinates to the features that the encoder reads."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import Stream, random_stream
from flowpinn.models.layers import JetModule
from flowpinn.problem import Problem


class Embedding(JetModule):
    """A fixed map from `(N, axes)` to `(N, features)`. `settings` rebuilds it from a problem."""

    settings: dict[str, Any]

    @abstractmethod
    def deviations(self, frequencies: Tensor) -> Tensor:
        """For each feature, the deviation of first-layer weights that gives these frequencies."""


class RawEmbedding(Embedding):
    """The plain embedding, which maps each coordinate linearly to ξ in [-1, 1].

    Args:
        problem: the problem whose bounding box is mapped to [-1, 1] along each axis.
    """

    centre: Tensor
    half_widths: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.settings = {}
        self.register_buffer("centre", problem.domain.centre)
        self.register_buffer("half_widths", problem.domain.half_widths)

    def carry(self, jet: Jet) -> Jet:
        return jet.shift(-self.centre).scale(1 / self.half_widths)

    def deviations(self, frequencies: Tensor) -> Tensor:
        return _deviation(frequencies * self.half_widths.to(frequencies))


class PeriodicEmbedding(Embedding):
    """An embedding that makes any network exactly periodic, with an axis's length as its period.

    With each coordinate mapped to ξ in [-1, 1], its features are cos kπξ and sin kπξ for k = 1 …
    `modes` on each periodic axis, and ξ itself on the others.

    Args:
        problem: the problem that it is for.
        modes: the number of harmonics on each periodic axis.
        axes: the names of the periodic axes. By default they are the problem's `periodic_axes`.
    """

    harmonics: Tensor

    def __init__(self, problem: Problem, modes: int = 1, axes: Sequence[str] | None = None) -> None:
        super().__init__()
        modes = whole_number("modes", modes)
        axes = [axes] if isinstance(axes, str) else problem.periodic_axes if axes is None else axes
        self.settings = {"modes": modes, "axes": [one_of("axis", a, problem.axes) for a in axes]}
        self.raw = RawEmbedding(problem)
        self._open = [at for at, axis in enumerate(problem.axes) if axis not in axes]
        self._wrapped = [problem.axes.index(axis) for axis in axes for _ in range(modes)]
        self.register_buffer("harmonics", torch.arange(1, modes + 1).repeat(len(axes)).double())

    def carry(self, jet: Jet) -> Jet:
        scaled = self.raw.carry(jet)
        angles = scaled.features(self._wrapped).scale(math.pi * self.harmonics)
        return Jet.join([scaled.features(self._open), angles.circle()])

    def deviations(self, frequencies: Tensor) -> Tensor:
        turns = frequencies * self.raw.half_widths.to(frequencies)
        # Mode k multiplies a slope by k, and the modes of an axis share its variance.
        shares = self.harmonics.to(frequencies) * math.sqrt(self.settings["modes"])
        waves = _deviation(turns[self._wrapped] / math.pi) / shares
        return torch.cat([_deviation(turns[self._open]), waves, waves])


class FourierEmbedding(Embedding):
    """Random Fourier features (cos Be, sin Be) of the `PeriodicEmbedding` e, with B fixed.

    Args:
        problem: the problem that it is for.
        features: the number of rows of B. The embedding has twice as many outputs.
        scale: the standard deviation of B's normal entries. By default it is what the problem's
            expected frequencies suggest for each axis.
        axes: the names of the periodic axes. By default they are the problem's `periodic_axes`.
        seed: decides B.
    """

    matrix: Tensor

    def __init__(
        self,
        problem: Problem,
        features: int = 8,
        scale: float | None = None,
        axes: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        features = whole_number("features", features)
        self.periodic = PeriodicEmbedding(problem, axes=axes)
        scale = None if scale is None else positive_number("scale", scale)
        self.settings = {
            "features": features,
            "scale": scale,
            "axes": self.periodic.settings["axes"],
        }
        deviations = self.periodic.deviations(problem.scales.frequencies)
        if scale is not None:
            deviations = torch.full_like(deviations, scale)
        draws = random_stream(Stream.EMBEDDING, seed).normal(size=(features, len(deviations)))
        self.register_buffer("matrix", torch.from_numpy(draws) * deviations)

    def carry(self, jet: Jet) -> Jet:
        angles = self.periodic.carry(jet).linear(self.matrix)
        return angles.circle()

    def deviations(self, frequencies: Tensor) -> Tensor:
        features = len(self.matrix)
        return frequencies.new_full((2 * features,), features**-0.5)


def _deviation(frequencies: Tensor) -> Tensor:
    """At 0.6 ω, a tenth of the units start faster than the expected frequency ω."""
    return (0.6 * frequencies).clamp(min=1)
