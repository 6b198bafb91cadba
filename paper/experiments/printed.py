"""The catalogue's problems with their conditions as the papers print them."""

from dataclasses import replace

import flowpinn as fp
from flowpinn.problem.conditions import Context
from flowpinn.problem.constraints import Seam
from flowpinn.problem.symbols import Derivative


class PeriodicInValue(fp.Periodic):
    """Matches values alone, which leaves an equation of higher order with many solutions."""

    def bind(self, name: str, context: Context) -> Seam:
        value = (0,) * len(context.domain.axes)
        matched = {f: Derivative(at, (value,)) for at, f in enumerate(context.vocabulary.fields)}
        return Seam(name, context.domain, self.axis, matched)


def with_printed_losses(problem: fp.Problem) -> fp.Problem:
    """Periodicity in value alone, and a term of its own for each wall."""
    conditions = {}
    for name, condition in problem.conditions.items():
        if isinstance(condition, fp.Periodic):
            conditions[name] = PeriodicInValue(condition.axis)
        elif isinstance(condition, fp.Dirichlet):
            for face in problem.domain.region(condition.on):
                conditions[face] = fp.Dirichlet(face, **condition.values)
        else:
            conditions[name] = condition
    return replace(problem, conditions=conditions)


def without_seams(problem: fp.Problem) -> fp.Problem:
    """For a model with periodic features, whose loss never looks at the seam.

    `fp.HardConstraints` then leaves any corner of the initial values there, as the printed ansatz
    does, where it would otherwise smooth it.
    """
    kept = {name: c for name, c in problem.conditions.items() if not isinstance(c, fp.Periodic)}
    return replace(problem, conditions=kept)
