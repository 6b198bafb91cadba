"""How patches follow a small change of their problem, from the factor of the verdict's step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowpinn.geometry import Stream, random_stream
from flowpinn.patches.cells import Cells
from flowpinn.patches.collocation import Slab
from flowpinn.patches.estimate import MORE_DEGREES, Evidence
from flowpinn.patches.freedom import sound_factor
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.trunk import Trunk
from flowpinn.patches.variations import PatchVariations
from flowpinn.problem.neighbours import Neighbours


@torch.no_grad()
def response(evidence: Evidence, changes: Sequence[Neighbours]) -> PatchVariations:
    """One variation for each change: δ = -J⁺ ∂r/∂p, which in time goes from slab to slab."""
    layout, (trunk, cells, heads), unknowns = evidence.layout, evidence.fields, evidence.unknowns
    rich = Trunk(trunk.axes, trunk.degree + MORE_DEGREES[trunk.axes], heads)
    rng, earlier = random_stream(Stream.SENSITIVITY), None
    parts, moves = list[Cells](), list[Tensor]()
    for chosen, own in cells.slabs(layout.time if layout.marches else None):
        slab = Slab(Mesh(layout, own), trunk, heads[chosen.tolist()])
        linear = evidence.linearised(slab, earlier, rich)
        slopes = torch.stack([each.slope(linear.residual_under) for each in changes], dim=1)
        if moves:
            slopes += linear.inherited(moves[-1])
        factor = sound_factor(linear, rng)[0]
        answers = factor.step(slopes)
        answers += factor.step(slopes + linear.jacobian.times(answers))  # RᵀR squares the rounding
        moved, shifts = linear.jacobian.split(answers)
        parts.append(own)
        moves.append(moved.unflatten(1, linear.collocation.shape[1:]))
        earlier = slab
    shifts = shifts if unknowns is None else shifts * unknowns.slopes()[:, None]
    whole = Cells.joined(parts), rich.degree, torch.cat(moves).cpu()
    return PatchVariations(shifts.cpu(), layout.problem, *whole)
