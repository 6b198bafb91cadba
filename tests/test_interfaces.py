"""Coefficients that jump, and layers that are thin."""

import dataclasses
import math
import pickle

import pytest
import torch
from support import Formula, autograd_derivative, points_in, relative

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.problem.boundary_layers import find_boundary_layers


def k(x):
    return torch.where(x < 0.5, 1.0, 100.0)


def rod(fields=("u",), **conditions):
    ends = fp.Dirichlet("boundary", u=lambda x: x)
    return fp.Problem(fp.Box(x=(0, 1)), fields, conditions | {"ends": ends})


def by_interface(level=lambda x: x - 0.5):
    joint = fp.Interface(level, flux=lambda x, u_n: k(x) * u_n)
    return rod(pde=fp.Equation(lambda x, u_xx: k(x) * u_xx), joint=joint)


def by_flux_field():
    return rod(["u", "q"], pde=fp.Equation(lambda x, q, q_x, u_x: (q - k(x) * u_x, q_x)))


@pytest.mark.usefixtures("each_default")
@pytest.mark.parametrize("make", [by_interface, by_flux_field])
def test_two_materials_conserve_their_flux_and_come_back_from_a_file(make, tmp_path):
    solution = fp.solve(make())
    assert solution.converged
    solution.save(tmp_path / "rod")
    values = fp.load(tmp_path / "rod", make())(x=[0.25, 0.5, 0.75])["u"]
    assert values == pytest.approx([50 / 101, 100 / 101, 100.5 / 101], rel=1e-6)


@pytest.mark.usefixtures("each_default")
def test_a_jumping_coefficient_without_an_interface_is_refused():
    with pytest.raises(fp.ProblemError, match=r"of u_xx jumps at x=0.5.*fp\.Interface"):
        fp.solve(rod(pde=fp.Equation(lambda x, u_xx: k(x) * u_xx)))


def test_a_forcing_that_jumps_leaves_the_slope_continuous(each_default):
    solution = fp.solve(rod(pde=fp.Equation(lambda x, u_xx: u_xx - 8 * (x > 0.5))))
    assert solution(x=[0.5, 0.75])["u"] == pytest.approx([0, 0.25], abs=1e-7)
    joint = {"patches": "between cells", "flow": "smooth at x=0.5"}[each_default]
    assert joint in solution.history.losses


def dosed():
    def balance(t, c, c_t):
        return c_t + c / 2e4 - ((t > 30000) & (t < 30060)).double() / 60

    conditions = {"balance": fp.Equation(balance), "start": fp.Initial(c=1)}
    return fp.Problem(fp.Box(t=(0, 86400)), ["c"], conditions)


def test_a_dose_of_one_minute_in_a_day_is_neither_missed_nor_overlooked_by_the_verdict():
    solution = fp.solve(dosed(), stages=fp.GaussNewton(40, points=384))
    exact = math.exp(-2) + 2e4 / 60 * (math.exp(-9940 / 2e4) - math.exp(-0.5))
    assert solution(t=40000)["c"] == pytest.approx(exact, rel=1e-4)
    assert not fp.solve(dosed(), Formula(lambda t: torch.exp(-t / 2e4))).converged


def test_a_model_with_breaks_can_be_pickled_and_float32_does_without_them():
    problem = rod(pde=fp.Equation(lambda x, u_xx: u_xx - 8 * (x > 0.5)))
    model, points = fp.solve(problem, stages=fp.Adam(1)).model, points_in(problem, 5)
    assert torch.equal(pickle.loads(pickle.dumps(model))(points), model(points))
    single = fp.solve(problem, stages=fp.Adam(1), dtype=torch.float32)
    assert list(single.history.losses) == ["pde", "ends"]


def test_a_break_on_the_edge_of_a_window_hands_over_the_right_slope():
    conditions = {
        "push": fp.Equation(lambda t, u_tt: u_tt - 1.0 * (t >= 0.5)),
        "start": fp.Initial(u=0, u_t=1),
    }
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)
    model = fp.ResPINN(problem, width=5, breaks=problem.breaks)
    solution = fp.solve(problem, model, fp.GaussNewton(15, points=64), windows=2)
    assert solution(t=1)["u"] == pytest.approx(1.125, rel=1e-4)


def test_the_search_for_breaks_stays_inside_the_shape():
    def source(x, y):
        assert (x**2 + y**2 <= 1 + 1e-9).all()
        return 5 + (x > 0.9)

    equation = fp.Equation(lambda x, y, lap_u: source(x, y) * lap_u - 1)
    problem = fp.Problem(fp.Ball(x=0, y=0, radius=1), ["u"], {"pde": equation})
    with pytest.raises(fp.ProblemError, match=r"jumps at x=0\.9"):
        fp.solve(problem, stages=fp.Adam(1))


def test_a_smooth_model_cannot_meet_an_interface_and_float32_cannot_see_one():
    problem = by_interface()
    smooth = fp.ResPINN(rod(pde=fp.Equation(lambda u_xx: u_xx)), width=4)
    assert not fp.solve(problem, smooth, fp.GaussNewton(10, points=64)).converged
    with pytest.raises(ValueError, match="float64"):
        fp.solve(problem, dtype=torch.float32)


