"""Do the steps refine the solution? Their size, their direction, and the error after each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from flowpinn.arguments import one_of
from flowpinn.derivatives import DerivativeSet, Jet
from flowpinn.diagnostics.drawing import name_line, prepared, spread
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, cosines, to_array
from flowpinn.geometry import Sample
from flowpinn.models.flows import follow
from flowpinn.objective import balanced_objective
from flowpinn.problem import Problem, State

LOSSES = {
    "residual": "the equations' balanced squared residual",
    "error": "the squared error, through the later steps",
    "readout": "the squared error, read out at once",
}


@dataclass(frozen=True)
class UpdateSizes:
    """How much each step of a flow changes its state.

    Attributes:
        ratios: `(steps, N)`, with ‖z_{k+1} - z_k‖ / ‖z_k‖ for each step k and each point.
    """

    ratios: np.ndarray

    def plot(self, ax: Axes | None = None, label: str = "") -> Axes:
        """Draw the median ratio by step, with a band from the 10th to the 90th percentile.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        """
        ax = prepared(ax, "step", "‖T(z)‖ / ‖z‖")
        name_line(ax, spread(ax, self.ratios), label)
        return ax


@dataclass(frozen=True)
class Alignment:
    """How closely each step of a flow follows the descent of a loss L.

    Attributes:
        cosines: `(steps, N)`, with the cosine between z_{k+1} - z_k and -∂L/∂z_k for each step k
            and each point. It is NaN where either vector is zero.
        loss: the name of L, as `alignment` takes it.
    """

    cosines: np.ndarray
    loss: str

    def plot(self, ax: Axes | None = None, label: str = "") -> Axes:
        """Draw the median cosine by step, with a band from the 10th to the 90th percentile.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        """
        ax = prepared(ax, "step", "cosine of step and descent")
        ax.set_title(f"L is {LOSSES[self.loss]}", fontsize="medium")
        name_line(ax, spread(ax, self.cosines), label)
        ax.set_ylim(-1, 1)
        return ax


@dataclass(frozen=True)
class Readout:
    """How good a solution the state at each depth already is.

    Each array is `(steps + 1, fields)`, with the relative L2 errors of the states z_0 … z_K, for
    the fields that have a reference.

    Attributes:
        head: the errors through the model's own head and output map.
        best: the errors through the affine map that fits the reference best, which says how much
            the state knows.
    """

    head: np.ndarray
    best: np.ndarray

    def plot(self, ax: Axes | None = None, label: str = "") -> Axes:
        """Draw the worst field's error against depth, and dashed, that under the best head.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        """
        ax = prepared(ax, "depth", "relative L2 error (worst field)", log=True)
        (line,) = ax.plot(self.head.max(axis=1), marker=".")
        name_line(ax, line, label, "own head")
        (line,) = ax.plot(self.best.max(axis=1), "--", marker=".", color=line.get_color())
        name_line(ax, line, label, "best head")
        return ax


