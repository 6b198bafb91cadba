"""What an optimal control minimises, and the bounds on a control."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Sampler, Stream
from flowpinn.geometry.cubature import Cubature
from flowpinn.problem.conditions import Condition
from flowpinn.problem.constraints import Evaluated
from flowpinn.problem.context import Context, Names
from flowpinn.problem.expression import Expression
from flowpinn.problem.fields import Field
from flowpinn.problem.integrals import reach_of
from flowpinn.problem.soft import Misfits, Observations, Soft
from flowpinn.problem.symbols import State

_COST = "a cost"  # its region, so that nothing takes it for an equation or a boundary condition
# A flow's rule has so many boxes along each of one, two or more axes, and so many points in each.
_PANELS, _GAUSS_POINTS = {1: 32, 2: 4}, 8


class Minimize(Condition):
    """A cost: of all fields that meet the other conditions, take those with the least ∫ Σ f².

    For example, `Minimize(lambda x, u, f: (u - x, 0.01 * f))` brings u near x with a small control
    f. Several such conditions add up. A problem cannot have both a cost and `Data`.

    Args:
        function: a function of the names, which returns f, or a tuple or a dict of several.
        on: a boundary such as "t_max", or a list of them, over which the integral runs. By default
            it runs over all axes.
        inside: the name of the part of a shape to which the integral keeps, or a list of them.
    """

    def __init__(
        self, function: Callable[..., Any], on: Names | None = None, *, inside: Names | None = None
    ) -> None:
        self.function, self.on, self.inside = function, on, inside

    def bind(self, name: str, context: Context) -> "Cost":
        function = Expression(self.function, context.vocabulary)
        if function.is_fixed:
            field = context.vocabulary.fields[0]
            raise ProblemError(
                f"Minimize needs a function of a field or an unknown, as in "
                f"`lambda {field}: {field} - 1`."
            )
        return Cost(name, context, function, self.on, self.inside)


class Cost(Soft):
    """The constraint of `Minimize`. The mean square of its residuals on a sample is its integral.

    Attributes:
        is_bound: whether it is only the excess of a control over its bounds.
    """

    is_bound = False

    def __init__(
        self,
        name: str,
        context: Context,
        function: Expression,
        on: Names | None = None,
        inside: Names | None = None,
    ) -> None:
        domain, symbols = context.domain, function.symbols.values()
        self._reach = reach_of(context, function, set(range(len(domain.axes))), on, inside)
        integrand = Evaluated(name, domain, (), function)
        self._integrand = context.placed(integrand, on, self._reach.parts)
        super().__init__(name, domain, (_COST,), symbols)

    @property
    def located(self) -> Evaluated:
        """The same function as an equation, on the region over which it is integrated."""
        return self._integrand

    def on(self, cubature: Cubature, count: int) -> Observations:
        """Its nodes, at `count` Gauss points along each side of a cubature's boxes."""
        anywhere = self.domain.fixed_points(1, Stream.PROBE).numpy()
        nodes = cubature.sums(anywhere, self._reach, count).nodes
        points, normals, weights = map(torch.from_numpy, nodes[:3])
        factors = (len(weights) * weights[:, None]).sqrt()
        return Observations(points, normals, 0 * factors, factors)

    def condensed(self, misfits: Misfits) -> Observations:
        return self._lattice

    def sample(self, count: int, sampler: Sampler) -> Observations:
        sample = self.located.sample(count, sampler)
        factors = torch.full_like(sample.points[:, :1], self.measure**0.5)
        return Observations(sample.points, sample.normals, 0 * factors, factors)

    @cached_property
    def measure(self) -> float:
        """That of the place over which it is integrated."""
        return self._lattice.factors.square().mean().item()

    @cached_property
    def _lattice(self) -> Observations:
        parts, panels = self._reach.parts, _PANELS.get(len(self.domain.axes), 2)
        surfaces = parts.partition.surfaces if parts else ()
        return self.on(Cubature.around(self.domain, surfaces, panels), _GAUSS_POINTS)

    def _components(self, state: State) -> dict[str, Tensor]:
        assert isinstance(state.sample, Observations)
        factors = state.sample.factors[:, 0]
        return {label: factors * part for label, part in self.located._components(state).items()}


def bounds_of(context: Context, options: Mapping[str, Field]) -> Iterator[Cost]:
    """For each field with bounds, the cost of passing them."""
    for name, field in options.items():
        if field.bounds != (None, None):
            value = Expression.of(name, context.vocabulary)
            excess = Expression.combined(lambda u, ends=field.bounds: u - u.clamp(*ends), value)
            cost = Cost(f"bounds of {name}", context, excess)
            cost.is_bound = cost.is_implied = True
            yield cost
