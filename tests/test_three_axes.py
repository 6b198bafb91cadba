"""Patches on three axes: a plane shape in time or with a parameter, and a box in space."""

import math

import numpy as np
import pytest
import torch
from support import PI, stated, true_error
from torch import cos, exp, sin

import flowpinn as fp
from flowpinn.geometry.boxes import Boxes
from flowpinn.patches import suit_patches
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.trunk import Trunk

LIKE = torch.empty(0, dtype=torch.float64)
SQUARE, TIME = fp.Box(x=(-1, 1), y=(-1, 1)), fp.Box(t=(0, 0.5))
CUBE = SQUARE * fp.Box(z=(-1, 1))
HOLED = SQUARE - fp.Ball(x=0.1, y=0.2, radius=0.5, name="hole")


def held(domain, equation, exact, *others):
    start = [fp.Initial(u=exact)] * ("t" in domain.axes)
    conditions = [fp.Equation(equation), *start, *(others or [fp.Dirichlet("boundary", u=exact)])]
    return stated(domain, ["u"], conditions, exact)


def cooling(t, x, y):
    return exp(-5 * t) * sin(2 * x) * cos(y)


def around_a_hole():
    return held(HOLED * TIME, lambda u_t, lap_u: u_t - lap_u, cooling)


def periodic():
    def exact(t, x, y):
        return sin(PI * (x - t)) * cos(PI * y) * exp(-0.2 * PI**2 * t)

    def drift(u_t, u_x, lap_u):
        return u_t + u_x - 0.1 * lap_u

    return held(TIME * SQUARE, drift, exact, fp.Periodic("x"), fp.Periodic("y"))


def in_a_cube():
    def exact(x, y, z):
        return sin(x + 2 * y) * exp(math.sqrt(5) * z)

    return held(CUBE, lambda lap_u: lap_u, exact)


def with_a_parameter():
    def exact(x, y, k):
        return sin(k * x) * exp(k * y)

    return held(fp.Ball(x=0, y=0) * fp.Parameters(k=(1, 2)), lambda lap_u: lap_u, exact)


def switched_off():
    def exact(t, x, y):
        return t.clamp(max=0.2) * cos(x + y)

    def heating(t, x, y, u, u_t, lap_u):
        return u_t - lap_u - 2 * exact(t, x, y) - (t < 0.2) * cos(x + y)

    return held(TIME * SQUARE, heating, exact)


def layered():
    def exact(x, y, z):
        return torch.where(z < 0.3, z - 0.3, (z - 0.3) / 5) + x * y

    def conductivity(z):
        return torch.where(z < 0.3, 1.0, 5.0).to(z)

    flux = {
        "x": lambda z, u_x: conductivity(z) * u_x,
        "y": lambda z, u_y: conductivity(z) * u_y,
        "z": lambda z, u_z: conductivity(z) * u_z,
    }
    return stated(CUBE, ["u"], [fp.Conservation(flux), fp.Dirichlet("boundary", u=exact)], exact)


@pytest.mark.parametrize(
    "make", [around_a_hole, periodic, in_a_cube, with_a_parameter, switched_off, layered]
)
def test_one_field_is_solved_on_patches_with_an_honest_estimate(make):
    solution = fp.solve(make(), tolerance=1e-4)
    assert isinstance(solution.model, fp.Patches)
    assert solution.converged
    assert true_error(solution) < max(min(1e-4, 5 * solution.verdict.error), 1e-10)


