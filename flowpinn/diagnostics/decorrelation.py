"""Gradient shattering: how the Jacobians at nearby inputs part ways with depth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import positive_number
from flowpinn.diagnostics.drawing import name_line, prepared
from flowpinn.diagnostics.mean_field import Moments, predicted_products
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, cosines, to_array
from flowpinn.geometry import Stream, random_stream
from flowpinn.models import ODEFlow
from flowpinn.plot.canvas import new_axes
from flowpinn.problem import Problem

_PREDICTED_PAIRS = 16


@dataclass(frozen=True)
class Decorrelation:
    """How fast the Jacobians of nearby inputs lose their likeness with depth.

    They are J_k = ∂z_k/∂ξ, of the state after k steps by the coordinates ξ that span [-1, 1]. Each
    array is `(steps + 1,)`.

    Attributes:
        cosine: the mean cosine between the Jacobians at the two points of a pair.
        squared_norm: the mean of ‖J_k‖² / width.
        predicted_cosine: that cosine by mean-field theory, from the state z_0 on.
        predicted_squared_norm: that norm by the same theory.
    """

    cosine: np.ndarray
    squared_norm: np.ndarray
    predicted_cosine: np.ndarray
    predicted_squared_norm: np.ndarray

    def plot(self, axes: Any = None, label: str = "") -> Any:
        """Draw the cosine and the norm against depth, with the predictions dashed.

        It draws on the two `axes` or on new ones, and returns them. `label` goes into the legend.
        """
        axes = new_axes(1, 2, scale=1.2) if axes is None else axes
        panels = [
            ("cosine of nearby Jacobians", self.cosine, self.predicted_cosine, False),
            ("‖J‖² per unit", self.squared_norm, self.predicted_squared_norm, True),
        ]
        for ax, (name, measured, predicted, log) in zip(axes, panels, strict=True):
            (line,) = prepared(ax, "depth (mean field dashed)", name, log).plot(measured)
            ax.plot(predicted, "--", color=line.get_color(), linewidth=1)
            name_line(ax, line, label)
        return axes


@torch.no_grad()
def decorrelation(
    problem: Problem,
    model: nn.Module,
    points: Points = 256,
    *,
    distance: float = 0.1,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Decorrelation:
    """Measure gradient shattering: how the Jacobians at nearby inputs part ways with depth.

    The hidden states' Jacobians are used, since the cosine of a scalar output's is mostly noise.
    The theory assumes independent weights, so for a trained model it is only a baseline.

    Args:
        problem: the model's problem.
        model: an `fp.Model` with a flow, such as `fp.ResPINN(problem)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        distance: how far each point is from its partner, in a random direction and in the
            coordinates that span [-1, 1].
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    distance, model = positive_number("distance", distance), subject.model.requires_grad_(False)
    subject.require(0, "The points")
    width, dimension, pilot = model.flow.width, len(problem.axes), subject.pilot()
    maps, rng = [model.encode, *model.flow.step_maps(pilot)], random_stream(Stream.PROBE)
    cosine, squared_norm = torch.zeros(2, len(maps), dtype=torch.float64)
    firsts: list[Tensor] = []
    for chunk in subject.chunks(16 * dimension * width):
        directions = torch.from_numpy(rng.normal(size=chunk.shape)).to(chunk)
        pair = torch.stack(
            [chunk, chunk + distance * model.units * nn.functional.normalize(directions)]
        )
        # One copy of each point for each column of its Jacobian.
        shape = (2, len(chunk), dimension, -1)
        state = pair[:, :, None].expand(shape).reshape(-1, dimension)
        tangent = model.units.diag().expand(shape).reshape(-1, dimension)
        for depth, step in enumerate(maps):
            state, tangent = subject.push(step, state, tangent)
            jacobians = tangent.reshape(2, len(chunk), -1).cpu().double()
            cosine[depth] += cosines(*jacobians).sum() / subject.count
            squared_norm[depth] += jacobians.square().sum() / (2 * subject.count * width)
            if depth == 0:
                vectors = torch.stack([state, tangent], dim=1).reshape(*shape[:3], 2, width)
                firsts += vectors.movedim(0, 2).flatten(2, 3)[: _PREDICTED_PAIRS - len(firsts)]
    depths = model.flow.depths(pilot) if isinstance(model.flow, ODEFlow) else []
    start = Moments.of(torch.cat(firsts).cpu().double())
    products = predicted_products(model.flow.cpu().double(), start, depths)
    # By depth and pair: the inner products of the two Jacobians, summed over their columns.
    inner = products.unflatten(1, (len(firsts), dimension)).sum(dim=2)[..., 1::2, 1::2]
    norms = inner.diagonal(dim1=2, dim2=3)
    predicted_cosine = (inner[..., 0, 1] / norms.sqrt().prod(dim=2)).mean(dim=1)
    predicted_norm = squared_norm[0] * norms.sum(dim=(1, 2)) / norms[0].sum()
    return Decorrelation(*map(to_array, (cosine, squared_norm, predicted_cosine, predicted_norm)))
