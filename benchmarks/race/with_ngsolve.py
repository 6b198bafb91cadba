"""NGSolve: high-order finite elements, with static condensation.

A run refines its mesh again and again, and its clock runs on through all the meshes.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, product
from types import SimpleNamespace

import ngsolve as ng
import numpy as np
from netgen.geom2d import SplineGeometry
from ngsolve.meshes import Make1DMesh
from ngsolve.solvers import Newton

from race.equations import EQUATIONS, TRIVIAL
from race.shapes import corners

_XP = SimpleNamespace(
    **{name: getattr(ng, name) for name in ("sin", "cos", "exp", "log", "sqrt", "atan", "atan2")}
)


@dataclass(frozen=True)
class Run:
    """How one sequence of meshes is made.

    Attributes:
        order: that of the elements, at first.
        meshes: how many are solved on.
        size: that of the first mesh's elements, as a share of the domain's width.
        marked: an element is split if its squared indicator is over this share of the largest.
        vertices, edges: those of the outline, by number, towards which the mesh is graded
            geometrically. If there are any, each mesh has a higher order and more layers than the
            last, which is NGSolve's hp-refinement, and no indicator is needed.
        layers: how many of those the first mesh has, and how many each next one adds.
    """

    order: int
    meshes: int
    size: float = 0.25
    marked: float = 0.02
    vertices: tuple[int, ...] = ()
    edges: tuple[int, ...] = ()
    layers: tuple[int, int] = (2, 1)


# The best of a few trials of the order and the kind of refinement. A problem has several runs where
# the quickest way to one level is not that to the next. The last ends at about the smallest error
# that is scored.
RUNS = {
    "nist_analytic": [Run(6, 3), Run(9, 2), Run(12, 3)],
    "nist_peak": [Run(9, 8)],
    "nist_wave_front": [Run(9, 8)],
    "nist_oscillatory": [Run(6, 8), Run(10, 26, marked=1e-3)],
    "nist_corner": [Run(4, 2, vertices=(2,)), Run(7, 9, vertices=(2,), layers=(7, 1))],
    "nist_boundary_layer": [Run(7, 10, vertices=(1, 2, 3), edges=(1, 2), layers=(4, 0))],
    "four_holes": [Run(3, 2), Run(6, 1), Run(10, 2)],
    "ns_2d_c": [Run(6, 4, vertices=(2, 3), layers=(3, 0))],
    "boundary_layer": [Run(12, 7)],
}
_GRADING = 0.2  # from one layer to the next; theory puts the best at 0.17 for a singular point


def _mesh(equation, run):
    geometry = SplineGeometry()
    outline = enumerate(corners(equation))
    points = [geometry.AppendPoint(*corner, hpref=at in run.vertices) for at, corner in outline]
    for at, ends in enumerate(zip(points, points[1:] + points[:1], strict=True)):
        geometry.Append(["line", *ends], bc="wall", hpref=at in run.edges)
    for centre, radius in equation.holes:
        geometry.AddCircle(centre, radius, leftdomain=0, rightdomain=1, bc="wall")
    return ng.Mesh(geometry.GenerateMesh(maxh=run.size * np.ptp(equation.box[0])))


def _given(mesh, function):
    return function(_XP, *(ng.x, ng.y)[: mesh.dim])


def _scalar(equation, mesh, order):
    """Galerkin's method for a Δu + b·∇u + c u = f, whose coefficients are read off the operator."""

    def coefficient(*orders):
        def d(_, *asked):
            return float(asked == orders)

        return equation.operator(d, lambda function: _given(mesh, function))[0]

    space = ng.H1(mesh, order=order, dirichlet=".*")
    (u, v), axes = space.TnT(), np.eye(mesh.dim, dtype=int).tolist()
    form = -coefficient(2, *axes[0][1:]) * ng.grad(u) * ng.grad(v)
    drift = tuple(coefficient(*axis) for axis in axes)
    if any(drift):
        form += ng.CF(drift) * ng.grad(u) * v
    if (0,) * (1 + mesh.dim) in equation.derivatives:
        form += coefficient(*[0] * mesh.dim).Compile() * u * v
    matrix = ng.BilinearForm(form * ng.dx, symmetric=not any(drift), condense=True).Assemble()
    load = ng.LinearForm(space)
    if equation.source:
        # The sources vary within an element, so they get more points than the matrix.
        load += _given(mesh, equation.source).Compile() * v * ng.dx(bonus_intorder=4)
    load.Assemble()
    solution = ng.GridFunction(space)
    solution.Set(_given(mesh, equation.walls)[0], ng.BND)
    solver = "umfpack" if any(drift) else "sparsecholesky"
    inverse = matrix.mat.Inverse(space.FreeDofs(coupling=True), solver)
    load.vec.data += matrix.harmonic_extension_trans * load.vec
    solution.vec.data += inverse * (load.vec - matrix.mat * solution.vec)
    solution.vec.data += matrix.harmonic_extension * solution.vec
    solution.vec.data += matrix.inner_solve * load.vec
    return solution


