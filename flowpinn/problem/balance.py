"""Conservation laws as the solver sees them: ∂t density + div flux = source."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain
from flowpinn.problem.constraints import Constraint, Continuity
from flowpinn.problem.expression import Expression, components
from flowpinn.problem.formulas import total_derivative
from flowpinn.problem.symbols import Normal, State, Symbol, has_normals


class Balance(Constraint):
    """The constraint of a `Conservation`, whose residual is expanded by the chain rule.

    `fluxes` are by axis. The density is the flux along time.
    """

    def __init__(
        self, name: str, domain: Domain, fluxes: Mapping[int, Expression], source: Expression | None
    ) -> None:
        if any(has_normals(flux.symbols.values()) for flux in fluxes.values()):
            raise ProblemError("a flux has no normal. Name each derivative by its axis.")
        self.fluxes, self.source = fluxes, source
        self._terms = [(1, total_derivative(flux, axis)) for axis, flux in fluxes.items()]
        self._terms += [] if source is None else [(-1, source)]
        super().__init__(name, domain, (), (s for _, t in self._terms for s in t.symbols.values()))

    @property
    def functions(self) -> Sequence[Expression]:
        return [*self.fluxes.values(), *([] if self.source is None else [self.source])]

    def _components(self, state: State) -> dict[str, Tensor]:
        results = [(sign, term.columns(state)) for sign, term in self._terms]
        _check_labels([parts for _, parts in results])
        return summed(results)

    def flux_across(self, axes: Sequence[int]) -> Expression | None:
        """Σ n_a flux_a over these axes, for a surface whose normal n has no other component."""
        fluxes = {f"n{axis}′": (axis, self.fluxes[axis]) for axis in axes if axis in self.fluxes}
        if len(axes) == 1 or not fluxes:
            return self.fluxes.get(axes[0])

        def across(**arguments: Tensor) -> dict[str, Tensor]:
            return summed(
                (arguments[n], components(f.on(arguments))) for n, (_, f) in fluxes.items()
            )

        symbols: dict[str, Symbol] = {normal: Normal(axis) for normal, (axis, _) in fluxes.items()}
        for _, flux in fluxes.values():
            symbols |= flux.symbols
        return Expression.of_symbols(symbols, across)

    @property
    def undifferentiated(self) -> Constraint:
        """Its functions as they stand. What they differentiate is continuous where a flux jumps."""
        functions = {str(at): function for at, function in enumerate(self.functions)}
        return Continuity(self.name, self.domain, (), functions)


def balances_in(constraints: Iterable[Constraint]) -> list[Balance]:
    return [constraint for constraint in constraints if isinstance(constraint, Balance)]


def summed(terms: Iterable[tuple[Tensor | float, Mapping[str, Any]]]) -> dict[str, Any]:
    """Σ factor · parts, label by label."""
    total: dict[str, Any] = {}
    for factor, parts in terms:
        for label, part in parts.items():
            total[label] = total[label] + factor * part if label in total else factor * part
    return total


def _check_labels(results: Sequence[Mapping[str, Any]]) -> None:
    """A dict may leave out the laws to which it adds nothing."""
    most = next((parts for parts in results if "" in parts or "0" in parts), None)
    for parts in results:
        if most is not None and parts.keys() != most.keys():
            these, those = (
                "one value" if "" in each else f"({', '.join(each)})"
                for each in sorted([parts, most], key=len)
            )
            raise ProblemError(
                f"one function returns {these} and another {those}. For a system, the density, "
                "each flux and the source return tuples of one length, or all return dicts."
            )
