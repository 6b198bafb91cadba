"""ψ + φ·u."""

import math
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from flowpinn.arguments import one_of, positive_number
from flowpinn.derivatives import DerivativeSet, Jet, nested_derivatives
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Stream, with_coordinate
from flowpinn.models.hard.faces import FaceValue, FieldFaces, Function, field_faces
from flowpinn.models.hard.formulas import Formula, own_formulas
from flowpinn.models.hard.seams import (
    SeamJumps,
    is_periodic,
    periodic_axes,
    seam_jumps,
    spreading_rates,
)
from flowpinn.models.outputs import OutputMap
from flowpinn.problem import Problem

MAX_WALLED_AXES = 4  # each one triples the cost of ψ
_PROBE_POINTS = 64


class HardConstraints(OutputMap):
    """An output map under which initial and Dirichlet values hold exactly, whatever the weights.

    Each field is ψ + φ·u for the head's value u, where ψ meets the initial and Dirichlet values and
    φ vanishes there. With τ the time since the start, ψ begins as e^{-Cτ} u0, or as e^{-Cτ} (u0 + τ
    (v0 + C u0)) given a velocity v0, and is then corrected linearly across each axis to meet the
    walls. φ is a ramp in time, squared given a velocity, times the distances to the walls in half
    widths. Only smooth values on whole faces of the bounding box are built in, and the others are
    left to the loss.

    Args:
        problem: the problem whose conditions are built in.
        decay: the rate C. By default it is that at which the solution is expected to change.
        ramp: "saturating" for 1 - e^{-Cτ}, or "linear" for τ over the span of time.
        initial: False leaves the initial values to the loss.
        dirichlet: False leaves the Dirichlet values to the loss.
        psi: a function of the coordinates, or a dict of them by field, to take in place of that ψ.
        phi: the same for φ. The two must be given together.
        scaled: whether ψ decays towards the field's expected level, and φ has the field's expected
            size. False leaves both out, and makes the linear ramp τ itself.
    """

    offsets: Tensor
    sizes: Tensor
    decay: Tensor
    spreading: Tensor

    def __init__(
        self,
        problem: Problem,
        *,
        decay: float | None = None,
        ramp: str = "saturating",
        initial: bool = True,
        dirichlet: bool = True,
        psi: Formula | None = None,
        phi: Formula | None = None,
        scaled: bool = True,
    ) -> None:
        super().__init__()
        self._ramp = one_of("ramp", ramp, ("saturating", "linear"))
        if decay is not None:
            decay = 0.0 if decay == 0 and ramp == "linear" else positive_number("decay", decay)
        options = {"initial": bool(initial), "dirichlet": bool(dirichlet), "scaled": bool(scaled)}
        self.settings = {"decay": decay, "ramp": ramp} | options
        self._bounds, self._scaled = list(problem.domain.bounds.values()), scaled
        self._time = problem.axes.index(TIME) if TIME in problem.axes else 0

        scales = problem.scales
        probe = problem.domain.fixed_points(_PROBE_POINTS, Stream.PROBE)
        self._own = own_formulas(problem, psi, phi, probe)
        if self._own:
            self.settings = None
        rate = scales.frequencies[self._time].item() if decay is None else decay
        self.register_buffer("decay", torch.tensor(rate, dtype=torch.float64))
        self.register_buffer("offsets", scales.offsets * scaled)
        self.register_buffer(
            "sizes", scales.sizes.clone() if scaled else torch.ones_like(scales.sizes)
        )
        self.register_buffer("spreading", spreading_rates(problem, scales, probe))

        self._faces: list[FieldFaces] = []
        self.seam_jumps: dict[FaceValue, list[SeamJumps]] = {}
        for field, size in enumerate(scales.sizes.tolist()):
            ours = field not in self._own
            faces = field_faces(problem, field, initial and ours, dirichlet and ours, probe, size)
            if len(faces.walls) > MAX_WALLED_AXES:
                raise ProblemError(
                    f"Dirichlet values can be built in on up to {MAX_WALLED_AXES} axes, not "
                    f"{len(faces.walls)}. Pass dirichlet=False, or your own psi and phi."
                )
            self._faces.append(faces)
            for face in faces.start:
                found = (
                    seam_jumps(problem, field, seam, face, probe, scales)
                    for seam in periodic_axes(problem)
                )
                self.seam_jumps[face] = [each for each in found if each.jumps]
        self.broken_seams = {
            problem.axes[seam.axis]
            for seam, field, f in product(
                periodic_axes(problem), range(len(self._faces)), (self.psi, self.phi)
            )
            if not is_periodic(problem, field, seam, partial(f, field), probe, scales)
        }

    def forward(self, points: Tensor, head: Tensor) -> Tensor:
        psi, phi = self._factors(points).chunk(2, dim=1)
        return psi + phi * head

    def carry(self, points: Tensor, head: Jet) -> Jet:
        psi, phi = self._stack(points, head.derivative_set).chunk(2, dim=2)
        return head.multiply(head.like(phi)).add(head.like(psi))

    def psi(self, field: int, points: Tensor) -> Tensor:
        """ψ of the field with this index, `(N,)`, at points `(N, axes)`."""
        if field in self._own:
            return self._own[field][0].at(points)
        function: Function = partial(self._from_start, field)
        for walls in self._faces[field].walls.values():
            function = partial(_meet_walls, function, walls)
        return function(points)

    def phi(self, field: int, points: Tensor) -> Tensor:
        """φ of the field with this index, `(N,)`, at points `(N, axes)`."""
        if field in self._own:
            return self.sizes[field] * self._own[field][1].at(points)
        faces, phi = self._faces[field], self.sizes[field].to(points).expand(len(points))
        if faces.start:
            start, end = self._bounds[self._time]
            elapsed = points[:, self._time] - start
            if self._ramp == "linear":
                ramp = elapsed / (end - start) if self._scaled else elapsed
            else:
                ramp = -torch.expm1(-self.decay * elapsed)
            for _ in faces.start:
                phi = phi * ramp
        for axis, walls in faces.walls.items():
            low, high = self._bounds[axis]
            for wall in walls:
                inward = (low + high) / 2 - wall.position
                phi = phi * (points[:, axis] - wall.position) / inward
        return phi

    def _from_start(self, field: int, points: Tensor) -> Tensor:
        """e^{-Cτ} times the Taylor polynomial of e^{Cτ} u that the initial data give."""
        start, offset = self._faces[field].start, self.offsets[field]
        if not start:
            return offset.to(points).expand(len(points))
        data = [self._smoothed(field, face)(points) for face in start]
        data[0] = data[0] - offset
        elapsed = points[:, self._time] - self._bounds[self._time][0]
        polynomial = data[0]
        for j in range(1, len(data)):
            term = sum(math.comb(j, i) * self.decay ** (j - i) * data[i] for i in range(j + 1))
            polynomial = polynomial + term * elapsed**j / math.factorial(j)
        return offset + torch.exp(-self.decay * elapsed) * polynomial

    def _smoothed(self, field: int, face: FaceValue) -> Function:
        def spread(axis: int, points: Tensor) -> Tensor:
            start, end = self._bounds[self._time]
            fraction = ((points[:, self._time] - start) / (end - start)).clamp(min=0)
            return self.spreading[field, axis] * fraction ** len(self._faces[field].start)

        function: Function = face
        for each in self.seam_jumps[face]:
            function = partial(each.rounded, function, partial(spread, each.seam.axis))
        return function

    def _factors(self, points: Tensor) -> Tensor:
        """ψ for each field, then φ for each, as `(N, 2·fields)`."""
        fields = range(len(self._faces))
        return torch.stack([f(at, points) for f in (self.psi, self.phi) for at in fields], dim=1)

    @cached_property
    def _stacks(self) -> WeakIdKeyDictionary:
        return WeakIdKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_stacks"}

    def _stack(self, points: Tensor, derivative_set: DerivativeSet) -> Tensor:
        """ψ and φ have no weights, so their derivatives are kept for as long as the points live."""
        if points.requires_grad or points.is_inference():
            return nested_derivatives(self._factors, points, derivative_set)
        key = derivative_set.key, points._version
        if self._stacks.get(points, (None,))[0] != key:
            self._stacks[points] = (
                key,
                nested_derivatives(self._factors, points, derivative_set).detach(),
            )
        return self._stacks[points][1]


def _meet_walls(function: Function, walls: list[FaceValue], points: Tensor) -> Tensor:
    """Add what `function` lacks on one or two opposite walls, interpolated linearly between."""
    axis = walls[0].axis
    projections = [with_coordinate(points, axis, wall.position) for wall in walls]
    total, *on_walls = function(torch.cat([points, *projections])).chunk(1 + len(walls))
    for wall, other, reached in zip(walls, reversed(walls), on_walls, strict=True):
        span = wall.position - other.position
        share = (points[:, axis] - other.position) / span if span else 1
        total = total + share * (wall(points) - reached)
    return total