def _flow(equation, mesh, order):
    """Taylor-Hood elements and Newton's method. A tiny penalty fixes the pressure's level."""
    space = ng.VectorH1(mesh, order=order, dirichlet=".*") * ng.H1(mesh, order=order - 1)
    (u, p), (v, q) = space.TnT()
    viscous = equation.viscosity * ng.InnerProduct(ng.Grad(u), ng.Grad(v))
    form = viscous + (ng.Grad(u) * u) * v - ng.div(v) * p - ng.div(u) * q - 1e-10 * p * q
    matrix = ng.BilinearForm(form.Compile() * ng.dx, condense=True)
    solution = ng.GridFunction(space)
    solution.components[0].Set(ng.CF(tuple(_given(mesh, equation.walls))), ng.BND)
    # It converges quadratically, so a last step of 1e-3 leaves less than the reference can show.
    Newton(matrix, solution, maxerr=1e-3, inverse="umfpack", printing=False)
    return ng.CF(tuple(solution.components))


def _marks(mesh, run, solution):
    """Zienkiewicz and Zhu's indicator, as in NGSolve's tutorial on adaptivity."""
    flux = ng.GridFunction((ng.HDiv if mesh.dim == 2 else ng.H1)(mesh, order=run.order - 1))
    flux.Set(ng.grad(solution))
    miss = ng.grad(solution) - flux
    squares = ng.Integrate(miss * miss, mesh, order=2 * run.order, element_wise=True).NumPy()
    return squares > run.marked * squares.max()


def _on_a_line(equation, run):
    """Netgen does not split marked intervals, so each mesh is made from its nodes."""
    nodes = np.linspace(*equation.box[0], round(1 / run.size) + 1)
    while True:
        last = len(nodes) - 1
        mesh = Make1DMesh(last, mapping=lambda s, nodes=nodes, last=last: nodes[round(s * last)])
        yield mesh, (solution := _scalar(equation, mesh, run.order))
        nodes = np.union1d(nodes, (nodes[1:] + nodes[:-1])[_marks(mesh, run, solution)] / 2)


def _adapted(equation, run):
    mesh = _mesh(equation, run)
    while True:
        if equation.holes:
            mesh.Curve(run.order)
        yield mesh, (solution := _scalar(equation, mesh, run.order))
        mesh.ngmesh.Elements2D().NumPy()["refine"] = _marks(mesh, run, solution)
        mesh.Refine()


def _graded(equation, run):
    for step in count():
        mesh = _mesh(equation, run)
        mesh.RefineHP(run.layers[0] + step * run.layers[1], _GRADING)
        yield mesh, (_flow if equation.viscosity else _scalar)(equation, mesh, run.order + step)


def solutions(equation, run):
    """A `predict` for each mesh, which is valid until the next is asked for."""
    plane = _graded if run.vertices or run.edges else _adapted
    sequence = (plane if len(equation.box) == 2 else _on_a_line)(equation, run)
    for _ in range(run.meshes):
        mesh, solution = next(sequence)
        yield lambda points, mesh=mesh, solution=solution: solution(mesh(*points.T))


def warm_up():
    with ng.TaskManager():
        list(solutions(TRIVIAL, Run(2, meshes=2)))


def run(problem, log):
    """Each run is made on one core and then on all, since threads can slow a small mesh down."""
    for threads, each in product((nullcontext, ng.TaskManager), RUNS[problem]):
        with threads():
            log.restart()
            for predict in solutions(EQUATIONS[problem], each):
                log.look(predict, always=True)
