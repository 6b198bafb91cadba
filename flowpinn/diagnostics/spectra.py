"""How each step, and the flow so far, stretches the latent space."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from flowpinn.diagnostics.drawing import name_line, prepared
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, to_array
from flowpinn.problem import Problem


@dataclass(frozen=True)
class SingularValues:
    """The singular values of a flow's Jacobians, which show how it stretches its state.

    Each array is `(steps, N, width)`, with the largest value first. They are found in float64. One
    that is lost in rounding is 0, and its condition number is infinite.

    Attributes:
        per_step: those of ∂z_{k+1}/∂z_k, the Jacobian of one step.
        end_to_end: those of ∂z_{k+1}/∂z_0, the Jacobian of the flow so far.
    """

    per_step: np.ndarray
    end_to_end: np.ndarray

    @property
    def per_step_condition(self) -> np.ndarray:
        """The condition number σ_max / σ_min of each step's Jacobian, `(steps, N)`."""
        return _condition(self.per_step)

    @property
    def end_to_end_condition(self) -> np.ndarray:
        """The condition number σ_max / σ_min of the Jacobian of the flow so far, `(steps, N)`."""
        return _condition(self.end_to_end)

    def plot(self, ax: Axes | None = None, label: str = "", end_to_end: bool = False) -> Axes:
        """Draw each singular value's median over the points by step, with the extremes in bold.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        `end_to_end` chooses the values of the flow so far, in place of each step's.
        """
        kind = "the flow so far" if end_to_end else "each step"
        ax = prepared(ax, "step", f"singular values of {kind}", log=True)
        medians = np.median(self.end_to_end if end_to_end else self.per_step, axis=1)
        medians[medians == 0] = np.nan
        steps = 1 + np.arange(len(medians))
        (line,) = ax.plot(steps, medians[:, 0], marker=".")
        ax.plot(steps, medians[:, -1], marker=".", color=line.get_color())
        ax.plot(steps, medians, color=line.get_color(), alpha=0.25, linewidth=0.7)
        name_line(ax, line, label)
        return ax


@torch.no_grad()
def singular_values(
    problem: Problem,
    model: nn.Module,
    points: Points = 256,
    *,
    max_gigabytes: float = MAX_GIGABYTES,
) -> SingularValues:
    """Compute the singular values of the Jacobian of each step, and of the flow up to that step.

    Args:
        problem: the model's problem.
        model: an `fp.Model` with a flow, such as `fp.ResPINN(problem)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    if subject.network.like.is_mps:  # which has no float64
        subject.model.cpu()
    flow = subject.model.requires_grad_(False).double().flow
    maps = flow.step_maps(subject.pilot())
    shape = (len(maps), subject.count, flow.width)
    subject.require(2 * np.prod(shape, dtype=float) + 16 * flow.width**2, "The singular values")
    result, done = SingularValues(np.empty(shape), np.empty(shape)), 0
    for chunk in subject.chunks(flow.width**2):
        rows, state = slice(done, done := done + len(chunk)), subject.model.encode(chunk)
        product = torch.eye(flow.width).to(state)
        for at, step in enumerate(maps):
            jacobians = subject.jacobians(step, state)
            product, state = jacobians @ product, step(state)
            result.per_step[at, rows] = _resolved(jacobians)
            result.end_to_end[at, rows] = _resolved(product)
    return result


def _resolved(matrices: Tensor) -> np.ndarray:
    values = torch.linalg.svdvals(matrices)
    rounding = values.shape[-1] * torch.finfo(values.dtype).eps * values[..., :1]
    return to_array(values * (values > rounding))


def _condition(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return values[..., 0] / values[..., -1]
