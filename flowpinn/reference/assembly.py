"""The weak forms of `elements.py`, and their solution. Only this file imports scikit-fem."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import skfem
from scipy import sparse
from scipy.sparse.linalg import cg, splu
from skfem.helpers import dot, grad

from flowpinn.reference.cache import Arrays
from flowpinn.reference.elements import (
    Elliptic,
    Function,
    Hyperbolic,
    OnMesh,
    Parabolic,
    SteadyFlow,
)

_FRAMES = 128  # or up to twice as many
_EASY_VISCOSITY = 0.01
_NEWTON_STEPS = 20


def elliptic(equation: Elliptic) -> Arrays:
    space = _space(equation)
    matrix, source, inflow, u, free = _operator(equation, space)
    load, matrix = (source + inflow - matrix @ u)[free], matrix[free][:, free]
    if space.mesh.dim() == 2:
        u[free] = _factorised(matrix)(load)
    else:  # where a factorisation fills in too much
        u[free], unfinished = cg(matrix, load, rtol=1e-10, M=sparse.diags(1 / matrix.diagonal()))
        if unfinished:
            raise ArithmeticError("Conjugate gradients did not converge on this mesh.")
    return _readable(space, u[None, None])


def parabolic(equation: Parabolic) -> Arrays:
    """By the L-stable diagonally implicit method of order two, whose stages share one matrix."""
    space, gamma = _space(equation), 1 - math.sqrt(0.5)
    matrix, source, inflow, u, free = _operator(equation, space)
    inflow = inflow - matrix @ u  # what the given values on the boundary drive
    matrix, mass = matrix[free][:, free], _mass(space, lambda *_: 1)[free][:, free]

    def load(t: float) -> np.ndarray:
        pulse = 1 if equation.pulsation is None else math.sin(equation.pulsation * t)
        return (pulse * source + inflow)[free]

    times, frames = [0.0], [u.astype(np.float32)]
    for end, steps in equation.spans:
        starts, h = np.linspace(times[-1], end, _refined(equation, steps), False, retstep=True)
        solve = _factorised(mass + gamma * h * matrix)
        for t in starts:
            half = solve(mass @ u[free] + gamma * h * load(t + gamma * h))
            ahead = u[free] + (1 - gamma) / gamma * (half - u[free])
            u[free] = solve(mass @ ahead + gamma * h * load(t + h))
            times.append(t + h)
            frames.append(u.astype(np.float32))
    return _readable(space, np.stack(frames)[:, None]) | {"times": np.array(times)}


def hyperbolic(equation: Hyperbolic) -> Arrays:
    """By the trapezoidal rule, which keeps the energy."""
    space, steps = _space(equation), _refined(equation, equation.steps)
    stride = max(steps // _FRAMES, 1)
    times = np.linspace(0, equation.end, steps // stride + 1)
    h, mass = times[1] / stride, _mass(space, equation.density)
    solve = _factorised(mass + h**2 / 4 * _stiffness(space, lambda *_: 1))
    u, velocity = equation.start(*space.doflocs), space.zeros()
    frames = np.empty((len(times), 1, len(u)), np.float32)
    for frame in frames:
        frame[0] = u
        for _ in range(stride):
            change = 2 * (solve(mass @ (u + h / 2 * velocity)) - u)
            u, velocity = u + change, 2 * change / h - velocity
    return _readable(space, frames) | {"times": times}


def steady_flow(flow: SteadyFlow) -> Arrays:
    """By Newton's method, from a viscous flow to ever less viscous ones."""
    space = _space(flow)
    pressures = space.with_element(getattr(skfem, f"ElementTriP{flow.degree - 1}")())
    viscous, wall = _stiffness(space, lambda *_: 1), space.get_dofs().all()
    dx, dy = (
        skfem.BilinearForm(lambda u, q, _, a=axis: -u.grad[a] * q).assemble(space, pressures)
        for axis in range(2)
    )
    state, count = np.zeros(2 * space.N + pressures.N), space.N
    state[wall] = flow.boundary(*space.doflocs[:, wall])
    if flow.outlet is None:
        fixed = [wall, count + wall, [2 * count + abs(pressures.doflocs).sum(axis=0).argmin()]]
    else:  # there v_y = 0, so u_x = 0, and the natural condition ν u_x = p is p = 0
        closed = space.mesh.facets_satisfying(lambda x: ~np.isclose(x[0], flow.outlet), True)
        fixed = [space.get_dofs(closed).all(), count + wall]
    free = np.setdiff1d(np.arange(len(state)), np.concatenate(fixed))

    def newton_step(viscosity: float) -> float:
        u, v = space.interpolate(state[:count]), space.interpolate(state[count : 2 * count])
        carried = skfem.BilinearForm(lambda a, b, _: (u * a.grad[0] + v * a.grad[1]) * b)
        own = viscosity * viscous + carried.assemble(space)
        frozen: Any = sparse.bmat([[own, None, dx.T], [None, own, dy.T], [dx, dy, None]], "csr")
        slopes = sparse.bmat([[_mass(space, lambda *_, s=s: s) for s in w.grad] for w in (u, v)])
        jacobian = frozen + sparse.block_diag([slopes, sparse.csr_matrix((pressures.N,) * 2)])
        step = splu(jacobian[free][:, free].tocsc()).solve((frozen @ state)[free])
        state[free] -= step
        return abs(step).max()

    halvings = max(math.ceil(math.log2(_EASY_VISCOSITY / flow.viscosity)), 0)
    for level in range(halvings, -1, -1):
        # Newton's next step would be about the square of the last.
        enough = 0.1 if level else 1e-5
        if not any(newton_step(flow.viscosity * 2**level) < enough for _ in range(_NEWTON_STEPS)):
            raise ArithmeticError("No steady flow was found. Raise the viscosity.")
    p = space.project(pressures.interpolate(state[2 * count :]))
    return _readable(space, np.stack([*state[: 2 * count].reshape(2, -1), p])[None])


