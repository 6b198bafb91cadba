"""The conditions that users write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import START, TIME
from flowpinn.problem.balance import Balance, balances_in
from flowpinn.problem.constraints import (
    Constraint,
    Exchange,
    PeriodicConstraint,
    Residual,
    RobinConstraint,
    Summary,
    equations_in,
    lower_derivatives,
)
from flowpinn.problem.context import Context, Names
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.periodicity import seam_flux
from flowpinn.problem.symbols import FieldSymbol


class Condition(ABC):
    """Something that a solution must satisfy."""

    @property
    def named_parts(self) -> Names | None:
        """The parts of the shape that it speaks of."""
        return getattr(self, "inside", None)

    @abstractmethod
    def bind(self, name: str, context: Context) -> Constraint:
        """Resolve every name, or raise `ProblemError`."""


class Equation(Condition):
    """A differential equation, or a system of them, stated by a residual that must vanish.

    `Equation(lambda u_t, u_xx: u_t - u_xx)` is the heat equation. One that reads the fields only
    through an `Integral` or an `At` holds just along the axes on which it still depends.

    Args:
        residual: a function of the names, which returns a tensor `(N,)`. For a system, it returns a
            tuple or a dict of them.
        on: the name of a boundary, or a list of them, on which it holds in place of the interior.
        pointwise: True says that a coefficient which jumps, such as k in `k(x) * u_xx`, is meant as
            written: the slope is continuous there, and the flux is not.
        inside: the name of the part of a shape in which alone it holds, or a list of them.
    """

    def __init__(
        self,
        residual: Callable[..., Any],
        on: str | Sequence[str] | None = None,
        *,
        pointwise: bool = False,
        inside: Names | None = None,
    ) -> None:
        if not isinstance(pointwise, bool):
            raise ProblemError(f"pointwise must be True or False, not {pointwise!r}.")
        self.residual, self.on, self.pointwise, self.inside = residual, on, pointwise, inside

    def bind(self, name: str, context: Context) -> Constraint:
        function = Expression(self.residual, context.vocabulary)
        if not function.field_symbols:
            field, axis = context.vocabulary.fields[0], context.vocabulary.axes[0]
            raise ProblemError(
                "an Equation needs a function of a field or its derivatives, "
                f"as in `lambda {field}, {field}_{axis}: {field}_{axis} + {field}`."
            )
        symbols, domain = function.symbols.values(), context.domain
        axes = context.vocabulary.axes_of(symbols)
        is_local = any(isinstance(symbol, FieldSymbol) for symbol in symbols)
        if not is_local and self.on is None and len(axes) < len(domain.axes):
            return Summary(name, domain, function, axes)
        residual = Residual(name, domain, (), function, self.pointwise)
        return context.placed(residual, self.on, context.home(symbols, self.inside, self.on))


class Conservation(Condition):
    """A conservation law, or a system of them, stated as ∂t density + div flux = source.

    For example, `Conservation({"x": lambda x, u_x: -k(x) * u_x}, density=lambda u: u)`. Wherever a
    coefficient jumps, and across a shock, the normal flux is continuous. For a system, each
    function returns a tuple or a dict.

    Args:
        flux: for each axis of space along which something flows, a function of the names.
        density: what is conserved, as a function of the names. Without it, the law is steady.
        source: a number or a function of the names. By default there is none.
        inside: the name of the part of a shape in which alone it holds, or a list of them.
    """

    def __init__(
        self,
        flux: Mapping[str, Value],
        density: Value | None = None,
        source: Value | None = None,
        *,
        inside: Names | None = None,
    ) -> None:
        self.flux, self.density, self.source, self.inside = flux, density, source, inside

    def bind(self, name: str, context: Context) -> Balance:
        domain, vocabulary = context.domain, context.vocabulary
        space = domain.space_axes
        if not isinstance(self.flux, Mapping) or not self.flux:
            raise ProblemError(
                f"expected a flux for each axis, as in flux={{'x': lambda u: u**2 / 2}}, "
                f"but got {self.flux!r}."
            )
        stated: dict[str, Value] = {
            as_listed(axis, space): flux for axis, flux in self.flux.items()
        }
        if other := next((axis for axis in stated if axis not in space), None):
            raise ProblemError(
                f"a flux runs along an axis of space ({', '.join(space)}), not {other!r}. "
                "What changes in time is the density."
            )
        if self.density is not None:
            if TIME not in domain.axes:
                raise ProblemError(f"a density needs an axis named {TIME!r}. Leave it out.")
            stated[TIME] = self.density
        fluxes = {  # a constant changes nothing, and would not fit a system
            domain.axes.index(axis): Expression(flux, vocabulary)
            for axis, flux in stated.items()
            if not isinstance(flux, int | float)
        }
        if not any(flux.field_symbols for flux in fluxes.values()):
            raise ProblemError("a flux or the density must be a function of a field.")
        is_zero = isinstance(self.source, int | float) and not self.source
        source = None if self.source is None or is_zero else Expression(self.source, vocabulary)
        law = Balance(name, domain, fluxes, source)
        symbols = [symbol for function in law.functions for symbol in function.symbols.values()]
        return context.placed(law, None, context.home(symbols, self.inside, None))


class Initial(Condition):
    """Values and velocities at the first time: `Initial(u=lambda x: torch.sin(x), u_t=0)`.

    An equation of order k in time needs k such values.

    Args:
        **values: by the name of a field, a derivative or a derived quantity, a number or a function
            of the names.
    """

    def __init__(self, *unnamed: Value, **values: Value) -> None:
        if unnamed:
            raise ProblemError("Name the field of each initial value, as in fp.Initial(u=…).")
        self.values = values

    def bind(self, name: str, context: Context) -> Constraint:
        if TIME not in context.domain.axes:
            raise ProblemError(
                f"an Initial condition needs an axis named {TIME!r}, but the axes are "
                f"{', '.join(context.domain.axes)}. Add it, or use Dirichlet on a face."
            )
        return context.prescribe(name, START, self.values)


class Dirichlet(Condition):
    """Values on a boundary: `Dirichlet("boundary", u=0)`.

    Args:
        on: the name of a boundary, or a list of them.
        **values: by the name of a field, a number or a function of the names. A derivative, such as
            a beam's `u_xx`, or a derived quantity may be given a value too.
    """

    def __init__(self, on: str | Sequence[str], **values: Value) -> None:
        self.on, self.values = on, values

    def bind(self, name: str, context: Context) -> Constraint:
        return context.prescribe(name, self.on, self.values)


class Neumann(Condition):
    """Outward normal derivatives on a boundary: `Neumann("x_min", u=1)` means -u_x = 1.

    Args:
        on: the name of a boundary, or a list of them.
        **values: by the name of a field u, the value of n·∇u for the outward unit normal n. Each is
            a number or a function of the names.
    """

    def __init__(self, on: str | Sequence[str], **values: Value) -> None:
        self.on, self.values = on, values

    def bind(self, name: str, context: Context) -> Constraint:
        for field in self.values:
            context.field(field)
        fluxes = {f"{field}_n": value for field, value in self.values.items()}
        return context.prescribe(name, self.on, fluxes)


class Robin(Condition):
    """An exchange with the surroundings, a·u + b·u_n = g: `Robin("x_max", u=(a, b, g))`.

    Here u_n is the derivative along the outward unit normal.

    Args:
        on: the name of a boundary, or a list of them.
        **values: by the name of a field, its (a, b, g). Each is a number or a function of the
            names.
    """

    def __init__(self, on: str | Sequence[str], **values: tuple[Value, Value, Value]) -> None:
        self.on, self.values = on, values

    def bind(self, name: str, context: Context) -> Constraint:
        context.require_values(self.values)
        exchanges = {}
        for field, triple in self.values.items():
            context.field(field)
            if not isinstance(triple, tuple | list) or len(triple) != 3:
                raise ProblemError(
                    f"expected {field}=(a, b, g), for a·{field} + b·{field}_n = g, "
                    f"but got {triple!r}."
                )
            a, b, g = (Expression(value, context.vocabulary) for value in triple)
            u, u_n = (Expression.of(each, context.vocabulary) for each in (field, f"{field}_n"))
            exchanges[field] = Exchange(u, u_n, a, b, g)
        robin = RobinConstraint(name, context.domain, (), exchanges)
        return context.placed(robin, self.on, context.home(robin.symbols, None, self.on))


class Periodic(Condition):
    """An axis whose two ends are one place: `Periodic("x")`.

    The value, and every derivative below the equation's order along the axis, match at its ends.
    Where the flux of a `Conservation` differs between the ends, it matches in place of the highest.

    Args:
        axis: the name of the axis, which may be time. Each periodic axis takes its own condition.
        fields: the name of the field that is periodic, or a list of them. By default all are.
    """

    def __init__(self, axis: str, fields: str | Sequence[str] | None = None) -> None:
        self.axis = axis
        self.fields = [fields] if isinstance(fields, str) else fields

    def bind(self, name: str, context: Context) -> Constraint:
        axes = context.domain.axes
        wrapped = as_listed(self.axis, axes)
        if wrapped not in axes:
            raise ProblemError(
                f"{wrapped!r} is not an axis; the axes are {', '.join(axes)}. "
                "Each periodic axis takes a condition of its own."
            )
        axis, vocabulary = axes.index(wrapped), context.vocabulary
        equations = equations_in(context.equations)
        fields = [*map(context.field, self.fields or vocabulary.fields)]
        matched: dict[str, Expression] = {}
        for balance in balances_in(equations):
            flux = seam_flux(balance, axis, len(vocabulary.fields))
            own = {symbol.field for symbol in flux.field_symbols} if flux else set()
            if flux and not own.isdisjoint(fields):
                if not own.issubset(fields):
                    raise ProblemError(
                        f"the flux of {balance.name!r} differs between the ends, so all the fields "
                        "that it reads must be periodic, or none. Change fields=."
                    )
                matched[balance.name] = flux
                equations[equations.index(balance)] = balance.undifferentiated
        unmatched = [] if matched else [(0,) * len(axes)]
        for field in fields:
            indices = lower_derivatives(equations, field, axis) or unmatched
            matched |= Expression.of_derivatives(field, indices, vocabulary)
        return PeriodicConstraint(name, context.domain, wrapped, matched)