@pytest.mark.parametrize(
    ("forcing", "breaks"),
    [
        (lambda x, y: torch.sign(x - 3e-7), [("x", 3e-7)]),
        (lambda x, y: 1e6 * x + (x.abs() < 5e-7) * (y > 7), [("x", -5e-7), ("x", 5e-7), ("y", 7)]),
        (lambda x, y: 1.0 * ((1e6 * x) ** 2 + (y - 7) ** 2 < 0.5), []),
        (lambda x, y: torch.tanh(1e10 * x), []),
        (lambda x, y: 1 / (y - 7.1), []),
        (lambda x, y: torch.sin(300 * y).sign(), []),
    ],
)
def test_breaks_are_the_planes_on_which_an_equation_jumps(forcing, breaks):
    equation = fp.Equation(lambda x, y, u: u - forcing(x, y))
    found = fp.Problem(fp.Box(x=(-1e-6, 1e-6), y=(6, 8)), ["u"], {"e": equation}).breaks
    assert [each.axis for each in found] == [axis for axis, _ in breaks]
    assert [each.position for each in found] == pytest.approx([at for _, at in breaks], rel=1e-11)


def ringed():
    conditions = {
        "pde": fp.Equation(lambda u_t, v_t, lap_u, lap_v: (u_t - lap_u, v_t - lap_v)),
        "start": fp.Initial(u=0, v=1),
        "joint": fp.Interface(lambda x, y: x**2 + y**2 - 0.25, flux=lambda u_n: u_n),
    }
    return fp.Problem(fp.Box(t=(0, 9), x=(-1, 3), y=(0, 1)), ["u", "v"], conditions)


def test_an_interface_pairs_points_across_its_surface_and_keeps_other_fields_smooth():
    joint = ringed().constraints[-1]
    sample = joint.sample(100, Sampler(random_stream(Stream.PROBE)))
    inner, outer = sample.points[:, 1:].norm(dim=1).chunk(2)
    assert ((inner > 0.5 - 1e-9) & (inner < 0.5) & (outer > 0.5) & (outer < 0.5 + 1e-9)).all()
    assert relative(sample.normals[:, 1:], 2 * sample.points[:, 1:]) < 1e-8
    assert list(joint.matched) == ["v_x", "v_y", "flux"]


def test_the_carried_derivatives_of_sharp_features_equal_autograd():
    problem = ringed()
    model = fp.ResPINN(problem, width=4, breaks=[("t", 4)], boundary_layers=[("x", 3, 0.1)])
    points, derivative_set = points_in(problem, 8), DerivativeSet(3, [(1, 2, 0), (0, 1, 2)])
    for index, stream in zip(
        derivative_set.indices, model.derivatives(points, derivative_set), strict=True
    ):
        assert relative(stream, autograd_derivative(model, points, index)) < 1e-12


@pytest.mark.parametrize(
    ("joint", "message"),
    [
        (fp.Interface(lambda x: x - 5, flux=lambda u_n: u_n), "nowhere zero"),
        (fp.Interface(lambda x: x < 0.5, flux=lambda u_n: u_n), "must be smooth"),
        (fp.Interface(0.5, flux=lambda u_n: u_n), "function of the coordinates"),
        (fp.Interface(lambda x: x - 0.5), "name what is the same"),
    ],
)
def test_a_mistake_in_an_interface_is_named(joint, message):
    problem = by_interface()
    with pytest.raises(fp.ProblemError, match=f"'joint'.*{message}"):
        dataclasses.replace(problem, conditions={**problem.conditions, "joint": joint})


@pytest.mark.parametrize(
    ("equation", "layers"),
    [
        (lambda u_x, u_xx: u_x - u_xx / 500, [(1, 1 / 500)]),
        (lambda u, u_xx: u - 1e-6 * u_xx, [(0, 1e-3), (1, 1e-3)]),
        (lambda u, u_xx: u + 1e-6 * u_xx, []),
        (lambda u_x, u_xx: u_x - u_xx, []),
    ],
)
def test_boundary_layers_follow_from_the_exponents(equation, layers):
    found = find_boundary_layers(rod(pde=fp.Equation(equation)))
    assert [layer[1:] for layer in found] == [pytest.approx(layer) for layer in layers]


@pytest.mark.usefixtures("each_default")
def test_a_layer_a_ten_thousandth_wide_is_resolved():
    solution = fp.solve(rod(pde=fp.Equation(lambda u_x, u_xx: u_x - u_xx / 1e4)))
    assert solution(x=[0.5, 1 - 1e-4])["u"] == pytest.approx([0, math.exp(-1)], abs=1e-5)


def test_a_break_that_no_probe_lies_beyond_gives_an_input_of_order_one(heat):
    embedding = fp.ResPINN(heat, breaks=[("x", 0.99999)]).embedding
    ends = torch.tensor([[0.0, 0], [0, 1]], dtype=torch.float64)
    assert embedding(ends)[:, -1].tolist() == pytest.approx([-1, 1])
