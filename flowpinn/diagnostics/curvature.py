"""The neural tangent kernel and the curvature of L = ½ Σ_i w_i² mean(r_i²), for any module.

The weights w_i are 1, as in the papers, or with `balanced` those that `solve` would choose for the
model as it stands. Terms that the model has built in are left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from flowpinn.arguments import whole_number
from flowpinn.diagnostics.drawing import name_line, prepared
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, to_array
from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.objective import Batch, balanced_objective
from flowpinn.problem import Problem

_JACOBIAN_ENTRIES = 2**25  # in one chunk of rows
_MOST_ROWS = 1024


@dataclass(frozen=True)
class Kernel:
    """The neural tangent kernel K = J Jᵀ of a model on a problem, as `ntk` returns it.

    J is the Jacobian, by the model's weights θ, of the R residuals r = (w_i r_i) of all terms i.
    For a model that is linear in θ, gradient flow on L = ½ Σ_i w_i² mean(r_i²) gives r(τ) = exp(-K
    W τ) r(0), where the diagonal matrix W has 1/N_i in the N_i rows of term i.

    Attributes:
        matrix: K, `(R, R)`.
        residuals: r, `(R,)`.
        shares: the diagonal of W, `(R,)`.
        rows: by term, the slice of its rows.
        points: by condition, its points `(N, axes)`.
    """

    matrix: np.ndarray
    residuals: np.ndarray
    shares: np.ndarray
    rows: dict[str, slice]
    points: dict[str, np.ndarray]
    precision: float
    """The model's; eigenvalues this far under the largest are rounding, and are not drawn."""

    def block(self, first: str, second: str) -> np.ndarray:
        """The block of K with the rows of the term `first` and the columns of the term `second`."""
        return self.matrix[self.rows[first], self.rows[second]]

    @cached_property
    def rates(self) -> np.ndarray:
        """The eigenvalues `(R,)` of K W, the largest first. They are the rates of decay of r."""
        return _eigenvalues(self.matrix * np.sqrt(np.outer(self.shares, self.shares)))

    def block_rates(self, term: str) -> np.ndarray:
        """The `rates` that one term would have if it were the whole loss."""
        return _eigenvalues(self.block(term, term)) * self.shares[self.rows[term]][0]

    def plot(self, ax: Axes | None = None, label: str = "") -> Axes:
        """Draw the rates of all terms together, and dotted, those of each alone.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        """
        ax = prepared(ax, "index", "eigenvalues of K W", log=True)
        floor = _floor(self.rates, self.precision)
        _draw(ax, self.rates, floor, "-", label, "all terms")
        for term in self.rows if len(self.rows) > 1 else ():
            _draw(ax, self.block_rates(term), floor, ":", label, term)
        return ax


@dataclass(frozen=True)
class Curvature:
    """The curvature of a model's loss, as `hessian` and `gauss_newton` return it.

    Attributes:
        eigenvalues: those of the matrix, the largest first.
        matrix: `(weights, weights)`. That of `gauss_newton` is None if there are more weights than
            residuals. The eigenvalues then come from the kernel, and all further ones are zero.
        points: by condition, its points `(N, axes)`.
    """

    eigenvalues: np.ndarray
    matrix: np.ndarray | None
    points: dict[str, np.ndarray]
    precision: float
    """The model's; eigenvalues this far under the largest are rounding, and are not drawn."""

    def plot(self, ax: Axes | None = None, label: str = "") -> Axes:
        """Draw the positive eigenvalues, and dotted, the sizes of any negative ones.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        """
        ax = prepared(ax, "index", "curvature of the loss", log=True)
        floor = _floor(self.eigenvalues, self.precision)
        _draw(ax, self.eigenvalues, floor, "-", label)
        if self.eigenvalues[-1] < -floor:
            _draw(ax, -self.eigenvalues[::-1], floor, ":", label, "negative")
        return ax


class _Rows:
    """The residuals at fixed points, in chunks whose Jacobians are small enough to hold."""

    def __init__(self, subject: Subject, boundary_points: int, balanced: bool) -> None:
        subject.refuse_patches("studies weights that a loss trains")
        if not subject.network.size:
            raise ValueError("The model has no weights that require a gradient.")
        objective = balanced_objective(subject.problem, subject.network)
        weights = objective.weights if balanced else dict.fromkeys(objective.weights, 1.0)
        self.subject, self.objective = subject, replace(objective, weights=weights)
        self.precision = torch.finfo(subject.network.like.dtype).eps
        self._boundary = whole_number("boundary_points", boundary_points)
        self.estimate = objective.length(subject.count, self._boundary)

    def draw(self) -> None:
        sampler, like = Sampler(random_stream(Stream.SCORING)), self.subject.network.like
        self._samples = {
            c: Sample.inside(self.subject.points())
            if c.is_equation
            else c.sample(self._boundary, sampler).to(like)
            for c in self.objective.terms
        }
        self.points = {c.name: to_array(sample.points) for c, sample in self._samples.items()}
        counts = {
            t: c.rows(self._samples[c]) for c, terms in self.objective.terms.items() for t in terms
        }
        ends = accumulate(counts.values())
        self.rows = {
            t: slice(end - n, end) for (t, n), end in zip(counts.items(), ends, strict=True)
        }
        self.shares = np.repeat([1 / n for n in counts.values()], [*counts.values()])

    def chunks(self) -> Iterator[tuple[Tensor, Batch]]:
        """Row numbers, and a batch whose vector is those rows of √W r."""
        for constraint, rows, batch in self.objective.chunks(
            Batch(self._samples), _JACOBIAN_ENTRIES, _MOST_ROWS
        ):
            terms = self.objective.terms[constraint]
            yield torch.cat([rows + self.rows[term].start for term in terms]), batch

    def kernel(self) -> Kernel:
        self.subject.require(3 * self.estimate**2, f"A kernel of {self.estimate:,} residuals")
        self.draw()
        matrix, residuals = np.empty((len(self.shares),) * 2), np.empty(len(self.shares))
        chunks = [(rows.numpy(), batch) for rows, batch in self.chunks()]
        for at, (rows, batch) in enumerate(chunks):
            vector, jacobian = self.objective.linearise(batch)
            residuals[rows] = to_array(vector)
            # Earlier Jacobians are found again, since all of them would not fit in memory.
            for columns, earlier in chunks[: at + 1]:
                other = jacobian if earlier is batch else self.objective.linearise(earlier)[1]
                block = to_array(jacobian @ other.T)
                matrix[np.ix_(rows, columns)], matrix[np.ix_(columns, rows)] = block, block.T
        roots = np.sqrt(self.shares)
        matrix /= roots
        matrix /= roots[:, None]
        return Kernel(
            matrix, residuals / roots, self.shares, self.rows, self.points, self.precision
        )


