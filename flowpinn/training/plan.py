"""The stages to run: the defaults, or a user's once they are known to be able to run."""

from collections.abc import Sequence

from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Objective
from flowpinn.training.batch_sampler import shares_points
from flowpinn.training.defaults import PATIENT, default_stages
from flowpinn.training.stage import Stage


def plan(stages: Stage | Sequence[Stage] | None, objective: Objective) -> list[Stage]:
    """A stage that cannot run is refused here, before any other has spent time."""
    if stages is None:
        return default_stages(objective, **PATIENT)
    trainable = bool(objective.network.size and objective.terms)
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
