"""One interface to the derivatives of built-in models and of users' own modules."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.derivatives import DerivativeSet, Rows, Tape, nested_derivatives, nested_rows
from flowpinn.geometry import Sample, Sampler
from flowpinn.models import JetNetwork, Model, ODEFlow, SequenceNetwork, Windowed
from flowpinn.models.enriched import EnrichedEmbedding
from flowpinn.models.unknowns import Unknowns
from flowpinn.problem import Break, Constraint, Problem, State
from flowpinn.problem.boundary_layers import BoundaryLayer
from flowpinn.problem.breaks import smoothness_constraints
from flowpinn.problem.grading import graded
from flowpinn.problem.operators import lean_derivative_set
from flowpinn.problem.spread import Spread, Spreads, Surroundings

_MOST_CHEAP_WEIGHTS = 4000  # past this, a verdict takes a surrogate's Jacobian
_GAUSS_POINTS = 8  # in each panel of an integral, which is about ten digits of a smooth network
_NODES, _ENTRIES = 8192, 2**22  # of an integral and of its Jacobian, that are worked on at once
_MOST_RIDING_ROWS = 1536  # the arithmetic on these takes about as long as a pass's Python


class Network:
    """A pointwise module from `(N, axes)` to `(N, fields)`, seen through its trained weights.

    Those of `unknowns` come last. Without them, a problem's unknowns stay at their first guesses.
    With `only`, it is seen through those parameters alone.
    """

    def __init__(
        self,
        module: nn.Module,
        unknowns: Unknowns | None = None,
        only: Sequence[nn.Parameter] | None = None,
    ) -> None:
        self.module, self.unknowns = module, unknowns
        self._own = [p for p in (module.parameters() if only is None else only) if p.requires_grad]
        self.parameters = self._own + ([] if unknowns is None else [unknowns.to(self.like).shifts])
        self.size = sum(p.numel() for p in self.parameters)
        self.carrier = _carrier(module)
        self.lean_sets: dict[Constraint, DerivativeSet] = {}
        """They hold the numbers in the conditions, so must be cleared if those may have changed."""
        self.spreads = Spreads(_GAUSS_POINTS)
        """The rule of its integrals."""
        self.sequence = module if isinstance(module, SequenceNetwork) else None

    @cached_property
    def breaks(self) -> list[Break]:
        """The planes on which the module may have a corner."""
        return list(dict.fromkeys(each for part in self._enriched for each in part.breaks))

    @cached_property
    def layers(self) -> Sequence[BoundaryLayer]:
        """Its thin layers. Those of windows are their own, and not the whole span's."""
        is_plain = not self._enriched or isinstance(self.module, Windowed)
        return [] if is_plain else self._enriched[0].layers

    @cached_property
    def _enriched(self) -> list[EnrichedEmbedding]:
        return [part for part in self.module.modules() if isinstance(part, EnrichedEmbedding)]

    @staticmethod
    def of(problem: Problem, module: nn.Module) -> "Network":
        """The module with the problem's unknowns, at their first guesses."""
        return Network(module, Unknowns(problem) if problem.unknowns else None)

    def integrating_by(self, spreads: Spreads) -> "Network":
        """The same with another rule for its integrals."""
        other = copy.copy(self)
        other.spreads = spreads
        return other

    @property
    def for_a_verdict(self) -> "Network":
        """The same with a finer rule, which shows the error of the one that it was trained by."""
        return self.integrating_by(Spreads(_GAUSS_POINTS, is_fine=True))

    @property
    def parts(self) -> list["Network"]:
        """The networks whose weights the columns of its Jacobian are, in order."""
        return [self]

    @property
    def scalars(self) -> dict[str, float]:
        """The present value of each of the problem's scalars, in the user's units."""
        return {} if self.unknowns is None else self.unknowns.values()

    def moments(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each field's mean and standard deviation on these points."""
        values = self.module(points)
        return values.mean(dim=0), values.std(dim=0)

    def constraints(self, problem: Problem) -> list[Constraint]:
        """The problem's, and those that forbid the corners which the module could hide."""
        smoothness = smoothness_constraints(problem.constraints, problem.vocabulary, self.breaks)
        return [*problem.constraints, *smoothness]

    def sample(
        self, constraint: Constraint, count: int, sampler: Sampler, breaks: Sequence[Break] = ()
    ) -> Sample:
        """Points for a constraint, like the weights.

        An equation's see into the module's thin layers, and between its breaks and these.
        """
        sample = constraint.sample(count, sampler)
        if constraint.is_equation:
            sample = graded(sample, constraint, self.layers, [*self.breaks, *breaks])
        return sample.to(self.like)

    @property
    def shows_own_errors(self) -> bool:
        """Whether its Jacobian is cheap, and shows the ways in which its fields could be wrong."""
        flow = getattr(self.carrier, "flow", None)  # patches are a `Model` without one
        if not isinstance(self.carrier, Model) or flow is None or isinstance(flow, ODEFlow):
            return False
        whole = all(parameter.requires_grad for parameter in self.module.parameters())
        return whole and self.size <= _MOST_CHEAP_WEIGHTS

    @property
    def like(self) -> Tensor:
        """A tensor in the module's precision and on its device."""
        tensors = chain(self.module.parameters(), self.module.buffers())
        floats = (tensor for tensor in tensors if tensor.is_floating_point())
        return next(floats, torch.empty(0, dtype=torch.float64)).detach()

    def derivatives_for(self, constraint: Constraint) -> DerivativeSet:
        """The fewest streams from which this module gives a constraint's residuals."""
        # Patches are a `Model` without a flow. They find each derivative by itself.
        if not isinstance(self.carrier, JetNetwork) and not hasattr(self.carrier, "flow"):
            return constraint.derivative_set
        if constraint not in self.lean_sets:
            self.lean_sets[constraint] = lean_derivative_set(constraint)
        return self.lean_sets[constraint]

    def state(self, sample: Sample, derivative_set: DerivativeSet) -> State:
        """The fields and the derivatives in `derivative_set` at a sample."""
        return self.state_of(sample, derivative_set, self.stack(sample.points, derivative_set))

    def stack(self, points: Tensor, derivative_set: DerivativeSet) -> Tensor:
        """The same at points `(N, axes)`, as `(streams, N, fields)`."""
        if isinstance(self.module, Windowed):
            return self.module.piecewise(
                lambda part, own: Network(part).stack(own, derivative_set), points
            )
        if self.carrier is not None:
            return self.carrier.derivatives(points, derivative_set)
        return nested_derivatives(self.module, points, derivative_set)

    def joint_states(self, samples: Mapping[Constraint, Sample]) -> dict[Constraint, State]:
        """The states of the first constraint and of small ones on values, if a pass can be shared.

        A pass on few points spends its time in Python, so it is cheaper for them to ride along.
        """
        (first, sample), *rest = samples.items()
        streams, model = self.derivatives_for(first), self.carrier
        riders = {
            c: s
            for c, s in rest
            if not c.derivative_set.order and len(s.points) * len(streams) <= _MOST_RIDING_ROWS
        }
        # The points of an adaptive flow share their steps, and a Jacobian takes each sample alone.
        if not riders or type(model) is not Model or model.flow.adaptive:
            return {}
        others = [each.points for each in riders.values()]
        stack, values = model.derivatives_and_values(sample.points, streams, torch.cat(others))
        parts = values[None].split([*map(len, others)], dim=1)
        return {first: self.state_of(sample, streams, stack)} | {
            c: self.state_of(s, c.derivative_set, part)
            for (c, s), part in zip(riders.items(), parts, strict=True)
        }

    def state_of(self, sample: Sample, derivative_set: DerivativeSet, stack: Tensor) -> State:
        """A stack that is already known, with the present values of the unknowns."""
        unknowns = None if self.unknowns is None else self.unknowns()
        return State(sample, derivative_set, stack, unknowns, self.surroundings())

    def surroundings(self) -> Surroundings:
        return Surroundings(self.spreads, self._at_nodes)

    def _at_nodes(self, spread: Spread) -> Tensor:
        nodes, streams = spread.nodes, spread.remote.derivative_set
        starts = range(0, max(len(nodes.points), 1), _NODES)
        return torch.cat([self.state(nodes[at : at + _NODES], streams).stack for at in starts], 1)

    def pulled(self, spread: Spread, partials: Tensor) -> np.ndarray:
        """The slopes `(M, weights)` of a spread's sums, given those of its terms by the fields."""
        count, streams = len(spread.nodes.points), spread.remote.derivative_set
        picks = partials.any(dim=1).nonzero().tolist() or [[0, 0]]
        gatherings = [spread.gathering(partials[s, :, f], spread.picks, count) for s, f in picks]
        total: Any = 0.0
        for start in range(0, count, step := max(_ENTRIES // self.size, 1)):
            state, gradients = self.linearise(spread.nodes[start : start + step], streams)
            for (stream, field), gathering in zip(picks, gatherings, strict=True):
                cotangent = torch.zeros_like(state.stack)
                cotangent[stream, :, field] = 1
                none = cotangent[0, :, :0]
                rows = torch.cat([none, *(block.dense() for block in gradients(cotangent))], dim=1)
                total = total + gathering[:, start : start + step] @ rows.detach().cpu().numpy()
        return total

    def linearise(
        self, sample: Sample, derivative_set: DerivativeSet
    ) -> tuple[State, Callable[[Tensor], list[Rows]]]:
        """The state, and the map from a cotangent of its stack to per-point gradients.

        Those are one `(N, θ.numel())` block for each trained parameter θ of the module.
        """
        if not self._own:
            return self.state(sample, derivative_set), lambda cotangent: []
        if self.carrier is None or self.sequence is not None:  # a tape has one row for each point
            return self.state(sample, derivative_set), partial(
                nested_rows, self.module, sample.points, derivative_set, parameters=self._own
            )
        tape = Tape()
        with torch.enable_grad():
            stack = self.carrier.derivatives(sample.points, derivative_set, tape)
        return self.state_of(sample, derivative_set, stack), partial(
            tape.rows, stack, parameters=self._own
        )

    def gradients(
        self, sample: Sample, derivative_set: DerivativeSet
    ) -> Callable[[Tensor], list[Rows]]:
        """That map alone."""
        with warnings.catch_warnings(action="ignore"):  # of slow paths that the user did not choose
            rows = self.linearise(sample, derivative_set)[1]

        def quietly(cotangent: Tensor) -> list[Rows]:
            with warnings.catch_warnings(action="ignore"):
                return rows(cotangent)

        return quietly

    def weights(self) -> Tensor:
        """A copy of the trained weights as one vector."""
        return torch.cat([p.detach().reshape(-1) for p in self.parameters])

    @torch.no_grad()
    def assign(self, weights: Tensor) -> None:
        parts = weights.split([p.numel() for p in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))

    def gradient(self, scalar: Tensor, retain_graph: bool = False) -> Tensor:
        """The gradient of a scalar by the trained weights, as one vector."""
        parts = torch.autograd.grad(
            scalar, self.parameters, retain_graph=retain_graph, materialize_grads=True
        )
        return torch.cat([part.reshape(-1) for part in parts])


def _carrier(module: nn.Module) -> Model | JetNetwork | None:
    """The module, if its `derivatives` are those of its `forward`."""
    if isinstance(module, Model):
        return module if module.carries_derivatives else None
    is_whole = type(module).forward is JetNetwork.forward
    return module if isinstance(module, JetNetwork) and is_whole else None