@torch.no_grad()
def update_sizes(
    problem: Problem,
    model: nn.Module,
    points: Points = 1024,
    *,
    max_gigabytes: float = MAX_GIGABYTES,
) -> UpdateSizes:
    """Measure how much each step of a flow changes its state, relative to the state's size.

    Args:
        problem: the model's problem.
        model: an `fp.Model` with a flow, such as `fp.ResPINN(problem)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    steps = subject.model.flow.step_maps(subject.pilot())
    subject.require(2 * len(steps) * subject.count, "The update sizes")
    ratios = []
    for chunk in subject.chunks((len(steps) + 1) * subject.model.flow.width):
        path = torch.stack(follow(steps, subject.model.encode(chunk)))
        ratios.append(path.diff(dim=0).norm(dim=-1) / path[:-1].norm(dim=-1))
    return UpdateSizes(to_array(torch.cat(ratios, dim=1)))


@torch.no_grad()
def readout(
    problem: Problem,
    model: nn.Module,
    points: Points = 4096,
    *,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Readout:
    """Measure the error of the fields that are read out of the state after each step.

    The problem must have a reference, and the points must be over twice the flow's width.

    Args:
        problem: the model's problem.
        model: an `fp.Model` with a flow, such as `fp.ResPINN(problem)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    steps, width = subject.model.flow.step_maps(subject.pilot()), subject.model.flow.width
    subject.require(4 * (len(steps) + 1) * (width + len(problem.fields)) ** 2, "The fitted heads")
    if subject.count <= 2 * width:
        raise ValueError(f"A head fits so few points by chance. Use more than {2 * width}.")
    misses, sizes = [], []
    triangles: list[Tensor] = []
    for chunk in subject.chunks((len(steps) + 1) * width):
        path = torch.stack(follow(steps, subject.model.encode(chunk)))
        columns, exact = subject.reference(chunk)
        fields = torch.stack([subject.model.decode(chunk, state)[:, columns] for state in path])
        misses.append((fields.cpu().to(exact) - exact).square().sum(dim=1))
        sizes.append(exact.square().sum(dim=0))
        # The triangle of a QR factorisation holds all that least squares needs of the rows so far.
        table = nn.functional.pad(path.cpu().to(exact), (1, 0), value=1.0)
        table = torch.cat([table, exact.expand(len(path), -1, -1)], dim=2)
        triangles = [torch.linalg.qr(torch.cat([*triangles, table], dim=1), mode="r").R]
    states, targets = triangles[0][..., : width + 1], triangles[0][..., width + 1 :]
    best = (states @ torch.linalg.lstsq(states, targets, driver="gelsd").solution - targets).norm(
        dim=1
    )
    size = torch.stack(sizes).sum(dim=0).sqrt()
    size = size.where(
        size > 0, subject.count**0.5
    )  # as in `Solution.errors`, absolute against zero
    return Readout(to_array(torch.stack(misses).sum(dim=0).sqrt() / size), to_array(best / size))


@torch.enable_grad()
def alignment(
    problem: Problem,
    model: nn.Module,
    points: Points = 1024,
    *,
    loss: str = "residual",
    max_gigabytes: float = MAX_GIGABYTES,
) -> Alignment:
    """Measure how closely each step of a flow follows the descent of a loss.

    A residual depends on the state's derivatives too, so for that loss the vectors are the whole
    stacks, with derivatives by the coordinates that span [-1, 1].

    Args:
        problem: the model's problem.
        model: an `fp.Model` with a flow, such as `fp.ResPINN(problem)`. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        loss: "residual" for the equations' balanced squared residual, "error" for the squared error
            after all later steps, or "readout" for the squared error of the state as it is read out
            at once. The last two need a reference.
        max_gigabytes: a request that would need more memory is refused.
    """
    subject = Subject(problem, model, points, max_gigabytes)
    one_of("loss", loss, LOSSES)
    model, steps = subject.model, subject.model.flow.solver_steps(subject.pilot())
    subject.require(2 * len(steps) * subject.count, "The alignments")
    equations = [c for c in problem.constraints if c.is_equation and loss == "residual"]
    derivative_set = DerivativeSet(
        len(problem.axes), (index for c in equations for index in c.derivative_set.indices)
    )
    measure = _residual_loss(subject) if loss == "residual" else _error_loss(subject)
    results = []
    for chunk in subject.chunks(4 * (len(steps) + 1) * len(derivative_set) * model.flow.width):
        start = model.carry_in(chunk, derivative_set)
        start = start.like(start.stack.detach().requires_grad_())
        jets = follow(steps, start)
        stacks = [jet.stack for jet in jets]
        if loss == "readout":
            gradients = [torch.autograd.grad(measure(chunk, jet), jet.stack)[0] for jet in jets]
        else:
            gradients = [*torch.autograd.grad(measure(chunk, jets[-1]), stacks)]
        updates = torch.stack(stacks).detach().diff(dim=0).transpose(1, 2).flatten(2)
        results.append(cosines(updates, -torch.stack(gradients)[:-1].transpose(1, 2).flatten(2)))
    return Alignment(to_array(torch.cat(results, dim=1)), loss)


def _error_loss(subject: Subject) -> Callable[[Tensor, Jet], Tensor]:
    def loss(points: Tensor, state: Jet) -> Tensor:
        columns, exact = subject.reference(points)
        return (
            (subject.model.decode(points, state.value)[:, columns] - exact.to(points))
            .square()
            .sum()
        )

    return loss


def _residual_loss(subject: Subject) -> Callable[[Tensor, Jet], Tensor]:
    if not subject.model.carries_derivatives:
        raise ValueError("loss='residual' needs a built-in output map. Use loss='error'.")
    objective = balanced_objective(subject.problem, subject.network)

    def loss(points: Tensor, state: Jet) -> Tensor:
        fields = State(
            Sample.inside(points), state.derivative_set, subject.model.carry_out(points, state)
        )
        squares = [
            (objective.weights.get(term, 1) * residual).square().sum()
            for equation in subject.problem.constraints
            if equation.is_equation
            for term, residual in equation.residuals(fields).items()
        ]
        return torch.stack(squares).sum()

    return loss
