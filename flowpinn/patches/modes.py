"""The eigenmodes of linear conditions on one mesh.

The rows are (A - θ B) v, and there are more of them than heads. With the least-squares inverse of
A - σ B, the map T = (A - σ B)⁺ B is square, and has the eigenvalues 1 / (θ - σ). It follows the
true solution operator, which is compact. So what the cells cannot hold ends up near zero, far from
the eigenvalues that are wanted, and no mode is spurious.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.coordinates import own_coordinates
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.probes import Piecewise
from flowpinn.problem.pencil import Pencil
from flowpinn.transfer import to_device

_RIDGE = 1e-12  # a mode at the shift itself is held by its error, and by this
# A cut cell has heads that next to nothing holds, and rounding in a whole load sends them far off.
# So the first pass has a larger ridge, and the second a ridge that suits what is left.
_CUT_RIDGES = (1e-5, 1e-11)
_MOST_STEPS = 60  # of Arnoldi's method; levels that crowd together, as an atom's do, take half
_ROUGH = 1e-5  # for a looser goal, the rounding of one pass with the factor does not matter
_FLOOR = 1e-8  # that a head of a cut cell counts for, however little of it the cell holds
_STALLED = 1e-8  # a smaller error that two steps have not halved is rounding
_TRACE, _LEAST_TRACE = 1e3, 1e-6  # times the goal, and at least
_DEPENDENT = 1e-13  # of a block of vectors: what is new in it by less is rounding


class Modes(NamedTuple):
    """K modes, in order of their distance from the shift.

    Attributes:
        fields: all of them side by side, with heads `(cells, K · fields, width)`.
        thetas: `(K,)`. A complex pair has the real and the imaginary part of its mode.
    """

    fields: Piecewise
    thetas: NDArray[np.complex128]

    @property
    def heads(self) -> Tensor:
        """`(K, cells, fields, width)`."""
        return self.fields.heads.unflatten(1, (len(self.thetas), -1)).transpose(0, 1)


class Eigenproblem:
    """The factorised rows of a collocation at the shift σ = `shift`, in units of θ.

    Attributes:
        products: how many blocks of vectors it has multiplied by T.
    """

    def __init__(
        self, collocation: Collocation, pencil: Pencil, shift: float, sizes: Tensor
    ) -> None:
        zeros, value = sizes.new_zeros(int(np.prod(collocation.shape))), pencil.values(shift).item()
        value = abs(value) * np.sign(pencil.guess or 1) if pencil.power > 1 else value
        other = value + np.copysign(abs(value) + pencil.scale, value)
        collocation.given = sizes.new_tensor([value])
        self.linear = Linearisation(collocation, zeros, Scaling(sizes))
        collocation.given = sizes.new_tensor([other])
        moved = Linearisation(collocation, zeros, Scaling(sizes), self.linear.weights).jacobian
        self.shift, self._mass = pencil.theta(value).item(), self.linear.jacobian.less(moved)
        self._step, self.products = pencil.theta(other).item() - self.shift, 0
        is_cut = collocation.mesh.cut.any()
        factors = [self.linear.factorised(ridge) for ridge in (_CUT_RIDGES if is_cut else [_RIDGE])]
        self._first, self.factor = factors[0], factors[-1]

    def modes(
        self, count: int, start: Modes | None, goal: float, rng: np.random.Generator
    ) -> Modes:
        """The nearest ones, to a relative error of `goal`, from those of a coarser mesh if any."""
        collocation, norm = self.linear.collocation, _Norm(self.linear)
        trunk, cells = collocation.trunk, collocation.mesh.cells

        def times(vectors: Tensor) -> Tensor:
            return norm.into(self._times(goal, norm.out_of(vectors)))

        block = to_device(rng.normal(size=(len(self.linear.units), count)), trunk.like)
        block = normalize(times(block), dim=0, eps=0)
        if start is not None:
            known = Modes(Piecewise(trunk, cells, start.fields.on(trunk, cells)), start.thetas)
            vectors = normalize(norm.into(known.heads[:count].flatten(1).T), dim=0, eps=0)
            # A trace of everything, so that no mode stays missing because it was so before.
            trace = min(max(_TRACE * goal, _LEAST_TRACE), 1)
            block[:, : len(vectors.T)] = vectors + trace * block[:, : len(vectors.T)]
        ratios, vectors = _dominant(times, block, goal)
        heads = norm.out_of(vectors).view(*collocation.shape, -1).permute(0, 3, 1, 2).flatten(1, 2)
        return Modes(Piecewise(trunk, cells, heads), self.shift + 1 / ratios)

    def residual(self, modes: Modes, amplitudes: Array) -> tuple[Tensor, Tensor]:
        """A sum of the modes as a vector, and the same sum of the residuals at their own θ."""
        vectors, ratios = modes.heads.flatten(1).T, (modes.thetas - self.shift) / self._step
        loads = np.diag(ratios.real)
        for at in np.flatnonzero(ratios.imag[:-1] < 0):  # a pair turns each part into the other
            loads[at + 1, at], loads[at, at + 1] = -ratios[at].imag, ratios[at].imag
        vector, load = (
            vectors @ to_device(a, vectors)[:, None] for a in (amplitudes, loads @ amplitudes)
        )
        return vector[:, 0], (self.linear.jacobian.times(vector) - self._mass.times(load))[:, 0]

    def _times(self, goal: float, vectors: Tensor) -> Tensor:
        self.products += 1
        loads = self._mass.times(vectors) / -self._step
        found = self._first.step(loads)
        if goal < _ROUGH:  # one more pass, since solving with RᵀR squares the rounding
            found += self.factor.step(loads + self.linear.jacobian.times(found))
        return found


class _Norm:
    """A change of coordinates, after which the length of a vector is the L2 norm of its fields.

    In a cut cell, large heads may stand for next to nothing, and would look like modes.
    """

    def __init__(self, linear: Linearisation) -> None:
        collocation = linear.collocation
        mesh, trunk, self._shape = collocation.mesh, collocation.trunk, collocation.shape
        roots = np.sqrt((2 * mesh.cells.frames.halves / mesh.layout.widths).prod(axis=1))
        self._scales = to_device(roots, trunk.like).repeat_interleave(self._shape[1] * trunk.width)
        self._scales, self._cut = (self._scales / linear.units)[:, None], np.flatnonzero(mesh.cut)
        floor, triangles = _FLOOR * torch.eye(trunk.width).to(trunk.like), []
        if mesh.cut.any():
            points, _, owners, weights = mesh.inside_cut_cells(trunk.rule)
            local = own_coordinates(mesh.cells, owners, to_device(points, floor))
            tables = trunk.tables(local, [(0,) * trunk.axes])[:, 0]
            tables *= to_device(np.sqrt(weights), floor)[:, None]
            for rows in (np.flatnonzero(owners == cell).tolist() for cell in self._cut):
                triangles.append(torch.linalg.qr(torch.cat([tables[rows], floor]), mode="r").R)
        self._triangles = torch.stack([floor, *triangles])[1:, None]

    def into(self, vectors: Tensor) -> Tensor:
        heads, cut = (vectors * self._scales).reshape(*self._shape, -1), self._cut.tolist()
        heads[cut] = self._triangles @ heads[cut]
        return heads.flatten(0, 2)

    def out_of(self, vectors: Tensor) -> Tensor:
        heads, cut = (vectors / self._scales).reshape(*self._shape, -1), self._cut.tolist()
        heads[cut] = torch.linalg.solve_triangular(self._triangles, heads[cut], upper=True)
        return heads.flatten(0, 2)


def _dominant(
    times: Callable[[Tensor], Tensor], block: Tensor, goal: float
) -> tuple[NDArray[np.complex128], Tensor]:
    """The largest eigenvalues of a map, and their vectors of unit length, by Arnoldi's method.

    It works on a block as wide as their number, and so finds a repeated one as often as it occurs.
    """
    count, basis, images = block.shape[1], block[:, :0], block[:, :0]
    least, stalls = torch.inf, 0
    for _ in range(_MOST_STEPS):
        block = normalize(block, dim=0, eps=0)
        for floor in (_DEPENDENT, 0.5):
            block = block - basis @ (basis.T @ block)
            _, sizes, turns = torch.linalg.svd(torch.linalg.qr(block, mode="r").R)
            block = block @ (turns.T / sizes)[:, sizes > floor]
        if not block.shape[1]:
            break
        basis, images = torch.cat([basis, block], 1), torch.cat([images, block := times(block)], 1)
        values, mixes = np.linalg.eig((basis.T @ images).cpu().numpy())
        order = np.lexsort([-values.imag, -abs(values)])[:count]
        values, mixes = values[order].astype(complex), mixes[:, order]
        # The second of a pair is the conjugate of the first, so it gives the imaginary part.
        real, scaled = (
            to_device(np.where(values.imag < 0, -each.imag, each.real), basis)
            for each in (mixes / values, mixes)
        )
        vectors = images @ real
        gap = (vectors - basis @ scaled).norm(dim=0).max().item()
        least, stalls = min(least, gap), (stalls + 1) * (_STALLED > gap > least / 2)
        if gap < goal or stalls > 1:
            break
    return values, normalize(vectors, dim=0, eps=0)
