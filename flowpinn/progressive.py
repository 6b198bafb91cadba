"""The progressive residual flow: grow the network, and train only what is new."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence

from flowpinn.arguments import whole_number
from flowpinn.errors import ConvergenceWarning
from flowpinn.models import EulerFlow, Model, ResPINN
from flowpinn.patches import Patches
from flowpinn.problem import Problem
from flowpinn.solution import Solution, StopReason
from flowpinn.solve import solve
from flowpinn.training import Stage

_NO_BLOCKS = (
    "Patches grow by cells, not by blocks, and fp.solve(problem) does that. To grow in depth, "
    "pass a flow: fp.solve_progressively(problem, fp.ResPINN)."
)


def solve_progressively(
    problem: Problem,
    model: Callable[..., Model] = ResPINN,
    stages: Stage | Sequence[Stage] | None = None,
    *,
    rounds: int = 4,
    first_blocks: int = 3,
    added_blocks: int = 2,
    weights: Mapping[str, float] | None = None,
    seed: int = 0,
    seconds: float | None = None,
    progress: bool = True,
) -> list[Solution]:
    """Train a residual flow in rounds, each of which adds blocks and trains only what is new.

    Each round after the first adds blocks and a fresh head to a frozen copy of the last round's
    encoder and blocks.

    Args:
        problem: the problem to solve.
        model: a function such that `model(problem, blocks=…, seed=…)` builds a residual network
            with untied blocks, as `functools.partial(fp.ResPINN, width=12)` does.
        stages: the optimisers that each round runs, as for `solve`.
        rounds: how many rounds to run.
        first_blocks: the number of blocks in the first round.
        added_blocks: the number of blocks that each later round adds.
        weights: the weights of the loss's terms, as for `solve`.
        seed: decides the points and the first weights.
        seconds: a budget of wall time for each round.
        progress: whether to show a progress bar on a terminal or in a notebook.

    Returns:
        A `Solution` for each round. Later rounds leave the earlier ones as they were.
    """
    rounds, added = whole_number("rounds", rounds), whole_number("added_blocks", added_blocks)
    if isinstance(model, Patches) or getattr(model, "func", model) is Patches:
        raise TypeError(_NO_BLOCKS)
    if isinstance(model, Model):
        raise TypeError("The model must grow, so pass a function such as fp.ResPINN, not a model.")
    solutions: list[Solution] = []
    last: Model | None = None
    for blocks in range(first_blocks, first_blocks + rounds * added, added):
        # A copy, in case `model` hands out one output map or embedding every time.
        grown = copy.deepcopy(model(problem, blocks=blocks, seed=seed))
        if isinstance(grown, Patches):
            raise TypeError(_NO_BLOCKS)
        if not isinstance(grown.flow, EulerFlow) or len(grown.flow.fields) != blocks:
            raise ValueError("A progressive flow needs residual blocks with weights of their own.")
        if last is not None:
            _freeze_from(grown, last)
        with warnings.catch_warnings():
            if len(solutions) < rounds - 1:  # early rounds are expected to fall short
                warnings.simplefilter("ignore", ConvergenceWarning)
            solutions.append(
                solve(
                    problem,
                    grown,
                    stages,
                    weights=weights,
                    seed=seed,
                    seconds=seconds,
                    progress=progress,
                )
            )
        if solutions[-1].history.stop_reason is StopReason.INTERRUPTED:
            break
        last = grown
    return solutions


def _freeze_from(grown: Model, last: Model) -> None:
    """Whole modules are frozen, so that trained activations such as the wavelet are too."""
    assert isinstance(grown.flow, EulerFlow)
    assert isinstance(last.flow, EulerFlow)
    ours, theirs = ({**m.flow.settings, "blocks": 0} for m in (grown, last))
    if ours != theirs:
        raise ValueError(
            "Only `blocks` may change between rounds, or frozen blocks would change too."
        )
    parts = zip(
        [grown.embedding, grown.encoder, *grown.flow.fields],
        [last.embedding, last.encoder, *last.flow.fields],
        strict=False,
    )
    for part, trained in parts:
        part.load_state_dict(trained.state_dict())
        part.requires_grad_(False)
