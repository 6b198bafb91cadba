"""Singular points, sharp sources and slits, which plain `solve` must find by itself."""

import math

import numpy as np
import pytest
import torch
from support import points_in, stated, true_error

import flowpinn as fp
from flowpinn.geometry.boxes import Boxes
from flowpinn.patches.means import Means
from own import singular

SQUARE = fp.Box(x=(-1, 1), y=(-1, 1))


@pytest.mark.parametrize("name", ["corner", "slit", "boundary_line"])
def test_nist_s_problems_converge_with_an_honest_estimate(name):
    solution = fp.solve(getattr(singular, f"nist_{name}")(), tolerance=1e-5)
    assert solution.converged
    assert true_error(solution) < min(1e-5, 10 * solution.verdict.error)


@pytest.mark.slow
def test_a_point_as_strong_as_kellogg_s_is_graded_for_as_long_as_it_leaks():
    solution = fp.solve(singular.nist_kellogg())
    assert true_error(solution) < min(1e-4, 10 * solution.verdict.error)


def test_a_peak_that_is_far_larger_than_its_guessed_size_is_solved():
    problem = singular.nist_sharp_peak()
    solution = fp.solve(problem, tolerance=1e-5)
    near = torch.tensor([0.5, 0.107]) + 0.02 * points_in(problem, 256)
    assert solution.converged
    assert (solution.model(near)[:, 0] - problem.reference_values(near)["u"]).abs().max() < 1e-4
    assert solution(x=0.9, y=0.9)["u"] == pytest.approx(0, abs=1e-7)


def test_a_sharp_source_takes_no_fit_to_find():
    def front(x, y):
        return torch.tanh(40 * (x - 2 * y))

    law = fp.Equation(lambda x, y, lap_u: lap_u + 16000 * front(x, y) * (1 - front(x, y) ** 2))
    conditions = [law, fp.Dirichlet("boundary", u=front)]
    solution = fp.solve(
        stated(fp.Box(x=(0, 1), y=(0, 1)), ["u"], conditions, front), tolerance=1e-3
    )
    assert true_error(solution) < 1e-3
    assert len(solution.history.records) <= 2


@pytest.mark.parametrize("far", [pytest.param(0, marks=pytest.mark.slow), 1e4])
def test_the_sides_of_an_insulating_slit_differ(far):
    def exact(x, y):
        return torch.hypot(x, y - far).sqrt() * (torch.atan2(y - far, x) / 2).sin()

    shape = fp.Box(x=(-1, 1), y=(far - 1, far + 1)) - fp.Slit(x=(-1, 0), y=far, name="crack")
    conditions = [
        fp.Equation(lambda lap_u: lap_u),
        fp.Dirichlet(["x_min", "x_max", "y_min", "y_max"], u=exact),
        fp.Neumann("crack", u=0),
    ]
    solution = fp.solve(stated(shape, ["u"], conditions, exact), tolerance=1e-4)
    assert solution.converged
    sides = solution(x=-0.25, y=far + np.array([-1e-6, 1e-6]))["u"]
    assert sides == pytest.approx([-0.5, 0.5], abs=1e-4)


@pytest.mark.parametrize(
    "place", [{"y": 0}, {"x": 0, "y": 0}, {"x": (0, 1), "y": (0, 1)}, {"x": (0, 1), "y": math.nan}]
)
def test_a_slit_needs_one_position_and_a_range(place):
    with pytest.raises(fp.ProblemError, match="a number for one axis and a range"):
        fp.Slit(**place)


def test_a_slit_across_an_axis_that_the_shape_lacks_is_refused():
    with pytest.raises(fp.ProblemError, match="'z' is not an axis"):
        SQUARE - fp.Slit(x=(0, 1), z=0)


def test_only_the_integral_of_each_group_gains_weight():
    rng = np.random.default_rng(0)
    groups = torch.arange(12) % 3
    roots, weights, residuals = (
        torch.from_numpy(rng.uniform(0.5, 2, shape)) for shape in [12, (12, 2), (12, 2)]
    )

    def gained(rows):
        return Means(groups, roots, weights)((weights * rows).reshape(-1, 1)).view(12, 2) / weights

    def integrals(rows):
        return torch.zeros(3, 2).double().index_add_(0, groups, roots[:, None] ** 2 * rows)

    assert torch.allclose(integrals(gained(residuals)), 100 * integrals(residuals))
    balanced = residuals - (integrals(residuals) / integrals(torch.ones(12, 2)))[groups]
    assert torch.allclose(gained(balanced), balanced)


def test_a_long_box_beside_a_short_one_is_halved_along_their_face_alone():
    low, high = np.array([[[0, 0], [0, 1], [1 / 32, 1]], [[1, 1], [1 / 32, 2], [1, 2]]])
    boxes = Boxes(low, high).balanced(9)
    assert sorted(2 * boxes.halves[:, 0]) == [1 / 32, 1 / 4, 1 / 4, 1 / 2, 31 / 32]
    assert (boxes.halves[:, 1] == 0.5).all()


@pytest.mark.parametrize("edges", [(0, -2.5), pytest.param((0.3, -0.3), marks=pytest.mark.slow)])
def test_a_notch_with_slanted_sides_is_graded_on_all_of_them(edges):
    def exact(x, y):
        return x.hypot(y) ** 0.55 * (0.55 * torch.atan2(-y - 0.1 * x, 0.1 * y - x)).cos()

    plate = fp.Box(x=(-1, 1), y=(-1, 1)) - fp.Polygon([(0, 0), *((2, 2 * each) for each in edges)])
    conditions = [fp.Equation(lambda lap_u: lap_u), fp.Dirichlet("boundary", u=exact)]
    solution = fp.solve(stated(plate, ["u"], conditions, exact), tolerance=1e-6)
    assert solution.converged
    assert true_error(solution) < 1e-6


def test_a_slit_in_a_curved_shape_has_two_sides():
    def exact(x, y):
        return ((x.hypot(y) - x).clamp(min=0) / 2).sqrt()

    conditions = [fp.Equation(lambda lap_u: lap_u), fp.Dirichlet("boundary", u=exact)]
    cracked = fp.Ball(x=0, y=0) - fp.Slit(x=(0, 1), y=0)
    solution = fp.solve(stated(cracked, ["u"], conditions, exact), tolerance=1e-5)
    assert solution.converged
    assert true_error(solution) < 1e-5
