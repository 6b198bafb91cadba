"""Whether to trust a model, from its residuals on fresh points. The reference takes no part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flowpinn.geometry import TIME, Sampler, Stream, random_stream
from flowpinn.objective.network import Network
from flowpinn.problem import Constraint, Problem, estimate_scales, rms

TOLERANCE = 1e-3
_INTERIOR_POINTS, _BOUNDARY_POINTS = 4096, 1024


@dataclass(frozen=True)
class Verdict:
    """`residuals` are relative, by term; `where` is the point of the worst term's peak."""

    converged: bool
    residuals: Mapping[str, float]
    worst: str
    where: Mapping[str, float]
    doubt: str = ""
    """Why small residuals would prove nothing, if so."""

    @staticmethod
    def worst_of(verdicts: Sequence["Verdict"]) -> "Verdict":
        """The verdict on a whole, from those on its parts."""
        terms = dict.fromkeys(term for verdict in verdicts for term in verdict.residuals)
        residuals = {term: max(v.residuals.get(term, 0) for v in verdicts) for term in terms}
        return replace(max(verdicts, key=lambda v: v.residuals[v.worst]), residuals=residuals)

    def __str__(self) -> str:
        point = ", ".join(f"{axis}={value:.4g}" for axis, value in self.where.items())
        return (
            f"{'converged' if self.converged else 'NOT converged'}: the largest relative residual "
            f"is {self.residuals[self.worst]:.1e}, in {self.worst!r}, peaking at {point}"
        ) + (self.doubt and f"; {self.doubt}")


@torch.no_grad()
def judge(problem: Problem, network: Network, seed: int = 0) -> Verdict:
    """Compare each residual, built-in terms included, with what a 100% error would cause.

    That yardstick is Σ |∂r/∂(∂^α u)| U / L^α, for an error as large as the field's spread U that
    varies slowly, over the domain's half widths L.
    """
    sampler = Sampler(random_stream(Stream.VERDICT, seed))
    interior = problem.domain.sample((), _INTERIOR_POINTS, sampler).to(network.like)
    spreads = network.module(interior.points).std(dim=0)
    # A constant solution has no spread, so the size that the data suggest sets a floor.
    spreads = spreads.maximum(1e-3 * estimate_scales(problem).sizes.to(spreads))
    relative, peaks, equations = {}, {}, 0
    for constraint in problem.constraints:
        count = _BOUNDARY_POINTS if constraint.region else _INTERIOR_POINTS
        sample = constraint.sample(count, sampler).to(network.like)
        state = network.state(sample, constraint.basis)
        for term, (residual, partials) in constraint.linearise(state).items():
            ratio = (rms(residual) / (_gains(constraint, partials) @ spreads)).item()
            relative[term] = 0.0 if not residual.any() else math.inf if math.isnan(ratio) else ratio
            equations += not constraint.region
            peaks[term] = sample.points[residual.abs().argmax()]
    worst = max(relative, key=relative.__getitem__)
    where = dict(zip(problem.axes, peaks[worst].tolist(), strict=True))
    doubt = ""
    if equations < len(problem.fields):
        doubt = f"{equations} equation(s) cannot determine {len(problem.fields)} field(s)"
    return Verdict(relative[worst] <= TOLERANCE and not doubt, relative, worst, where, doubt)


def _gains(constraint: Constraint, partials: Tensor) -> Tensor:
    """The residual that a slow error of unit size causes, for each field."""
    domain, basis = constraint.domain, constraint.basis
    gains = basis.powers(1 / domain.half_widths).to(partials)[:, None] * rms(partials, dim=1)
    if not constraint.region and TIME in domain.axes:
        # An evolution equation sums its residual over time, however large its other terms are.
        orders = partials.new_tensor(basis.indices)[:, domain.axes.index(TIME), None]
        gains = gains * (orders == (orders * (gains > 0)).max())
    return gains.sum(dim=0)
