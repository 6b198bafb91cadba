"""A domain, fields, and the conditions on them."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from flowpinn.arguments import one_of
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Stream
from flowpinn.geometry.parts import Partition
from flowpinn.geometry.surfaces import Surface
from flowpinn.problem.binding import Binding, Definition
from flowpinn.problem.breaks import Break, find_breaks
from flowpinn.problem.checks import check_constraints, first_non_finite
from flowpinn.problem.conditions import Condition
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.context import Context
from flowpinn.problem.costs import Cost, bounds_of
from flowpinn.problem.expression import Expression, Value, as_column, error_context
from flowpinn.problem.fields import Field, Fields
from flowpinn.problem.flux_checks import check_fluxes
from flowpinn.problem.flux_jumps import flux_jumps
from flowpinn.problem.implied import implied_equations
from flowpinn.problem.impulses import Source, check_clear
from flowpinn.problem.interfaces import InterfaceConstraint
from flowpinn.problem.law import Law, UnknownFunction
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.observed import Observed
from flowpinn.problem.periodicity import wraps_smoothly
from flowpinn.problem.portable import Portable
from flowpinn.problem.prior import Prior
from flowpinn.problem.scales import Scales, estimate_scales
from flowpinn.problem.seams import Seams, find_seams, obstacle_to_seams
from flowpinn.problem.snapshot import Snapshot, captured_numbers, take_snapshot
from flowpinn.problem.soft import Soft
from flowpinn.problem.spread import Summed
from flowpinn.problem.switches import Switches, find_switches
from flowpinn.problem.symbols import State, everywhere
from flowpinn.problem.transmission import implied_joints
from flowpinn.problem.unknown import Unknown

_GUESS_POINTS = 64


@dataclass(frozen=True, eq=False)
class Problem(Portable):
    """A differential equation with its domain and conditions, stated once for every solver.

    Its functions ask for what they need by the names of their parameters: a coordinate `x`, a field
    `u`, a derivative such as `u_xx`, `lap_u` or `u_n`, an unknown, or a derived quantity. Each gets
    a tensor `(N,)`, or a scalar one for an unknown number. A problem is immutable, and is checked
    when it is built.

    Args:
        domain: a shape, such as a `Box`. Its axis `t`, if it has one, is time.
        fields: the names of the functions to solve for, or a dict from those to a `Field` each.
        conditions: by a name of your choice, each equation, initial or boundary condition, table of
            `Data` or cost.
        unknowns: by name, each `Unknown` number and each `UnknownFunction` to recover.
        reference: a function of the coordinates that returns the known solution, as a tensor, a
            tuple of them or a dict by field. It is used for scoring only, and no solver reads it.
        derived: by name, quantities that may then be asked for like fields. Each is a function of
            the names, a number, or an `Integral`, `At` or `Delta`.

    Attributes:
        scalars: every number that a solver finds: the unknowns, with each function as its
            coefficients.
        prior: what a solver is to believe of those, beside the data.
        first_guesses: the guess of each field that has one.

    Raises:
        ProblemError: if a name is unknown, a function fails on made-up fields, or the conditions
            leave the start open.
    """

    domain: Domain
    fields: Sequence[str]
    conditions: Mapping[str, Condition]
    _: KW_ONLY
    unknowns: Mapping[str, Unknown | UnknownFunction] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    derived: Mapping[str, Definition] = field(default_factory=dict)
    scalars: Mapping[str, Unknown] = field(init=False, repr=False)
    prior: Prior | None = field(init=False, repr=False, default=None)
    context: Context = field(init=False, repr=False)
    sources: Sequence[Source] = field(init=False, repr=False)
    constraints: tuple[Constraint, ...] = field(init=False, repr=False)
    first_guesses: Mapping[str, Expression] = field(init=False, repr=False)
    snapshots: Mapping[str, Snapshot] = field(init=False, repr=False)
    _reference_numbers: Mapping[str, str] = field(init=False, repr=False)

    @torch.inference_mode(False)
    def __post_init__(self) -> None:
        self._check_kinds()
        fields = Fields.of(self.fields)
        object.__setattr__(self, "fields", fields)
        object.__setattr__(self, "conditions", MappingProxyType(dict(self.conditions)))
        object.__setattr__(self, "unknowns", MappingProxyType(dict(self.unknowns or {})))
        scalars = dict[str, Unknown]()
        for name, each in self.unknowns.items():
            scalars |= {name: each} if isinstance(each, Unknown) else each.scalars(name)
        object.__setattr__(self, "scalars", scalars)
        guesses = {name: unknown.guess for name, unknown in scalars.items()}
        object.__setattr__(self, "derived", MappingProxyType(dict(self.derived or {})))
        stated = self.domain, fields, self.conditions, guesses, self.derived, self.laws
        binding = Binding(*stated, lambda: self.surfaces)
        object.__setattr__(self, "context", binding.context)
        object.__setattr__(self, "sources", binding.sources)
        object.__setattr__(self, "constraints", (*binding.constraints(),))
        check_constraints(self.constraints, self.vocabulary)
        self._check_aims()
        count = sum(len(each.series) * each.draw_size(0) for each in self.observed)
        for observed in self.observed:
            observed.freedom = max(count - len(self.unknowns), 1) / count
        self._add(bounds_of(self.context, self.options))
        context = replace(self.context, equations=self.constraints)
        self._add(implied_joints(context, self.constraints))
        self._add(implied_equations(context, self.constraints))
        # A source's singular part switches too, but there the flux must jump.
        plain = binding.without_sources
        surveyed = plain or replace(self.context, equations=self.constraints)
        switches = cache(find_switches) if plain else self.switches
        self._add(flux_jumps(self.constraints, self.vocabulary, surveyed, switches))
        check_fluxes(surveyed, self.interfaces)
        check_clear(self.sources, self.interfaces)
        object.__setattr__(self, "snapshots", self.take_snapshots(guesses))
        object.__setattr__(self, "_reference_numbers", captured_numbers(self.reference))
        if self.reference is not None:
            self._reference_expression()
        stated_guesses = ((name, each.guess) for name, each in self.options.items())
        first_guesses = {n: self._bound_guess(n, g) for n, g in stated_guesses if g is not None}
        object.__setattr__(self, "first_guesses", first_guesses)

    def _add(self, implied: Iterable[Constraint]) -> None:
        added = [each for each in implied if each.symbols]
        if taken := {each.name for each in added} & self.conditions.keys():
            raise ProblemError(f"The name {min(taken)!r} is needed. Rename that condition.")
        object.__setattr__(self, "constraints", (*self.constraints, *added))

    def _check_aims(self) -> None:
        if self.costs and self.observed:
            raise ProblemError(
                "fp.Minimize cannot be weighed against fp.Data. To keep what data determine "
                "smooth, make it an fp.UnknownFunction. Otherwise fit first, and then minimise."
            )
        if self.laws and not self.observed:
            raise ProblemError(
                f"The unknown function {min(self.laws)!r} needs fp.Data. A function that other "
                "conditions or a cost determine is a field, which may have fewer axes."
            )
        for name, options in self.options.items():
            if options.bounds != (None, None) and not self.costs:
                raise ProblemError(
                    f"The field {name!r} has bounds, but only fp.Minimize can keep to those. "
                    "Leave them out, or use positive=True."
                )

    @cached_property
    def laws(self) -> Mapping[str, Law]:
        """The unknown functions, as a solve begins with them."""
        return {name: u.law for name, u in self.unknowns.items() if isinstance(u, UnknownFunction)}

    def scalar_indices(self, names: Iterable[str]) -> list[int]:
        """The position of each name in `scalars`. That of an unknown function is its level's."""
        return [*map([*self.scalars].index, names)]

    @property
    def vocabulary(self) -> Vocabulary:
        """The names that its functions may ask for, with their meanings."""
        return self.context.vocabulary

    @property
    def partition(self) -> Partition | None:
        """The parts of the domain that it names, if any."""
        return self.context.partition

    @property
    def options(self) -> Mapping[str, Field]:
        """The `Field` of each field, by name, if they were stated as a dict."""
        return Fields.of(self.fields).options

    @property
    def remotes(self) -> list[Summed]:
        """The integrals and the values elsewhere that its constraints read, at any depth."""
        read = everywhere(remote for each in self.constraints for remote in each.remotes)
        return [*dict.fromkeys(symbol for symbol in read if isinstance(symbol, Summed))]

    def _bound_guess(self, name: str, guess: Value) -> Expression:
        with error_context(f"The guess of {name!r}"):
            if not (expression := Expression(guess, self.vocabulary)).is_fixed:
                raise ProblemError(f"it may depend only on {', '.join(self.axes)}.")
            points = self.domain.fixed_points(_GUESS_POINTS, Stream.PROBE)
            if found := first_non_finite(values := expression.at(points), points, self.domain):
                raise ProblemError(f"it must be finite, but it is {found}.")
            if self.options[name].positive and not (values.min() >= 0 and values.any()):
                raise ProblemError("it must be positive, as the field is.")
        return expression

    @property
    def axes(self) -> tuple[str, ...]:
        """The coordinates, in the order of a model's inputs."""
        return self.domain.axes

    @cached_property
    def periodic_axes(self) -> tuple[str, ...]:
        """The axes along which the solution is smoothly periodic, so that a model may be too."""
        return tuple(
            axis for axis in self.axes if wraps_smoothly(self.constraints, len(self.fields), axis)
        )

    @cached_property
    def breaks(self) -> tuple[Break, ...]:
        """The planes on which an equation jumps, as (axis, position), other than interfaces."""
        return find_breaks(self.constraints, self.vocabulary, self.switches)

    @cached_property
    def seams(self) -> Seams:
        """The interfaces, and the surfaces on which a condition switches. For up to three axes."""
        planes = [plane for source in self.sources for plane in source.planes]
        return find_seams(self.located, self.switches, self.partition, planes)

    @property
    def located(self) -> list[Constraint]:
        """The constraints, with each cost as an equation in its place."""
        return [constraint.located for constraint in self.constraints]

    @property
    def surfaces(self) -> list[Surface]:
        """Those of its seams, as far as they can be traced."""
        if obstacle_to_seams(self.located, self.switches):
            return self.partition.surfaces if self.partition else []
        return [*self.seams.flats, *(s for level in self.seams.levels for s in level.surfaces)]

    def switches(self, constraint: Constraint) -> Sequence[Switches]:
        """The functions of the coordinates on whose signs one of the constraints switches."""
        if constraint.name not in self._switches:
            self._switches[constraint.name] = find_switches(constraint.located)
        return self._switches[constraint.name]

    @cached_property
    def _switches(self) -> dict[str, Sequence[Switches]]:
        return {}

    @cached_property
    def scales(self) -> Scales:
        """Guesses at the solution's offsets, sizes and frequencies, from the conditions alone."""
        with torch.inference_mode(False):
            return estimate_scales(self)

    @property
    def observed(self) -> list[Observed]:
        """The constraints that are data."""
        return [constraint for constraint in self.constraints if isinstance(constraint, Observed)]

    @property
    def costs(self) -> list[Cost]:
        """The constraints that are minimised: each `Minimize`, and the bounds of any field."""
        return [constraint for constraint in self.constraints if isinstance(constraint, Cost)]

    @property
    def soft(self) -> list[Soft]:
        """The data, the costs and any prior."""
        return [*self.observed, *self.costs, *([] if self.prior is None else [self.prior])]

    @property
    def interfaces(self) -> list[InterfaceConstraint]:
        """The constraints that lie on an interface, stated or implied by a flux."""
        return [
            constraint
            for constraint in self.constraints
            if isinstance(constraint, InterfaceConstraint)
        ]

    def with_guesses(self, guesses: Mapping[str, Any]) -> "Problem":
        """The same problem with other first guesses for some of its unknowns.

        Args:
            guesses: values by name, such as the `unknowns` or the `scalars` of a solution.
        """
        changed, laws = dict[str, Any](), self.laws
        for name in (name for name in guesses if name in self.unknowns or name not in self.scalars):
            unknown, guess = self.unknowns[one_of("An unknown", name, self.unknowns)], guesses[name]
            if isinstance(unknown, UnknownFunction) and f"{name}[1]" in guesses:
                guess = laws[name].with_coefficients([guesses[n] for n in unknown.scalars(name)])
            changed[name] = replace(unknown, guess=guess)
        if not changed:
            return self
        self.check_unchanged()
        return replace(self, unknowns={**self.unknowns, **changed}).with_prior(self.prior)

    def with_prior(self, prior: Prior | None) -> "Problem":
        """The same problem with another belief about its scalars, or with none."""
        other = copy.copy(self)
        object.__setattr__(other, "prior", prior)
        return other

    def take_snapshots(self, scalars: Mapping[str, float]) -> dict[str, Snapshot]:
        """A snapshot of each condition's functions as they are now, at these values of the scalars.

        `snapshots` has those that were taken when the problem was built.
        """
        values = torch.tensor([scalars[name] for name in self.scalars], dtype=torch.float64)
        return {
            constraint.name: take_snapshot(constraint, len(self.fields), values)
            for constraint in self.constraints
            if not isinstance(constraint, Observed)
        }

    def changed_condition(self) -> str | None:
        """The name of a condition whose functions return other values than they first did."""
        now = self.take_snapshots(self.vocabulary.guesses)
        return next((name for name in now if not now[name].repeats(self.snapshots[name])), None)

    def as_it_stands(self) -> "Problem":
        """Itself, or built anew if training has moved a tensor that its functions read."""
        return replace(self) if self.changed_condition() else self

    def check_unchanged(self) -> None:
        """Raise `ProblemError` if one of its functions reads a variable that has changed."""
        if name := self.changed_condition():
            raise ProblemError(
                f"Condition {name!r} has changed since the problem was built: one of its functions "
                "reads a variable that now has another value, as that of a loop does. Bind the "
                "value with a default, as in `lambda u, k=k: …`, or build the problem again."
            )

    def reference_values(self, points: Tensor) -> dict[str, Tensor]:
        """The reference at points `(N, axes)`, as a tensor `(N,)` for each field that it gives."""
        expression = self._reference_expression()
        # A reference may take minutes to compute, so it has no snapshot.
        for name, now in captured_numbers(self.reference).items():
            if now != (then := self._reference_numbers.get(name, now)):
                raise ProblemError(
                    f"The reference reads {name}, which was {then} when the problem was built and "
                    f"is now {now}. Bind it with a default, as in `lambda x, {name}={name}: …`."
                )
        state = State.of_points(points)
        with error_context("The reference"):
            result = expression(state)
            if not isinstance(result, Mapping):
                parts = result if isinstance(result, tuple | list) else [result]
                if len(parts) != len(self.fields):
                    raise ProblemError(
                        f"expected a value for each of {', '.join(self.fields)}, "
                        f"but got {len(parts)}. Return a dict by field."
                    )
                result = dict(zip(self.fields, parts, strict=True))
            for name in result:
                self.context.field(name)
            return {name: as_column(values, state) for name, values in result.items()}

    def _reference_expression(self) -> Expression:
        if self.reference is None:
            raise ProblemError("This problem has no reference. Pass reference=… to fp.Problem.")
        with error_context("The reference"):
            expression = Expression(self.reference, Vocabulary(self.domain, self.fields))
            if expression.field_symbols:
                raise ProblemError(f"it may depend only on {', '.join(self.axes)}, not on a field.")
        return expression

    def _check_kinds(self) -> None:
        if not isinstance(self.domain, Domain):
            raise ProblemError(f"Expected a domain such as fp.Box(x=(0, 1)), not {self.domain!r}.")
        if not isinstance(self.derived, Mapping | None):
            raise ProblemError(
                f"`derived` is a dict such as {{'q': lambda u_x: -u_x}}, not {self.derived!r}."
            )
        if not isinstance(self.conditions, Mapping) or not self.conditions:
            raise ProblemError(
                "Expected a dict of named conditions, such as {'heat': fp.Equation(…)}, "
                f"not {self.conditions!r}."
            )
        unknowns = {} if self.unknowns is None else self.unknowns
        if not isinstance(unknowns, Mapping) or not all(
            isinstance(unknown, Unknown | UnknownFunction) for unknown in unknowns.values()
        ):
            raise ProblemError(
                f"Expected unknowns such as {{'k': fp.Unknown(1.0)}}, not {self.unknowns!r}."
            )
        for name, condition in self.conditions.items():
            if not isinstance(name, str) or not isinstance(condition, Condition):
                raise ProblemError(
                    f"Condition {name!r}: expected a name in quotes and a condition such as "
                    f"fp.Equation(…) or fp.Initial(…), but got {type(condition).__name__}."
                )
