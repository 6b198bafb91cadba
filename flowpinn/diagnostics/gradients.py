"""The model's input-output Jacobian beside the exact solution's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LogNorm
from torch import nn

from flowpinn.arguments import one_of
from flowpinn.derivatives import DerivativeSet, unit_index
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, to_array
from flowpinn.geometry import Sample
from flowpinn.plot.canvas import new_axes
from flowpinn.problem import Problem

_STEP = 1e-5  # of each half width
_BINS = 40


@dataclass(frozen=True)
class InputGradients:
    """A model's slopes by its inputs, beside those of the reference.

    Attributes:
        axes: the names of the coordinates, in the order of the columns.
        predicted: by field, the model's gradient at each point, `(N, axes)`.
        exact: the same for each field that has a reference, by central differences.
    """

    axes: tuple[str, ...]
    predicted: dict[str, np.ndarray]
    exact: dict[str, np.ndarray]

    def plot(self, axes: Any = None, label: str = "model", name: str | None = None) -> Any:
        """Draw histograms of one field's slopes along the first two axes, predicted and exact.

        It draws on the two `axes` or on new ones, and returns them. `label` is the title of the
        first, and `name` is the field, by default the first that has a reference.
        """
        name = one_of("name", name or next(iter(self.exact)), self.exact)
        axes = new_axes(1, 2, scale=1.2) if axes is None else axes
        slopes = [self.predicted[name][:, :2], self.exact[name][:, :2]]
        bins = [np.histogram_bin_edges(column, _BINS) for column in np.concatenate(slopes).T]
        labels = [f"{name}_{axis}" for axis in self.axes[:2]]
        for ax, values, title in zip(axes, slopes, (label, "exact"), strict=True):
            if len(bins) == 1:
                ax.hist(values[:, 0], bins[0])
            else:
                image = ax.hist2d(*values.T, bins, norm=LogNorm(1, len(values)))[-1]
                ax.figure.colorbar(image, ax=ax, label="points")
            ax.set(**dict(zip(("xlabel", "ylabel"), [*labels, "points"], strict=False)))
            ax.set_title(title, parse_math=False, fontsize="medium")
        return axes


@torch.no_grad()
def input_gradients(
    problem: Problem,
    model: nn.Module,
    points: Points = 2500,
    *,
    max_gigabytes: float = MAX_GIGABYTES,
) -> InputGradients:
    """Compute a model's gradients by the coordinates, and those of the reference.

    Args:
        problem: the model's problem, which must have a reference.
        model: any pointwise module from `(N, axes)` to `(N, fields)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    dimension = len(problem.axes)
    subject.require(4 * subject.count * dimension * len(problem.fields), "The gradients")
    firsts = [unit_index(dimension, axis) for axis in range(dimension)]
    derivative_set, steps = DerivativeSet(dimension, firsts), _STEP * problem.domain.half_widths
    predicted, exact = [], []
    for chunk in subject.chunks(256 * len(derivative_set)):
        stack = subject.network.state(Sample.inside(chunk), derivative_set).stack.detach()
        predicted.append(stack[[derivative_set.stream[index] for index in firsts]].permute(2, 1, 0))
        slopes = []
        for shift, step in zip(steps.diag(), steps, strict=True):
            # On an edge the stencil moves inwards, since the reference may not exist outside.
            reach = problem.domain.half_widths - 1.001 * shift
            centre = (
                chunk.cpu()
                .to(shift)
                .clamp(problem.domain.centre - reach, problem.domain.centre + reach)
            )
            columns, ahead = subject.reference(centre + shift)
            slopes.append((ahead - subject.reference(centre - shift)[1]) / (2 * step))
        exact.append(torch.stack(slopes).permute(2, 1, 0))
    known = [problem.fields[column] for column in columns]
    return InputGradients(
        problem.axes,
        dict(zip(problem.fields, to_array(torch.cat(predicted, dim=1)), strict=True)),
        dict(zip(known, to_array(torch.cat(exact, dim=1)), strict=True)),
    )
