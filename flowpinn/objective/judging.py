"""The verdict on a network."""

import torch

from flowpinn.geometry import Stream
from flowpinn.objective.network import Network
from flowpinn.objective.sensitivity import Sensitivity
from flowpinn.problem import Problem
from flowpinn.verdict import ResidualMonitor, Uncertainty, Verdict, conclude


def judge(
    problem: Problem, network: Network, seed: int = 0, tolerance: float | None = None
) -> Verdict:
    """Judge a network on fresh points, with the uncertainty that its Jacobian gives."""
    return judge_after(None, problem, network, seed, tolerance)[0]


@torch.inference_mode(False)
def judge_after(
    before: Sensitivity | None,
    problem: Problem,
    network: Network,
    seed: int,
    tolerance: float | None = None,
) -> tuple[Verdict, Sensitivity | None]:
    """The verdict on a window of time, and the sensitivity, if it took one, for the next."""
    network = network.for_a_verdict
    readings = ResidualMonitor(problem, network, Stream.VERDICT, seed).read()
    sensitivity: Sensitivity | None = None

    def uncertainty() -> Uncertainty:
        nonlocal sensitivity
        sensitivity = Sensitivity(problem, network, readings, seed, before)
        return sensitivity.uncertainty

    verdict = conclude(problem, network, readings, uncertainty, tolerance)
    return verdict, sensitivity
