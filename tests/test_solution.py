import dataclasses

import numpy as np
import pytest
import torch
from support import PI, Formula

import flowpinn as fp


def exact(t, x):
    return np.exp(-0.1 * PI**2 * t) * np.sin(PI * x)


@pytest.mark.parametrize(
    ("t", "x", "shape"),
    [
        (0.5, 0.25, ()),
        (1, [0, 0.5, 1.0004], (3,)),
        (np.array([[0], [1]]), np.linspace(0, 1, 5)[::-1], (2, 5)),
        (0.3, np.linspace(0, 1, 20_000), (20_000,)),
        (0.3, [], (0,)),
    ],
)
def test_numbers_lists_and_arrays_broadcast_to_arrays(solved_heat, t, x, shape):
    values = solved_heat(x=x, t=t)["u"]
    assert isinstance(values, np.ndarray)
    assert values.shape == shape
    np.testing.assert_allclose(values, exact(np.array(t), np.array(x)), atol=1e-5)


def test_tensors_give_tensors_that_can_be_differentiated(solved_heat):
    x = torch.tensor([0.0, 0.25])
    assert not solved_heat(t=0, x=x)["u"].requires_grad
    (slope,) = torch.autograd.grad(solved_heat(t=0, x=x.requires_grad_())["u"].sum(), x)
    np.testing.assert_allclose(slope, PI * np.cos(PI * np.array([0, 0.25])), atol=1e-3)


def test_any_function_of_the_names_can_be_evaluated(solved_heat):
    x = np.linspace(0, 1, 5)
    flux = solved_heat.evaluate(lambda u_x: -0.1 * u_x, t=0, x=x)
    np.testing.assert_allclose(flux, -0.1 * PI * np.cos(PI * x), atol=1e-4)
    parts = solved_heat.evaluate(lambda x, u_tx, lap_u: {"a": x, "b": lap_u, "c": 1}, t=0.5, x=x)
    np.testing.assert_allclose(parts["b"], -(PI**2) * exact(0.5, x), atol=1e-2)
    assert (parts["a"].tolist(), parts["c"].tolist()) == (x.tolist(), [1] * 5)
    outflow, _ = solved_heat.evaluate(lambda u, u_n: (-u_n, u), t=0, x=[0, 1])
    np.testing.assert_allclose(outflow, PI, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "coordinates", "message"),
    [
        (lambda u: u, {"x": 0}, "t, x and no other"),
        (lambda u: u, {"t": 0, "x": 0, "y": 0}, "t, x and no other"),
        (lambda u: u, {"t": [0, 1], "x": [0, 1, 2]}, "do not broadcast"),
        (lambda u: u, {"t": "0,5", "x": 0}, "t must hold numbers"),
        (lambda u_y: u_y, {"t": 0, "x": 0}, "unknown name 'u_y'"),
        (lambda u_n: u_n, {"t": 0, "x": [0, 0.5]}, "x=0.5 is not on it"),
    ],
)
def test_a_bad_evaluation_is_explained(solved_heat, function, coordinates, message):
    with pytest.raises(fp.ProblemError, match=message):
        solved_heat.evaluate(function, **coordinates)


def test_coordinates_without_names_are_explained(solved_heat):
    with pytest.raises(TypeError, match=r"by its name, as in solution\(t=\.\.\., x=\.\.\.\)"):
        solved_heat(0.5, [0, 1])


def test_derivatives_survive_inference_mode(heat):
    solution = fp.solve(heat, Formula(lambda t, x: x**3))
    with torch.inference_mode():
        assert solution.evaluate(lambda u_xx: u_xx, t=0, x=0.5) == 3


def test_errors_on_a_section_and_against_zero(heat):
    solution = fp.solve(
        dataclasses.replace(heat, reference=lambda t: t), Formula(lambda t, x: 2 + 0 * x)
    )
    assert solution.errors(t=0.5)["u"].l2 == pytest.approx(3)
    assert solution.errors(t=0)["u"].l2 == pytest.approx(2)
    with pytest.raises(fp.ProblemError, match="misses Box"):
        solution.errors(t=5)


def test_errors_are_the_relative_norms(heat):
    problem = dataclasses.replace(heat, reference=lambda x: 2 * torch.ones_like(x))
    errors = fp.solve(problem, Formula(lambda t, x: 2 + x)).errors()["u"]
    assert (errors.l2, errors.l1, errors.max) == pytest.approx((12**-0.5, 1 / 4, 1 / 2), rel=1e-3)


@pytest.mark.parametrize(
    ("reference", "message"), [(None, "no reference"), (lambda x: (x - 0.5).log(), "finite")]
)
def test_errors_need_a_finite_reference(heat, reference, message):
    solution = fp.solve(dataclasses.replace(heat, reference=reference), Formula(lambda t, x: x))
    with pytest.raises(fp.ProblemError, match=message):
        solution.errors()


def test_outside_the_domain_fields_and_their_slopes_are_nan_unless_extrapolated():
    ring = fp.Ball(x=0, y=0, radius=2) - fp.Ball(x=0, y=0, radius=1)
    domain = ring * fp.Box(t=(0, 1)) * fp.Parameters(k=(1, 2))
    problem = fp.Problem(domain, ["u"], {"flat": fp.Equation(lambda u_x: u_x - 1)})
    solution = fp.solve(problem, Formula(lambda x, y, t, k: x))
    at = {"x": [1.5, 2.001, 0, 2.1, 1.5, 1.5], "y": 0, "t": [0, 1, 0, 0, 5, 0], "k": [1] * 5 + [3]}
    inside = np.array([1, 1, *[np.nan] * 4])
    np.testing.assert_equal(solution(**at)["u"], inside * at["x"])
    np.testing.assert_equal(solution.evaluate(lambda u_x: u_x, **at), inside)
    np.testing.assert_equal(solution(**at, extrapolate=True)["u"], at["x"])
    np.testing.assert_equal(solution.evaluate(lambda u_x: u_x, **at, extrapolate=True), 1)
    x = torch.tensor(at["x"], requires_grad=True)
    (slopes,) = torch.autograd.grad(solution(**at | {"x": x})["u"].sum(), x)
    np.testing.assert_equal(slopes.numpy(), inside)


def test_a_grid_that_was_meant_as_a_list_of_points_is_refused_at_once(solved_heat):
    nodes = np.linspace(0, 1, 10**5, dtype=np.float32)
    with pytest.raises(fp.ProblemError, match=r"\(100000, 100000\).*give them all one shape"):
        solved_heat(t=nodes[:, None], x=nodes)
