"""`torch.optim.LBFGS`, one iteration at a time and without its silent failures."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowpinn.optim.trials import tamed

# torch's thresholds are absolute: it drops curvature pairs with y·s ≤ 1e-10, for one. So it is
# shown a scaled loss, which starts at the upper value here and is scaled anew at the lower.
_SCALED_LOSS = {torch.float64: (1e-2, 1e14), torch.float32: (1e-4, 1e4)}
_LINE_SEARCH_EVALUATIONS = 25


class _Point(NamedTuple):
    weights: Tensor
    loss: float
    gradient: Tensor


class GuardedLBFGS:
    """Minimises one fixed function, given as `evaluate(θ)` = (loss ≥ 0, gradient)."""

    def __init__(
        self, start: Tensor, evaluate: Callable[[Tensor], tuple[float, Tensor]], memory: int = 50
    ) -> None:
        self._evaluate, self._memory = evaluate, memory
        self._lowest, self._highest = _SCALED_LOSS[start.dtype]
        self._current = _Point(start, *evaluate(start))
        self._scale = 0.0

    @property
    def weights(self) -> Tensor:
        return self._current.weights

    @property
    def loss(self) -> float:
        """The unscaled loss at `weights`."""
        return self._current.loss

    def step(self) -> bool:
        """Take one iteration. False if not even steepest descent lowers the loss."""
        if not 0 < self.loss < torch.inf or not self._current.gradient.norm() > 0:
            return False
        if self._scale * self.loss > self._lowest and self._search():
            return True
        self._restart()
        return self._search()

    def state(self) -> Any:
        """The memory, with the frame that it was gathered in; None if there is none."""
        if not self._scale:
            return None
        return self._origin, self._variable, self._unit, self._scale, self._optimiser.state_dict()

    def restore(self, state: Any) -> None:
        """Take up a `state`, having been made at the weights where it was taken."""
        if state is not None:
            self._restart()
            origin, variable, self._unit, self._scale, memory = state
            self._origin = origin.to(self.weights)
            self._variable.copy_(variable)
            self._optimiser.load_state_dict(memory)

    def _restart(self) -> None:
        """Clear the memory, and let torch move v in θ = origin + unit·v from zero."""
        self._origin, self._variable = self.weights, torch.zeros_like(self.weights)
        self._unit = self.loss / self._current.gradient.norm().item()
        self._scale = self._highest / self.loss
        self._optimiser = torch.optim.LBFGS(
            [self._variable],
            max_iter=1,
            max_eval=_LINE_SEARCH_EVALUATIONS,  # the default would leave the search no retries
            tolerance_grad=0,
            tolerance_change=0,
            history_size=self._memory,
            line_search_fn="strong_wolfe",
        )

    def _search(self) -> bool:
        self._trials = [self._current]
        self._optimiser.step(self._closure)
        # torch returns the loss from before the step, and its last trial may be a rejected one.
        reached = self._at_variable()
        if not reached.loss < self.loss or not reached.gradient.isfinite().all():
            self._scale = 0.0
            return False
        self._current = reached
        return True

    def _closure(self) -> float:
        _, loss, gradient = self._at_variable()
        loss, gradient = tamed(loss, gradient, self.loss)
        self._variable.grad = self._scale * self._unit * gradient
        return self._scale * loss

    def _at_variable(self) -> _Point:
        """torch asks again for the points where a search starts and ends; they are remembered."""
        weights = self._origin + self._unit * self._variable
        for trial in self._trials:
            if torch.equal(trial.weights, weights):
                return trial
        self._trials.append(_Point(weights, *self._evaluate(weights)))
        return self._trials[-1]