def _space(equation: OnMesh) -> Any:
    """In a plane, sides on a hole are bent to follow it."""
    nodes, cells, holes = equation.mesh(equation.refinement)
    kind = "Tri" if nodes.shape[1] == 2 else "Tet"
    mesh = getattr(skfem, f"Mesh{kind}")(nodes.T.copy(), np.sort(cells).T.copy())
    if holes and kind == "Tri":
        sides, mesh = mesh.boundary_facets(), skfem.MeshTri2.from_mesh(mesh)
        places = mesh.doflocs.T.copy()
        for hole in holes:
            on_it = (abs(hole.distance(nodes[mesh.facets[:, sides]])) < 1e-9).all(axis=0)
            middles = len(nodes) + sides[on_it]
            outward = places[middles] - hole.centre
            places[middles] = hole.centre + hole.radius * outward / np.hypot(*outward.T)[:, None]
        mesh = replace(mesh, doflocs=places.T.copy())
    return skfem.Basis(mesh, getattr(skfem, f"Element{kind}P{equation.degree}")())


def _operator(equation: Elliptic, space: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The matrix, the loads from inside and from the boundary, the given values, and the rest."""
    a, g = equation.conductivity, equation.boundary
    matrix = _stiffness(space, a) + _mass(space, equation.absorption)
    inflow, given, free = space.zeros(), space.zeros(), np.arange(space.N)
    if equation.exchange is None:
        wall = space.get_dofs().all()
        given[wall], free = g(*space.doflocs[:, wall]), space.complement_dofs(wall)
    else:
        wall = space.boundary()
        matrix += equation.exchange * _mass(wall, a)
        inflow = _load(wall, lambda *x: a(*x) * g(*x))
    return matrix, _load(space, equation.source), inflow, given, free


def _at_points(space: Any, function: Function) -> Any:
    return function(*np.asarray(space.global_coordinates()))


def _stiffness(space: Any, coefficient: Function) -> Any:
    a = _at_points(space, coefficient)
    return skfem.BilinearForm(lambda u, v, _: a * dot(grad(u), grad(v))).assemble(space)


def _mass(space: Any, coefficient: Function) -> Any:
    c = _at_points(space, coefficient)
    return skfem.BilinearForm(lambda u, v, _: c * u * v).assemble(space)


def _load(space: Any, source: Function) -> np.ndarray:
    f = _at_points(space, source)
    return skfem.LinearForm(lambda v, _: f * v).assemble(space)


def _factorised(matrix: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A positive definite matrix needs no pivoting, which would spoil its sparse ordering."""
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve


def _refined(equation: OnMesh, steps: int) -> int:
    return max(round(steps * equation.refinement), 4)


def _readable(space: Any, frames: np.ndarray) -> Arrays:
    return {"nodes": space.doflocs.T, "cells": space.element_dofs.T, "frames": frames}
