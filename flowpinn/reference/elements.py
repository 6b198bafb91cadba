"""Finite-element solutions: what is solved, and how the result is read at any point."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any, ClassVar, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from flowpinn.reference.cache import Arrays, source_of
from flowpinn.reference.frames import Framed
from flowpinn.reference.meshes import Mesh

Function: TypeAlias = Callable[..., Any]
"""From an array for each coordinate in space, to values that broadcast with them."""

_CANDIDATES = (8, 64, 512)


def _zero(*_: np.ndarray) -> float:
    return 0.0


def _one(*_: np.ndarray) -> float:
    return 1.0


@dataclass(frozen=True, kw_only=True)
class OnMesh(Framed):
    """What the finite-element reference solvers share.

    Lagrange elements of one `degree`, on the `mesh` that a refinement gives.
    """

    mesh: Callable[[float], Mesh]
    degree: int = 2

    solver: ClassVar[str]
    """The function of `assembly.py` that solves it."""

    def _inputs(self) -> Iterable[ArrayLike]:
        nodes, cells, _ = self.mesh(self.refinement)
        nodes = np.concatenate([nodes, nodes[cells[:, :2]].mean(axis=1), nodes[cells].mean(axis=1)])
        settings = (getattr(self, f.name) for f in fields(self) if f.name != "mesh")
        samples = (each(*nodes.T) if callable(each) else repr(each) for each in settings)
        return [source_of("assembly", "meshes"), nodes, *samples]

    def _solve(self) -> Arrays:
        if not find_spec("skfem"):
            raise ModuleNotFoundError(
                "This reference needs scikit-fem. Run: pip install 'flowpinn[fem]'"
            )
        return getattr(import_module("flowpinn.reference.assembly"), self.solver)(self)

    def _reader(self, places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The polynomial in x through a cell's nodes, so that no curved cell's map is inverted."""
        numbers = self._result["cells"][self._cells_at(places)]
        offsets = self._result["nodes"][numbers] - places[:, None]
        offsets /= abs(offsets).max(axis=1, keepdims=True)
        powers = product(range(self.degree + 1), repeat=places.shape[1])
        monomials = [(offsets**each).prod(axis=2) for each in powers if sum(each) <= self.degree]
        constant = np.eye(len(monomials))[None, :, :1]
        weights = np.linalg.solve(np.stack(monomials, axis=1), constant)[..., 0]
        return lambda frame, rows: (frame[:, numbers[rows]] * weights[rows]).sum(axis=2)

    @cached_property
    def _simplices(self) -> "tuple[scipy.spatial.KDTree, np.ndarray, np.ndarray]":
        """Their centres, a corner of each, and the maps from there to barycentric coordinates."""
        nodes = self._result["nodes"]
        corners = nodes[self._result["cells"][:, : nodes.shape[1] + 1]]
        inverses = np.linalg.inv(corners[:, 1:] - corners[:, :1])
        return scipy.spatial.KDTree(corners.mean(axis=1)), corners[:, 0], inverses

    def _cells_at(self, places: np.ndarray) -> np.ndarray:
        """The cell that each place is in, or else the one that it is least outside."""
        centres, origins, inverses = self._simplices
        found, lost = np.empty(len(places), dtype=int), np.arange(len(places))
        for count in _CANDIDATES:
            near = np.asarray(centres.query(places[lost], min(count, centres.n))[1])
            shares = np.einsum("nka,nkab->nkb", places[lost, None] - origins[near], inverses[near])
            depths = np.minimum(shares.min(axis=2), 1 - shares.sum(axis=2))
            found[lost] = near[np.arange(len(lost)), depths.argmax(axis=1)]
            lost = lost[depths.max(axis=1) < -1e-9]
        return found


@dataclass(frozen=True, kw_only=True)
class Elliptic(OnMesh):
    """The reference solver for a steady diffusion.

    -∇·(a∇u) + c u = f, for the `conductivity` a, the `absorption` c and the `source` f.

    On the boundary u = g, for the function `boundary`; or with an `exchange` b, ∂ₙu + b u = g.
    """

    conductivity: Function = _one
    absorption: Function = _zero
    source: Function = _zero
    boundary: Function = _zero
    exchange: float | None = None

    solver: ClassVar[str] = "elliptic"


@dataclass(frozen=True, kw_only=True)
class Parabolic(Elliptic):
    """The reference solver for a diffusion in time.

    That of `Elliptic` with u_t added, from u = 0. A `pulsation` ω multiplies f by sin ωt.

    `spans` has the end of each span of time, with its number of steps.
    """

    spans: Sequence[tuple[float, int]]
    pulsation: float | None = None

    solver: ClassVar[str] = "parabolic"


@dataclass(frozen=True, kw_only=True)
class Hyperbolic(OnMesh):
    """The reference solver for a wave.

    ρ u_tt = Δu with ∂ₙu = 0, for the `density` ρ, from `start` at rest until `end`.
    """

    density: Function
    start: Function
    end: float
    steps: int

    solver: ClassVar[str] = "hyperbolic"


@dataclass(frozen=True, kw_only=True)
class SteadyFlow(OnMesh):
    """The fields (u, v, p) of the Navier-Stokes equations in a plane, by Taylor-Hood elements.

    On the boundary v = 0 and u is `boundary`, but for an `outlet` x = c, where p = 0 in place of
    that. Without one, p = 0 at the origin.
    """

    viscosity: float
    boundary: Function
    outlet: float | None = None

    solver: ClassVar[str] = "steady_flow"
