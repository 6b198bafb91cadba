"""The boxes, points and features of patches, and the order at which they converge."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from numpy.polynomial import Legendre
from support import PI, autograd_derivative, points_in, relative
from torch import cos, exp, sin

import flowpinn as fp
from flowpinn.adaptive.seeding import Seeder
from flowpinn.geometry.boxes import Boxes
from flowpinn.geometry.quadrature import gauss_rule
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.mesh import Mesh, Points
from flowpinn.patches.trunk import Trunk, trunk_with

LIKE = torch.empty(0, dtype=torch.float64)
LINE, SQUARE = fp.Box(x=(0, 1)), fp.Box(x=(0, 1), y=(0, 1))
FLOWS = {"euler": lambda: fp.EulerFlow(width=6), "ode": lambda: fp.ODEFlow(width=6)}


def random_tree(axes, seed, holes=0.0):
    """Cut at random places, and then with a share of the boxes taken out."""
    rng, boxes = np.random.default_rng(seed), Boxes(np.zeros((1, axes)), np.ones((1, axes)))
    while len(boxes) < 60:
        axis, chosen = rng.integers(axes), rng.random(len(boxes)) < 0.4
        shifts = rng.choice([0, 0, -0.5, 0.9], chosen.sum()) * boxes.halves[chosen, axis]
        cut = boxes[chosen].split(np.full(chosen.sum(), axis), boxes.centres[chosen, axis] + shifts)
        boxes = Boxes.joined([boxes[~chosen], cut])
    return boxes[rng.permutation(len(boxes))[int(holes * len(boxes)) :]]


TREES = pytest.mark.parametrize(
    ("axes", "seed", "holes"), [*product([1, 2, 3], range(3), [0, 0.3])]
)


@TREES
def test_a_point_is_found_in_the_box_that_holds_it(axes, seed, holes):
    boxes = random_tree(axes, seed, holes)
    low, high = boxes.low.min(axis=0), boxes.high.max(axis=0)
    points = np.r_[np.random.default_rng(0).uniform(low, high, (500, axes)), boxes.low]
    holds = ((boxes.low <= points[:, None]) & (points[:, None] < boxes.high)).all(axis=2)
    assert (boxes.find(points) == np.where(holds.any(axis=1), holds.argmax(axis=1), -1)).all()


@TREES
def test_neighbours_are_the_boxes_that_share_a_face(axes, seed, holes):
    boxes = random_tree(axes, seed, holes)
    low, high = boxes.low, boxes.high
    overlap = np.maximum(low[:, None], low) < np.minimum(high[:, None], high)
    for axis in range(axes):
        beside = np.delete(overlap, axis, axis=2).all(axis=2)
        ends, starts = high[:, None, axis], low[:, axis]
        for found, meet in (
            (boxes.neighbours(axis), ends == starts),
            (boxes.images(axis), (ends == ends.max()) & (starts == starts.min())),
        ):
            assert sorted(np.transpose(found).tolist()) == np.argwhere(beside & meet).tolist()


@pytest.mark.parametrize(
    ("degree", "indices"),
    [(20, [(order,) for order in range(9)]), (12, [(0, 0), (1, 0), (0, 2), (3, 1), (4, 4)])],
)
def test_the_features_are_legendre_s_polynomials(degree, indices):
    trunk = Trunk(len(indices[0]), degree, LIKE)
    points = np.r_[np.random.default_rng(0).uniform(-1, 1, (20, trunk.axes)), [[1] * trunk.axes]]
    tables = trunk.tables(torch.from_numpy(points), indices)
    for index, table in zip(indices, tables.unbind(dim=1), strict=True):
        expected = [
            math.prod(
                (2 * n + 1) ** 0.5 * Legendre.basis(n).deriv(order)(x)
                for n, order, x in zip(powers, index, points.T, strict=True)
            )
            for powers in trunk.powers
        ]
        assert relative(table.T, torch.tensor(np.array(expected))) < 1e-12


@pytest.mark.parametrize("flow", [None, *FLOWS])
def test_the_features_are_orthonormal_and_their_derivatives_equal_autograd(flow):
    trunk = trunk_with(FLOWS[flow](), 2, 4, seed=0) if flow else Trunk(2, 4, LIKE)
    assert trunk.width == (21 if flow else 15)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    values = trunk.tables(torch.tensor([*product(nodes, nodes)]), [(0, 0)])[:, 0]
    gram = values.T @ (torch.tensor(np.outer(weights, weights).reshape(-1, 1)) / 4 * values)
    assert relative(gram, torch.eye(trunk.width)) < 1e-12

    points = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (5, 2)))
    for index in [(1, 0), (1, 2)]:
        expected = autograd_derivative(lambda at: trunk.tables(at, [(0, 0)])[:, 0], points, index)
        assert relative(trunk.tables(points, [index])[:, 0], expected) < 1e-12


def evenly_split(problem, times):
    layout = Layout(problem)
    boxes = Seeder(layout, 1000).conforming(layout.whole)
    for _ in range(times):
        boxes = boxes.halved(np.ones_like(boxes.low, dtype=bool))
    return Mesh.of(layout, boxes)


def disc(x, y, radius):
    return fp.Ball(x=x, y=y, radius=radius)


# With the area and the perimeter.
SHAPES = {
    "disc": (disc(0.3, -2, 1.5), 2.25 * PI, 3 * PI),
    "hole": (SQUARE - disc(0.43, 0.52, 0.2), 1 - 0.04 * PI, 4 + 0.4 * PI),
    "hole that touches faces": (SQUARE - disc(0.5, 0.5, 0.25), 1 - PI / 16, 4 + PI / 2),
    "sliver": (SQUARE - disc(0.5, 0.5, 0.4999), 1 - 0.4999**2 * PI, 4 + 0.9998 * PI),
    "bite": (SQUARE - disc(1, 1, 0.6), 1 - 0.09 * PI, 2.8 + 0.3 * PI),
    "thin ring": (disc(0, 0, 1) - disc(0, 0, 0.99), 0.0199 * PI, 3.98 * PI),
    "lens": (disc(0, 0, 1) & disc(1, 0, 1), 2 * PI / 3 - 0.75**0.5, 4 * PI / 3),
    "triangle": (fp.Polygon(x=[0, 4, 1], y=[0, 0, 3]), 6, 4 + 18**0.5 + 10**0.5),
    "needle": (fp.Polygon(x=[0, 1, 1], y=[0, 0.99, 1]), 0.005, 0.01 + 2**0.5 + 1.9801**0.5),
    "ell": (SQUARE - fp.Box(x=(0.3, 2), y=(0.6, 2)), 0.72, 4),
}


@pytest.mark.parametrize(("splits", "by_area", "by_length"), [(0, 5e-3, 0.1), (4, 2e-4, 3e-3)])
@pytest.mark.parametrize(("domain", "area", "perimeter"), SHAPES.values(), ids=SHAPES)
def test_the_points_of_a_mesh_measure_its_shape(
    domain, area, perimeter, splits, by_area, by_length
):
    """A curve is weighed by its chords, and Gauss's rule is not exact at a circle's sides."""
    mesh = evenly_split(fp.Problem(domain, ["u"], {"level": fp.Equation(lambda u: u)}), splits)
    rule, widths = gauss_rule(14), 2 * mesh.cells.frames.halves
    found = widths[~mesh.cut].prod(axis=1).sum()
    if mesh.cut.any():
        inside = mesh.inside_cut_cells(rule)
        assert domain.contains(torch.from_numpy(inside.points)).all()
        found += inside.weights @ widths[inside.cells].prod(axis=1)
    assert found == pytest.approx(area, rel=by_area)

    wall = Points.joined([mesh.on(s, rule) for piece in domain.walls.values() for s in piece])
    tangents = wall.normals[:, ::-1]
    lengths = wall.weights / np.linalg.norm(tangents / widths[wall.cells], axis=1)
    assert lengths.sum() == pytest.approx(perimeter, rel=by_length)
    frames = mesh.cells.frames[wall.cells]
    assert (abs(wall.points - frames.centres) <= frames.halves * (1 + 1e-9)).all()


def manufactured(domain, residual, exact, **ends):
    conditions = {
        "pde": fp.Equation(residual),
        **(ends or {"e": fp.Dirichlet("boundary", u=exact)}),
    }
    return fp.Problem(domain, ["u"], conditions, reference=exact)


def poisson(domain):
    def exact(x, y):
        return sin(3 * x + 1) * exp(2 * y)

    return manufactured(domain, lambda x, y, lap_u: lap_u + 5 * exact(x, y), exact)


# With the degree, and the order of the error in the mean square.
ORDERS = {
    "first order": (
        lambda: manufactured(
            fp.Box(t=(0, 1)),
            lambda t, u, u_t: u_t + u - 5 * cos(5 * t) - sin(5 * t),
            lambda t: sin(5 * t),
            start=fp.Initial(u=0),
        ),
        3,
    ),
    "second order": (
        lambda: manufactured(
            LINE, lambda x, u, u_xx: u_xx - u + 26 * sin(5 * x), lambda x: sin(5 * x)
        ),
        4,
    ),
    "square": (lambda: poisson(SQUARE), 5),
    "disc": (lambda: poisson(disc(0.5, 0.5, 0.5)), 5),
    "convection": (
        lambda: manufactured(
            fp.Box(t=(0, 1), x=(0, 1)),
            lambda u_t, u_x: u_t + 0.7 * u_x,
            lambda t, x: sin(2 * PI * (x - 0.7 * t)),
            start=fp.Initial(u=lambda x: sin(2 * PI * x)),
            wrap=fp.Periodic("x"),
        ),
        4,
    ),
}


@torch.no_grad()
def error_on(mesh, degree):
    """Of the least-squares solution on exactly this mesh."""
    problem = mesh.layout.problem
    model = fp.Patches(problem, degree=degree)
    collocation = Collocation(mesh, model.trunk)
    vector = LIKE.new_zeros(math.prod(collocation.shape))
    linear = Linearisation(collocation, vector, Scaling(LIKE.new_ones(1)))
    factor = linear.factorised(1e-12)
    for _ in range(2):
        vector = vector + factor.step(linear.residual_at(vector)[:, None])[:, 0]
    model.adopt(problem, mesh.cells, collocation.split(vector)[0])
    points = points_in(problem, 4096)
    return relative(model(points)[:, 0], problem.reference_values(points)["u"])


@pytest.mark.parametrize(("make", "degree"), ORDERS.values(), ids=ORDERS)
def test_the_error_falls_at_the_order_of_the_degree_as_cells_are_halved(make, degree):
    errors = [error_on(evenly_split(make(), times), degree) for times in (2, 3, 4)]
    assert -np.diff(np.log2(errors)) == pytest.approx(degree + 1, abs=0.5)
