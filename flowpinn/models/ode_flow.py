"""The flow in continuous depth. Everything that torchdiffeq needs guarding against is here."""

import copy
import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.derivatives import Jet
from flowpinn.errors import IntegrationError
from flowpinn.geometry import Stream, random_stream
from flowpinn.models.flows import MAX_DEPTH, Flow, Step
from flowpinn.models.layers import Linear, carried, dense_block

# torchdiffeq's other methods couple the points on a fixed grid, or return no graph.
FIXED_STEP_METHODS = ("euler", "midpoint", "rk4")
ADAPTIVE_METHODS = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")

_MAX_ADAPTIVE_STEPS = 10_000

_Module = TypeVar("_Module", bound=nn.Module)


class ODEFlow(Flow):
    """A flow in continuous depth k: the state `(N, width)` follows dz/dk = T(z, k).

    An adaptive method keeps the local error of values and derivatives alike under
    `atol + rtol·|z|`. Its points share one step size, so results depend on the batch, within that
    tolerance.

    Args:
        width: the size of the state z, and of each layer.
        layers: the number of layers in T, of which each is a linear map and an activation.
        method: the solver. "euler", "midpoint" and "rk4" (Kutta's 3/8 rule) take fixed steps.
            "dopri5", "dopri8", "bosh3", "fehlberg2" and "adaptive_heun" are adaptive.
        steps: the number of steps of a fixed-step method, by default 2.
        horizon: the depth up to which the flow is integrated, from 0.
        activation: "sine", "tanh" or "wavelet".
        sees_depth: whether T takes the depth k as one more input.
        adjoint: whether to find gradients by integrating backwards, which saves memory.
        rtol: the relative tolerance of an adaptive method, by default 1e-7, or 1e-4 in float32.
        atol: its absolute tolerance, by default the same as `rtol`.
        seed: decides the first weights.
    """

    def __init__(
        self,
        width: int = 20,
        layers: int = 2,
        method: str = "rk4",
        steps: int | None = None,
        horizon: float = 1.0,
        activation: str = "sine",
        sees_depth: bool = True,
        adjoint: bool = False,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
    ) -> None:
        layers = whole_number("layers", layers, most=MAX_DEPTH)
        super().__init__(width, layers, activation)
        self.method = one_of("method", method, FIXED_STEP_METHODS + ADAPTIVE_METHODS)
        self.adaptive = method in ADAPTIVE_METHODS
        if self.adaptive and steps is not None:
            raise ValueError(f"{method!r} chooses its own steps. Give rtol and atol, not steps.")
        if not self.adaptive and (rtol is not None or atol is not None):
            raise ValueError(f"{method!r} has no error control. Give steps, not rtol or atol.")
        if not self.adaptive:
            steps = whole_number("steps", 2 if steps is None else steps, most=MAX_DEPTH)
        self.intervals = steps or 1
        self.horizon = positive_number("horizon", horizon)
        self.sees_depth, self.adjoint = bool(sees_depth), bool(adjoint)
        self.rtol = None if rtol is None else positive_number("rtol", rtol)
        self.atol = None if atol is None else positive_number("atol", atol)
        self.settings |= {
            "layers": layers,
            "method": method,
            "steps": steps,
            "horizon": self.horizon,
            "sees_depth": self.sees_depth,
            "adjoint": self.adjoint,
            "rtol": self.rtol,
            "atol": self.atol,
        }
        rng = random_stream(Stream.FLOW, seed)
        self.field = dense_block(width + self.sees_depth, width, layers, activation, rng)

    def velocity(self, jet: Jet, depth: Tensor) -> Jet:
        """T(z, k); the depth is one more input feature."""
        if not self.sees_depth:
            return self.field.carry(jet)
        if jet.tape is not None:  # it must see each weight used whole
            column = jet.like(torch.zeros_like(jet.stack[..., :1])).shift(depth)
            return self.field.carry(Jet.join([jet, column]))
        first, *rest = self.field.layers
        assert isinstance(first, Linear)
        weight, by_depth = first.weight.split(self.width, dim=1)
        return carried(jet.linear(weight, first.bias + depth * by_depth[:, 0]), rest)

    def steps(self) -> list[Step]:
        return [partial(self._integrate, span) for span in pairwise(self._grid())]

    def solver_steps(self, start: Tensor) -> list[Step]:
        spans = pairwise(self.depths(start))
        return [partial(self._integrate, span, replay=True) for span in spans]

    def depths(self, start: Tensor) -> list[float]:
        """The depths 0 = k_0 < … < k_K = horizon that the solver visits from these states."""
        if not self.adaptive:
            return self._grid()
        accepted: list[float] = []
        with torch.no_grad():
            self._integrate((0, self.horizon), Jet.of_values(start), accepted=accepted)
        return [*accepted, self.horizon]

    def tolerances(self, dtype: torch.dtype) -> tuple[float, float]:
        """The rtol and the atol that an adaptive method keeps to in this precision."""
        rtol = self.rtol or (1e-7 if dtype == torch.float64 else 1e-4)
        return rtol, self.atol or rtol

    def _grid(self) -> list[float]:
        return [self.horizon * at / self.intervals for at in range(self.intervals + 1)]

    def _integrate(
        self,
        span: tuple[float, float],
        jet: Jet,
        replay: bool = False,
        accepted: list[float] | None = None,
    ) -> Jet:
        """Cross a span of depth. A `replay` takes one step, even under an adaptive method."""
        # Given no step size, a fixed-step method crosses its grid in exactly one step.
        grid = torch.tensor(span, dtype=jet.stack.dtype, device=jet.stack.device)
        options = self._error_control(grid, replay) if self.adaptive else {}
        # Only here, since it brings much of SciPy. The tensors that it makes must suit any caller.
        with torch.inference_mode(False), torch.device("cpu"):
            import torchdiffeq

        integrate = torchdiffeq.odeint
        # The tape needs the forward graph, which the adjoint does not build.
        if self.adjoint and jet.tape is None:
            integrate = partial(torchdiffeq.odeint_adjoint, adjoint_params=[*self.parameters()])

        def velocity(depth: Tensor, stack: Tensor) -> Tensor:
            return self.velocity(jet.like(stack), depth.detach()).stack

        if accepted is not None:
            record = lambda depth, *_: accepted.append(depth.item())  # noqa: E731
            velocity.callback_accept_step = record  # type: ignore[attr-defined]
        if self.adaptive:  # the adjoint integrates backwards, with steps of its own
            velocity.callback_step = self._step_guard()  # type: ignore[attr-defined]
            velocity.callback_step_adjoint = self._step_guard()  # type: ignore[attr-defined]
        return jet.like(integrate(velocity, jet.stack, grid, method=self.method, **options)[1])

    def _step_guard(self) -> Callable[[Tensor, Any, Tensor], None]:
        """A check before each adaptive step. torchdiffeq's own are asserts, which -O removes."""
        depths: list[float] = []

        def check(depth: Tensor, state: Tensor | tuple[Tensor, ...], step: Tensor) -> None:
            if depths and depth.item() == depths[0]:  # a graph may be differentiated many times
                depths.clear()
            depths.append(depth.item())
            if not all(
                part.isfinite().all() for part in (state if isinstance(state, tuple) else [state])
            ):
                raise IntegrationError(f"{self.method!r} met a state that is not finite.")
            if len(depths) > _MAX_ADAPTIVE_STEPS or not depth.abs() + step > depth.abs():
                raise IntegrationError(
                    f"{self.method!r} could not integrate the flow in {_MAX_ADAPTIVE_STEPS:,} "
                    "steps. Loosen rtol and atol, or use method='rk4'."
                )

        return check

    def _error_control(self, grid: Tensor, replay: bool) -> dict[str, Any]:
        rtol, atol = self.tolerances(grid.dtype)
        return {
            "rtol": rtol,
            "atol": math.inf if replay else atol,
            "options": {
                # A first step chosen from the data would leak gradients between points.
                "first_step": 2 * self.horizon if replay else self.horizon / 8,
                # The default norm is a mean, in which one hard point hides among easy ones.
                "norm": lambda error: error.abs().max(),
                # Ending on the grid avoids the interpolant, which is of lower order.
                "step_t": grid[1:],
                "dtype": grid.dtype,
            },
        }


def without_adjoint(model: _Module) -> _Module:
    """A copy that autograd and `torch.func` can differentiate to any order."""
    plain = copy.deepcopy(model)
    for module in plain.modules():
        if isinstance(module, ODEFlow):
            module.adjoint = False
    return plain
