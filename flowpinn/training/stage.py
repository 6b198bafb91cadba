"""A stage is a rule for one step, with the points that it steps on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number, whole_number
from flowpinn.errors import IntegrationError
from flowpinn.geometry import SAMPLERS
from flowpinn.objective import Batch, Objective
from flowpinn.training.resampling import Resampling
from flowpinn.training.settings import plain_settings
from flowpinn.training.weighting import Weighting

MAX_POINTS = 2**22
_FEWEST_DEFAULT_POINTS = 1024


class Stepper(ABC):
    """The running state of a stage."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.network = objective, objective.network
        self.evaluations = 0
        self._pieces: tuple[Batch, list[Batch]] | None = None

    @abstractmethod
    def step(self, batch: Batch) -> float | None:
        """Move the weights and return the loss on `batch`, or None if no step lowers it.

        Until its points or weights change, `batch` is the same object.
        """

    def differentiated(self, batch: Batch, backward: Callable[[Tensor], object]) -> Tensor:
        """The whole loss. `backward` is called on each piece of this process's share of it."""
        self.evaluations += 1
        objective, losses = self.objective, []
        pieces = self._cut(batch)
        with torch.enable_grad(), objective.communicator.failing_together():
            for loss in map(objective.loss, pieces):
                losses.append(loss.detach())
                if loss.requires_grad:  # a piece may depend on frozen weights alone
                    backward(loss)
        return objective.communicator.sum(torch.stack(losses).sum())

    def _cut(self, batch: Batch) -> list[Batch]:
        """The pieces of a batch. If only its weights are new, they keep their tensors of points.

        A hard constraint keeps its derivatives for as long as such a tensor lives.
        """
        last, before = self._pieces or (None, [])
        if batch is last:
            return before
        pieces = self.objective.pieces(self.objective.shard(batch))
        is_kept = last and all(last.samples.get(c) is s for c, s in batch.samples.items())
        if is_kept and len(pieces) == len(before):
            pieces = [replace(p, samples=b.samples) for p, b in zip(pieces, before, strict=True)]
        self._pieces = batch, pieces
        return pieces

    def loss_and_gradient(self, batch: Batch) -> tuple[float, Tensor]:
        """At the present weights."""
        gradient = torch.zeros_like(self.network.weights())
        loss = self.differentiated(batch, lambda part: gradient.add_(self.network.gradient(part)))
        return loss.item(), self.objective.communicator.sum(gradient)

    def evaluate(self, batch: Batch, weights: Tensor) -> tuple[float, Tensor]:
        """Move to trial weights, and return the loss on `batch` with its gradient."""
        self.network.assign(weights)
        try:
            return self.loss_and_gradient(batch)
        except IntegrationError:  # a trial too wild to integrate is just a bad trial
            return math.inf, torch.zeros_like(weights)

    def state(self) -> Any:
        """What a checkpoint must keep, as numbers, tensors and containers of them."""
        raise ValueError(f"{type(self).__name__} has no `state`, so it cannot be checkpointed.")

    def restore(self, state: Any, batch: Batch) -> None:
        """Go on from a `state` that was taken after a step on `batch`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Stage(ABC):
    """An optimiser with the points that it steps on. These are the options that all stages share.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        tolerance: stop once every relative residual is under this.
        patience: stop if the held-out residual does not halve within this many steps.
        points: the number of points for each interior equation. By default it suits the stage and
            the model's size.
        boundary_points: the number for each other condition. By default it is in proportion to
            `points`.
        sampler: how points are drawn: "sobol", "latin", "uniform" or "grid".
        resample_every: the steps between draws of new points. None keeps the first draw, and "auto"
            draws as often as suits the stage and the options below.
        resampling: `RAD` or `R3`, to draw the equations' points by their residuals.
        batches: split the equations' points into this many mini-batches, one for each step.
        weighting: a rule such as `SelfAdaptive`, or a list of rules, that weights points or terms.
    """

    steps: int | None = None
    _: KW_ONLY
    tolerance: float | None = None
    patience: int | None = None
    points: int | None = None
    boundary_points: int | None = None
    sampler: str = "sobol"
    resample_every: int | Literal["auto"] | None = "auto"
    resampling: Resampling | None = None
    batches: int = 1
    weighting: Weighting | Sequence[Weighting] = ()

    needs_fixed_loss: ClassVar[bool] = False
    """Whether the optimiser must start again whenever points or weights change."""
    evaluates_once: ClassVar[bool] = False
    """Whether a step needs the loss only at the weights that it starts from."""
    refresh_every: ClassVar[int] = 1000
    """The default steps between costly updates: of `RAD`'s points, and of balancing weights."""
    data_weight: ClassVar[float] = 1.0
    """The weight of data beside the equations. Under 1, those bend less to follow noise."""
    condenses: ClassVar[bool] = False
    """Whether a step is costly enough to be worth a pass over every row of a large table."""
    judge_every: ClassVar[int] = 50
    """Steps between looks at the held-out points."""
    default_patience: ClassVar[int] = 2000
    """With `steps=None`, the steps allowed for each halving of the held-out residual."""

    def __post_init__(self) -> None:
        one_of("sampler", self.sampler, SAMPLERS)
        limits = {"points": MAX_POINTS, "boundary_points": MAX_POINTS}
        for name in ("steps", "patience", "resample_every", *limits):
            value = getattr(self, name)
            if value is not None and (name, value) != ("resample_every", "auto"):
                whole_number(name, value, most=limits.get(name, math.inf))
        if self.tolerance is not None:
            positive_number("tolerance", self.tolerance)
        whole_number("batches", self.batches, most=self.points or _FEWEST_DEFAULT_POINTS)
        if not isinstance(self.resampling, Resampling | None):
            raise TypeError(f"resampling must be fp.RAD() or fp.R3(), not {self.resampling!r}.")
        if not all(isinstance(rule, Weighting) for rule in self.rules):
            raise TypeError(
                f"weighting must be rules such as fp.SelfAdaptive(), not {self.weighting!r}."
            )
        if conflict := self._conflict():
            raise ValueError(f"{self.name}: {conflict}")

    def _conflict(self) -> str | None:
        """Why the options are unsound together, if they are."""
        for first, second in combinations(self.rules, 2):
            if first.weighs == second.weighs:
                return f"{first.name} and {second.name} both weight {first.weighs}. Choose one."
        if self.point_rule and (self.resampling or self.redraw_every):
            return (
                f"{self.point_rule.name} keeps a weight for each point, so the points must stay "
                "fixed. Leave out resampling and resample_every."
            )
        if self.resampling and not self.redraw_every:
            return "resampling has no effect with resample_every=None."
        if self.needs_fixed_loss and self.batches > 1:
            return "its memory needs one fixed loss, so it cannot use mini-batches."
        causal = any(rule.weighs == "times" for rule in self.rules)
        if causal and self.needs_fixed_loss and not self.redraw_every:
            return (
                "causal weights would stay frozen, leaving late times untrained. "
                "Give resample_every, at which they are renewed."
            )
        return None

    @property
    def rules(self) -> tuple[Weighting, ...]:
        return (
            tuple(self.weighting)
            if isinstance(self.weighting, list | tuple)
            else (cast(Weighting, self.weighting),)
        )

    @property
    def point_rule(self) -> Weighting | None:
        return next((rule for rule in self.rules if rule.weighs == "points"), None)

    @property
    def redraw_every(self) -> int | None:
        """`resample_every`, with "auto" decided."""
        if self.resample_every != "auto":
            return self.resample_every
        if self.resampling:
            return self.refresh_every if self.resampling.costly or self.needs_fixed_loss else 1
        return None if self.needs_fixed_loss or self.point_rule or self.batches > 1 else 1

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decide its steps as plain data, without the number of steps."""
        return {name: value for name, value in plain_settings(self).items() if name != "steps"}

    @abstractmethod
    def start(self, objective: Objective) -> Stepper:
        """Set the optimiser up on an objective, and return what takes its steps."""

    def obstacle(self, objective: Objective) -> str | None:
        """Why this stage cannot train the objective, and what to do; None if it can."""
        return None

    def point_counts(self, objective: Objective) -> tuple[int, int]:
        """Points for each interior equation and for each other condition."""
        interior = self.points or self.default_points(objective)
        share = 8 if len(objective.problem.axes) <= 2 else 4
        return interior, self.boundary_points or max(interior // share, 32)

    def default_points(self, objective: Objective) -> int:
        """Twice the weights, within limits: with fewer, the loss falls but the error does not."""
        return min(max(2 * objective.network.size, 2048), 8192)
