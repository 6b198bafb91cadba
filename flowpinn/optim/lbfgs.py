"""L-BFGS, one iteration at a time, with no absolute threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowpinn.optim.trials import clipped, wolfe_length

_BLUR = 1 / 3  # a small residual is a difference of large terms, so has few of the digits left
_PATIENCE = 200  # trials without a lower loss, after which the slopes are taken to be noise too


@dataclass
class Curvature:
    """The memory of L-BFGS, from which it estimates the inverse Hessian.

    The latest steps s_i and changes of gradient y_i, as the rows of a ring of `(pairs, n)`.

    `products[i, j]` is s_i · y_j wherever pair i is not the younger.
    """

    steps: Tensor
    changes: Tensor
    products: Tensor
    oldest: int = 0

    def add(self, step: Tensor, change: Tensor, capacity: int) -> None:
        if len(self.steps) < capacity:
            at = len(self.steps)
            self.steps = torch.cat([self.steps, step[None]])
            self.changes = torch.cat([self.changes, change[None]])
            self.products = torch.nn.functional.pad(self.products, (0, 1, 0, 1))
        else:
            at, self.oldest = self.oldest, (self.oldest + 1) % capacity
            self.steps[at], self.changes[at] = step, change
        self.products[:, at] = self.steps @ change

    def inverse_times(self, vector: Tensor) -> Tensor:
        """H v, with each loop of the two-loop recursion as one triangular solve.

        With R the upper triangle of S Yᵀ in order of age, and D its diagonal: R a = S v,
        r = γ (v - Yᵀa), Rᵀc = D a - Y r, and H v = r + Sᵀc. A GPU never waits for the host.
        """
        turn, newest = self.oldest, self.changes[self.oldest - 1]
        upper = self.products.roll((-turn, -turn), (0, 1))

        def solved(matrix: Tensor, right: Tensor) -> Tensor:
            column = right.roll(-turn)[:, None]
            found = torch.linalg.solve_triangular(matrix, column, upper=matrix is upper)
            return found[:, 0].roll(turn)

        a = solved(upper, self.steps @ vector)
        r = upper[-1, -1] / (newest @ newest) * (vector - a @ self.changes)
        return r + solved(upper.T, self.products.diagonal() * a - self.changes @ r) @ self.steps


class _Trial(NamedTuple):
    change: float
    slope: float
    loss: float
    gradient: Tensor


class GuardedLBFGS:
    """L-BFGS that never accepts a step that raises the loss by more than rounding could.

    Minimises one fixed function, given as `evaluate(θ)` = (loss ≥ 0, gradient).

    On a plateau or near zero, a step may gain less than the loss can show in float32. A change that
    rounding could blur is therefore taken from the slopes at both ends, by the trapezoid rule.
    These are Hager and Zhang's approximate Wolfe conditions (2005), doi:10.1137/030601880.

    `torch.optim.LBFGS` takes the same steps, but drops pairs with y·s ≤ 1e-10, accepts NaN, and
    reads two numbers back from a GPU for each pair at each step.
    """

    _last: tuple[Tensor, ...] | None
    """The last step, and the gradient before it."""

    def __init__(
        self, start: Tensor, evaluate: Callable[[Tensor], tuple[float, Tensor]], memory: int = 50
    ) -> None:
        self._evaluate, self._capacity = evaluate, memory
        self.weights = start
        self.loss, self._gradient = evaluate(start)
        self._lowest, self._idle = self.loss, 0
        self._forget()

    def step(self) -> bool:
        """Take one iteration. False if not even steepest descent lowers the loss."""
        if not 0 < self.loss < math.inf or self._idle > _PATIENCE:
            return False
        gradient = self._gradient / self._unit
        if self._last is not None:
            step, before = self._last
            change = gradient - before
            if step @ change > 0:
                self._curvature.add(step, change, self._capacity)
        if len(self._curvature.steps) and self._search(-self._curvature.inverse_times(gradient)):
            return True
        self._forget()
        gradient = self._gradient / self._unit
        return self._search(-gradient / gradient.norm() / gradient.norm(1))

    def state(self) -> dict[str, Any]:
        memory = {"unit": self._unit, "last": self._last, "curvature": vars(self._curvature)}
        return memory | {"progress": (self._lowest, self._idle)}

    def restore(self, state: dict[str, Any]) -> None:
        """Take up a `state`, having been made at the weights where it was taken."""

        def moved(value: Any) -> Any:
            return value.to(self.weights, copy=True) if isinstance(value, Tensor) else value

        self._unit, self._last = state["unit"], state["last"] and tuple(map(moved, state["last"]))
        self._lowest, self._idle = state.get("progress", (self.loss, 0))
        self._curvature = Curvature(**{k: moved(v) for k, v in state["curvature"].items()})

    def _forget(self) -> None:
        none = self.weights.new_empty(0, len(self.weights))
        self._curvature = Curvature(none, none, none.new_empty(0, 0))
        self._last = None
        self._unit = self.loss  # of gradients, whose squares would otherwise underflow in float32

    def _search(self, direction: Tensor) -> bool:
        slope = (direction @ self._gradient).item()
        if not -math.inf < slope < 0:
            return False

        blur = torch.finfo(direction.dtype).eps ** _BLUR * self.loss

        @cache
        def trial(length: float) -> _Trial:
            loss, gradient = self._evaluate(self.weights + length * direction)
            loss, incline = clipped(loss, (direction @ gradient).item(), self.loss)
            self._idle = 0 if loss < self._lowest else self._idle + 1
            self._lowest, change = min(loss, self._lowest), loss - self.loss
            if -blur <= change and loss <= self._lowest + blur:
                change = length * (slope + incline) / 2
            return _Trial(change, incline, loss, gradient)

        length = wolfe_length(lambda length: trial(length)[:2], slope)
        moved = self.weights + length * direction
        if not length or not trial(length).change < 0 or moved.equal(self.weights):
            return False
        self._last = length * direction, self._gradient / self._unit
        self.weights, (_, _, self.loss, self._gradient) = moved, trial(length)
        return True