def ntk(
    problem: Problem,
    model: nn.Module,
    points: Points = 256,
    *,
    boundary_points: int = 64,
    balanced: bool = False,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Kernel:
    """Compute the neural tangent kernel, whose eigenvalues say how fast each residual is learnt.

    Terms that the model has built in are left out.

    Args:
        problem: the model's problem.
        model: any pointwise network, which is left as it is. Patches are refused.
        points: the points of each equation: a count of Sobol points, or an array `(N, axes)`.
        boundary_points: the number of points for each other condition.
        balanced: whether the terms' weights w_i are those that `solve` would choose for the model
            as it stands. By default they are 1, as in the papers.
        max_gigabytes: a request that would need more memory is refused.
    """
    return _Rows(Subject(problem, model, points, max_gigabytes), boundary_points, balanced).kernel()


def gauss_newton(
    problem: Problem,
    model: nn.Module,
    points: Points = 1024,
    *,
    boundary_points: int = 128,
    balanced: bool = False,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Curvature:
    """Compute the Gauss-Newton matrix Jᵀ W J of the loss L = ½ Σ_i w_i² mean(r_i²).

    That is the Hessian without the residuals' own curvature. See `Kernel` for J and W.

    Args:
        problem: the model's problem.
        model: any pointwise network, which is left as it is. Patches are refused.
        points: the points of each equation: a count of Sobol points, or an array `(N, axes)`.
        boundary_points: the number of points for each other condition.
        balanced: whether the terms' weights w_i are those that `solve` would choose for the model
            as it stands. By default they are 1, as in the papers.
        max_gigabytes: a request that would need more memory is refused.
    """
    rows = _Rows(Subject(problem, model, points, max_gigabytes), boundary_points, balanced)
    size = rows.subject.network.size
    if size > rows.estimate:
        return Curvature(rows.kernel().rates, None, rows.points, rows.precision)
    rows.subject.require(3 * size**2, f"A matrix of {size:,} weights")
    rows.draw()
    matrix = np.zeros((size, size))
    for _, batch in rows.chunks():
        jacobian = rows.objective.linearise(batch)[1]
        matrix += to_array(jacobian.T @ jacobian)
    return Curvature(_eigenvalues(matrix), matrix, rows.points, rows.precision)


@torch.enable_grad()
def hessian(
    problem: Problem,
    model: nn.Module,
    points: Points = 256,
    *,
    boundary_points: int = 64,
    balanced: bool = False,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Curvature:
    """Compute the Hessian, by the model's weights, of the loss L = ½ Σ_i w_i² mean(r_i²).

    It is found by autograd, at the cost of one backward pass for each weight.

    Args:
        problem: the model's problem.
        model: any pointwise network, which is left as it is. Patches are refused.
        points: the points of each equation: a count of Sobol points, or an array `(N, axes)`.
        boundary_points: the number of points for each other condition.
        balanced: whether the terms' weights w_i are those that `solve` would choose for the model
            as it stands. By default they are 1, as in the papers.
        max_gigabytes: a request that would need more memory is refused.
    """
    rows = _Rows(Subject(problem, model, points, max_gigabytes), boundary_points, balanced)
    network = rows.subject.network
    rows.subject.require(3 * network.size**2, f"A Hessian of {network.size:,} weights")
    rows.draw()
    matrix = np.zeros((network.size, network.size))
    for _, batch in rows.chunks():
        loss = rows.objective.loss(batch) / 2
        parts = torch.autograd.grad(
            loss, network.parameters, create_graph=True, materialize_grads=True
        )
        gradient = torch.cat([part.flatten() for part in parts])
        # Iterating over the gradient would unbind it, and each pass would then stack all entries.
        for at, row in enumerate(matrix):
            row += to_array(network.gradient(gradient[at], retain_graph=True))
    return Curvature(_eigenvalues(matrix), matrix, rows.points, rows.precision)


def _eigenvalues(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(matrix)[::-1]


def _floor(eigenvalues: np.ndarray, precision: float) -> float:
    return 10 * precision * abs(eigenvalues).max()


def _draw(ax: Axes, values: np.ndarray, floor: float, style: str, *words: str) -> None:
    name_line(ax, ax.plot(values[values > floor], style)[0], *words)