def test_a_flow_in_time_is_solved_on_patches_if_asked_and_its_pressure_is_pinned():
    def exact(t, x, y):
        fading = exp(-2 * t)
        pressure = (cos(2 * x) + cos(2 * y) - 2) * fading**2 / 4
        return sin(x) * cos(y) * fading, -cos(x) * sin(y) * fading, pressure

    def momentum(u, v, u_t, v_t, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
        return u_t + u * u_x + v * u_y + p_x - lap_u, v_t + u * v_x + v * v_y + p_y - lap_v

    given = {"u": lambda t, x, y: exact(t, x, y)[0], "v": lambda t, x, y: exact(t, x, y)[1]}
    conditions = [
        fp.Equation(momentum),
        fp.Equation(lambda u_x, v_y: u_x + v_y),
        fp.Initial(**given),
        fp.Dirichlet("boundary", **given),
        fp.Pin({"x": 0, "y": 0}, p=0),
    ]
    domain = fp.Box(t=(0, 0.1), x=(0, 1), y=(0, 1))
    problem = stated(domain, ["u", "v", "p"], conditions, exact)
    assert not suit_patches(problem)
    assert true_error(fp.solve(problem, fp.Patches, tolerance=1e-3)) < 1e-3


@pytest.mark.filterwarnings("ignore::flowpinn.ConvergenceWarning")
def test_a_missing_condition_is_not_converged():
    problem = stated(CUBE, ["u"], [fp.Equation(lambda lap_u: lap_u), fp.Neumann("boundary", u=0)])
    assert not fp.solve(problem, seconds=5).converged


def test_the_solution_is_saved_whole_and_can_be_drawn(tmp_path):
    solution = fp.solve(around_a_hole(), tolerance=1e-2)
    solution.save(tmp_path / "u.safetensors")
    at = {"t": 0.3, "x": np.linspace(-1, 1, 9), "y": -0.6}
    assert (
        fp.load(tmp_path / "u.safetensors", around_a_hole())(**at)["u"] == solution(**at)["u"]
    ).all()
    with pytest.raises(ValueError, match="one or two axes"):
        fp.plot.cells(solution)


@pytest.mark.parametrize(
    ("domain", "equation", "cause"),
    [
        (fp.Ball(x=0, y=0, z=0), lambda lap_u: lap_u, "a box of three"),
        (CUBE * TIME, lambda lap_u: lap_u, "a box of three"),
        (CUBE, lambda x, y, lap_u: lap_u + (x**2 + y**2 < 0.3), "no curved jump"),
    ],
)
def test_what_cells_cannot_follow_is_left_to_a_flow(domain, equation, cause):
    problem = stated(domain, ["u"], [fp.Equation(equation), fp.Dirichlet("boundary", u=0)])
    assert not suit_patches(problem)
    with pytest.raises(ValueError, match=cause):
        fp.Patches(problem)


@pytest.mark.parametrize("degree", [8, 9])
def test_a_quarter_of_the_gauss_points_determines_every_polynomial_well(degree):
    trunk = Trunk(3, degree, LIKE)
    table = trunk.at_nodes(((0, 0, 0),))[:, 0]
    assert torch.allclose(trunk.projection.T @ table, torch.eye(trunk.width).double(), atol=1e-12)
    assert torch.linalg.cond(table * torch.from_numpy(trunk.nodes[1]).sqrt()[:, None]) < 2


def test_the_points_of_cut_cells_and_of_a_curved_wall_give_their_measures():
    layout, rule = Layout(around_a_hole()), Trunk(3, 8, LIKE).rule
    boxes = layout.whole
    for _ in range(2):
        boxes = boxes.halved(np.ones(boxes.low.shape, dtype=bool))
    mesh = Mesh.of(layout, Boxes(boxes.low, boxes.high))
    shares = mesh.inside_cut_cells(rule).weights.sum() + (~mesh.cut).sum()
    assert shares / 64 == pytest.approx(1 - PI / 16, rel=1e-4)
    for arc in layout.arcs:
        points, normals, *_ = mesh.on(arc, rule)
        assert np.allclose(points[:, :2] + 0.5 * normals[:, :2], [0.1, 0.2])
        assert not normals[:, 2].any()


@pytest.mark.slow
def test_a_plate_that_is_heated_from_zero_spends_few_cells_on_its_first_layers():
    def exact(t, x, y):
        odd = PI * torch.arange(1, 600, 2, dtype=torch.float64)
        rates = 0.1 * (odd[:, None] ** 2 + odd**2)
        across, along = (4 * sin(each[:, None] * odd) / odd for each in (x, y))
        amplitudes = (-torch.expm1(-rates * now) / rates for now in t)
        return torch.stack([a @ m @ b for a, m, b in zip(across, amplitudes, along, strict=True)])

    heated = fp.Equation(lambda u_t, lap_u: u_t - 0.1 * lap_u - 1)
    conditions = [heated, fp.Initial(u=0), fp.Dirichlet("boundary", u=0)]
    solution = fp.solve(stated(fp.Box(t=(0, 1), x=(0, 1), y=(0, 1)), ["u"], conditions, exact))
    assert solution.converged
    assert true_error(solution) < 1e-5
    assert len(solution.model.cells) < 2000  # against their own size, those layers take 4,000
