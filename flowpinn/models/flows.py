"""Flows of the latent state z' = T(z, k), in discrete steps."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import Stream, random_stream
from flowpinn.models.layers import ACTIVATIONS, JetModule, dense_block

Step: TypeAlias = Callable[[Jet], Jet]
_State = TypeVar("_State")

MAX_DEPTH = 4096
MAX_WEIGHTS = 200_000_000


def allowed_width(width: int, layers: int) -> int:
    """The width, if this many square layers of it are within the limit of weights."""
    width = whole_number("width", width)
    if (weights := max(layers, 1) * width**2) > MAX_WEIGHTS:
        raise ValueError(
            f"This model would have {weights:,} weights or more, over the limit of "
            f"{MAX_WEIGHTS:,}. Use a smaller width or fewer layers."
        )
    return width


class Flow(JetModule):
    """A sequence of maps of the latent state `(N, width)`. `settings` rebuilds it."""

    adaptive = False

    def __init__(self, width: int, total_layers: int, activation: str) -> None:
        super().__init__()
        self.width = allowed_width(width, total_layers)
        self.activation = one_of("activation", activation, ACTIVATIONS)
        self.settings: dict[str, Any] = {"width": self.width, "activation": activation}

    @abstractmethod
    def steps(self) -> list[Step]:
        """The maps z_k → z_{k+1}, on jets."""

    def carry(self, jet: Jet) -> Jet:
        for step in self.steps():
            jet = step(jet)
        return jet

    def solver_steps(self, start: Tensor) -> list[Step]:
        """The steps that the flow takes from the states `start`. Most flows ignore them."""
        return self.steps()

    def step_maps(self, start: Tensor | None = None) -> list[Callable[[Tensor], Tensor]]:
        """The maps z_k → z_{k+1}, on tensors `(N, width)`.

        An adaptive flow is one map, or given `start`, one for each step that it accepts from there.
        """
        steps = self.steps() if start is None else self.solver_steps(start)
        return [partial(_on_values, step) for step in steps]

    def path(self, start: Tensor) -> Tensor:
        """The states z_0 … z_K as `(K + 1, N, width)`."""
        return torch.stack(follow(self.step_maps(start), start))


class PlainFlow(Flow):
    """The degenerate flow of an MLP, whose step replaces the state: z ← σ(W_k z + b_k).

    Args:
        width: the size of the state `(N, width)`.
        layers: the number of steps, which may be 0.
        activation: σ, which is "sine", "tanh" or "wavelet".
        seed: decides the first weights.
    """

    def __init__(
        self, width: int = 20, layers: int = 2, activation: str = "sine", seed: int = 0
    ) -> None:
        layers = whole_number("layers", layers, least=0, most=MAX_DEPTH)
        super().__init__(width, layers, activation)
        self.settings |= {"layers": layers}
        rng = random_stream(Stream.FLOW, seed)
        self.fields = nn.ModuleList(
            dense_block(width, width, 1, activation, rng) for _ in range(layers)
        )

    def steps(self) -> list[Step]:
        return [field.carry for field in self.fields if isinstance(field, JetModule)]


class EulerFlow(Flow):
    """A flow of residual blocks, each of which is an Euler step z ← z + α T_k(z).

    Args:
        width: the size of the state `(N, width)`, and of each layer.
        blocks: the number of steps.
        layers: the number of layers in each T_k, of which each is a linear map and an activation.
        alpha: the step size α.
        activation: "sine", "tanh" or "wavelet".
        tied: whether all blocks share one T.
        seed: decides the first weights.
    """

    def __init__(
        self,
        width: int = 20,
        blocks: int = 2,
        layers: int = 1,
        alpha: float = 1.0,
        activation: str = "sine",
        tied: bool = False,
        seed: int = 0,
    ) -> None:
        blocks = whole_number("blocks", blocks, most=MAX_DEPTH)
        layers = whole_number("layers", layers, most=MAX_DEPTH)
        fields = 1 if tied else blocks
        super().__init__(width, fields * layers, activation)
        self.blocks, self.alpha = blocks, positive_number("alpha", alpha)
        self.settings |= {
            "blocks": self.blocks,
            "layers": layers,
            "alpha": self.alpha,
            "tied": bool(tied),
        }
        rng = random_stream(Stream.FLOW, seed)
        self.fields = nn.ModuleList(
            dense_block(width, width, layers, activation, rng) for _ in range(fields)
        )

    def steps(self) -> list[Step]:
        return [partial(self._step, block % len(self.fields)) for block in range(self.blocks)]

    def _step(self, block: int, jet: Jet) -> Jet:
        field = self.fields[block]
        assert isinstance(field, JetModule)
        return jet.add(field.carry(jet), self.alpha)


def follow(steps: Iterable[Callable[[_State], _State]], start: _State) -> list[_State]:
    """The start, and the state after each step."""
    return [*accumulate(steps, lambda state, step: step(state), initial=start)]


def _on_values(step: Step, values: Tensor) -> Tensor:
    return step(Jet.of_values(values)).value
