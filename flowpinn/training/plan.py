"""The stages to run: the defaults, or a user's once they are known to be able to run."""

from collections.abc import Sequence

from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Objective
from flowpinn.training.feed import shares_points
from flowpinn.training.first_order import Adam
from flowpinn.training.gauss_newton import WIDE_RESIDUALS, GaussNewton
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.stage import Stage

# Up to here, a step on two residuals for each weight takes a few seconds at most on a laptop.
_QUICK_WEIGHTS = 5000
_FEWEST_POINTS = 256  # for each equation; on fewer, a step fits those points and nothing else


def has_quick_steps(objective: Objective) -> bool:
    """Whether Gauss-Newton is cheap enough on its usual points for remedies to be tried."""
    small = 0 < objective.network.size <= _QUICK_WEIGHTS and bool(objective.terms)
    stage = GaussNewton()
    # Chunks would make a larger Jacobian fit, but not quick.
    quick = small and stage.gigabytes(objective) <= stage.max_gigabytes
    return quick and not stage.obstacle(objective)


def _default(objective: Objective) -> list[Stage]:
    """Gauss-Newton wherever it can run: in equal time it is far ahead on large networks too."""
    if has_quick_steps(objective):
        return [GaussNewton()]
    points = WIDE_RESIDUALS // max(len(objective.equation_terms), 1)
    if objective.network.size and objective.terms and points >= _FEWEST_POINTS:
        stage = GaussNewton(points=points)
        if not stage.obstacle(objective):
            return [stage]
    return [Adam(2000), LBFGS()]


def plan(stages: Stage | Sequence[Stage] | None, objective: Objective) -> list[Stage]:
    """A stage that cannot run is refused here, before any other has spent time."""
    trainable = bool(objective.network.size and objective.terms)
    if stages is None:
        return _default(objective)
    chosen = list(stages) if isinstance(stages, Sequence) else [stages]
    if not chosen or not all(isinstance(stage, Stage) for stage in chosen):
        raise TypeError(f"stages must be a list such as [fp.GaussNewton(100)], not {stages!r}.")
    for before, stage in zip([None, *chosen], chosen, strict=False):
        if trainable and (obstacle := _obstacle(before, stage, objective)):
            raise ValueError(f"{stage.name} cannot run: {obstacle}")
    return chosen


def _obstacle(before: Stage | None, stage: Stage, objective: Objective) -> str | None:
    for rule in stage.rules:
        if obstacle := rule.obstacle(objective.problem):
            return obstacle
    if stage.sampler == "grid":  # which rounds its count, and refuses too few for its dimension
        sampler = Sampler(random_stream(Stream.PROBE), "grid")
        samples = objective.draw(*stage.point_counts(objective), sampler).samples
        if any(len(s.points) < stage.batches for c, s in samples.items() if c.is_equation):
            return f"its grid has fewer points than its {stage.batches} batches."
    inherits = before is not None and shares_points(before, stage, objective)
    if stage.needs_fixed_loss and stage.point_rule and not inherits:
        return (
            f"it can only freeze the weights of {stage.point_rule.name}, not learn them. Put a "
            "stage with the same rule, the same `points` and the same sampler just before it."
        )
    return stage.obstacle(objective)
