"""A belief that the fields are smooth, for where nothing but data determines them.

Without it, a mode that fits between the observations would follow their noise to any size. So each
field's third derivatives are taken to be white noise, as a smoothing spline's second are. Its
strength is that which the present fields show, which is MacKay's update of the evidence.
"""

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sample
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import Probe
from flowpinn.patches.sites import Site
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Constraint, Problem, State
from flowpinn.problem.symbols import Derivative
from flowpinn.transfer import to_device

DOUBT = 2.0
"""Times the roughness that the data show, which a band allows where they show nothing."""
_ORDER = 3
_SLOWEST = 3.0  # radians over half an axis, at which any field is allowed to vary
# The modes that the data determine, over the root of their number. The result hardly depends on it:
# the shortest wave that is kept goes with its sixth root.
_MODES = 2.0


class Roughness(Constraint):
    """One row for each feature of each cell, whose squares sum to about ∫ |∇³u|² / ω⁶."""

    is_soft = True

    def __init__(self, problem: Problem) -> None:
        value = ((0,) * len(problem.axes),)
        symbols = [Derivative(at, value) for at in range(len(problem.fields))]
        super().__init__("roughness", problem.domain, ("heads",), symbols)
        self._fields = problem.fields
        self._modes = _MODES * sum(len(o.series) * o.draw_size(0) for o in problem.observed) ** 0.5

    def precisions(self, residuals: Tensor, sizes: Tensor) -> Tensor:
        """`(fields,)`, which give the rows `(N, fields)` a deviation of 1."""
        return self._modes**0.5 / sizes / (residuals / sizes).norm(dim=0).max().clamp(min=1)

    def _components(self, state: State) -> dict[str, Tensor]:
        return dict(zip(self._fields, state.stack[0].T, strict=True))


class _Heads(Probe):
    """Reads each entry of each head, times its factor `(cells, width)`."""

    def __init__(self, factors: Tensor) -> None:
        self._factors, self.cells = factors, np.arange(len(factors)).repeat(factors.shape[1])

    def stack(self, heads: Tensor) -> Tensor:
        return (heads.mT * self._factors[..., None]).flatten(0, 1)[None]

    def rows(self, partials: Tensor) -> Tensor:
        picks = self._factors.diag_embed().flatten(0, 1)
        return partials[:, 0].transpose(0, 1).contiguous()[..., None] * picks[:, None, None]


def roughness_site(mesh: Mesh, trunk: Trunk, shares: Tensor) -> Site:
    """For cells with these shares of the domain."""
    problem = mesh.layout.problem
    rates = problem.scales.frequencies.maximum(_SLOWEST / problem.domain.half_widths).numpy()
    indices = tuple(map(tuple, _ORDER * np.eye(trunk.axes, dtype=int)))
    squares = to_device(trunk.nodes[1], shares) @ trunk.at_nodes(indices).square().flatten(1)
    turns = to_device((mesh.cells.frames.halves * rates) ** (-2 * _ORDER), shares)
    probe = _Heads((shares[:, None] * turns @ squares.view(trunk.axes, -1)).sqrt())
    sample = Sample.inside(to_device(mesh.cells.anchors[probe.cells], shares))
    return Site(Roughness(problem), sample, probe, torch.ones_like(sample.points[:, 0]))
