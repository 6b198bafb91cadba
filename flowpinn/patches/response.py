"""How patches follow a small change of their problem, from the factor of the verdict's step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream, random_stream
from flowpinn.patches.cells import Cells
from flowpinn.patches.collocation import Slab
from flowpinn.patches.estimate import MORE_DEGREES, Evidence
from flowpinn.patches.freedom import sound_factor
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.trunk import Trunk
from flowpinn.patches.variations import PatchVariations
from flowpinn.problem.neighbours import Neighbours

_MOST_LEFT = 1e-3  # of a response, that its residuals may be


@torch.no_grad()
def response(evidence: Evidence, changes: Sequence[Neighbours]) -> PatchVariations:
    """One variation for each change: δ = -J⁺ ∂r/∂p, which in time goes from slab to slab."""
    layout, (trunk, cells, heads), unknowns = evidence.layout, evidence.fields, evidence.unknowns
    rich = Trunk(trunk.axes, trunk.degree + MORE_DEGREES[trunk.axes], heads)
    rng, earlier = random_stream(Stream.SENSITIVITY), None
    parts, moves = list[Cells](), list[Tensor]()
    unmet, met = heads.new_zeros(2, len(changes))
    for chosen, own in cells.slabs(layout.time if layout.marches else None):
        slab = Slab(Mesh(layout, own), trunk, heads[chosen.tolist()])
        linear = evidence.linearised(slab, earlier, rich)
        slopes = torch.stack([each.slope(linear.residual_under) for each in changes], dim=1)
        if moves:
            slopes += linear.inherited(moves[-1])
        factor = sound_factor(linear, rng)[0]
        answers = factor.step(slopes)
        answers += factor.step(slopes + linear.jacobian.times(answers))  # RᵀR squares the rounding
        volume, left = linear.collocation.volume, slopes + linear.jacobian.times(answers)
        errors = (
            torch.stack([linear.by_cell(each) for each in left.T]) / linear.weighing.cell_weights
        )
        unmet += volume.total * errors.square() @ volume.shares
        squares = linear.collocation.mean_squares(answers / linear.units[:, None])
        met += volume.total * squares.sum(dim=0)
        moved, shifts = linear.jacobian.split(answers)
        parts.append(own)
        moves.append(moved.unflatten(1, linear.collocation.shape[1:]))
        earlier = slab
    met += (shifts**2).sum(dim=0)
    if not (unmet <= _MOST_LEFT**2 * met).all():
        raise ProblemError(
            "The cells of this solution are too coarse for its gradient, as they are if a "
            "coefficient does next to nothing. Give it a larger value, or tighten the tolerance."
        )
    shifts = shifts if unknowns is None else shifts * unknowns.slopes()[:, None]
    whole = Cells.joined(parts), rich.degree, torch.cat(moves).cpu()
    return PatchVariations(shifts.cpu(), layout.problem, *whole)
