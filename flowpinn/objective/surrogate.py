"""Tangents in which to look for the error of a network whose whole Jacobian will not do."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, Rows
from flowpinn.geometry import Sample, Stream
from flowpinn.models import Rescale, ResPINN
from flowpinn.objective.network import Network
from flowpinn.problem import Problem, State
from flowpinn.verdict import Readings

_OWN_WEIGHTS = 2100  # the biases of the published ResPINN; the estimate costs the cube of this


class SurrogateJacobian(Network):
    """A network's own residuals, with a Jacobian that is neither too costly nor too narrow.

    Its columns are those of the network's smallest parameters, such as its biases, and those of
    a default model. The first have the shape of what the network has learnt, a fast wave for
    instance. The second are smooth, and show what a narrow network cannot represent.
    """

    def __init__(self, problem: Problem, network: Network, readings: Readings) -> None:
        model = ResPINN(problem, breaks=network.breaks, boundary_layers=network.layers)
        super().__init__(model.to(network.like), network.unknowns)
        # Its reach is in units of these sizes, so they must be measured, not guessed.
        assert isinstance(model.output, Rescale)
        model.output.sizes.copy_(readings.sizes)
        self._actual, self._part = network, _through_few_weights(problem, network)
        self.size += self._part.size

    def linearise(
        self, sample: Sample, derivative_set: DerivativeSet
    ) -> tuple[State, Callable[[Tensor], list[Rows]]]:
        with torch.no_grad():
            state = self._actual.state(sample, derivative_set)
        gradients = [part.gradients(sample, derivative_set) for part in self.parts]
        return state, lambda cotangent: [rows for each in gradients for rows in each(cotangent)]

    @property
    def parts(self) -> list[Network]:
        return [self._part, Network(self.module)]


def _through_few_weights(problem: Problem, network: Network) -> Network:
    """The network with its smallest parameters, or with none if torch.func cannot transform it."""
    trained = sorted(Network(network.module).parameters, key=torch.numel)
    count = sum(total <= _OWN_WEIGHTS for total in accumulate(map(torch.numel, trained)))
    part = Network(network.module, only=trained[:count])
    probe = Sample.inside(problem.domain.fixed_points(2, Stream.PROBE)).to(network.like)
    try:
        for streams in (constraint.derivative_set for constraint in problem.constraints):
            ones = probe.points.new_ones(len(streams), 2, len(problem.fields))
            part.gradients(probe, streams)(ones)
    except RuntimeError:
        return Network(network.module, only=[])
    return part
