"""Small problems that users of PINN libraries bring, solved with no tuning.

Each is solved by the default, and by a small flow for a few steps to a looser accuracy.
"""

import dataclasses
import math

import numpy as np
import pytest
import torch
from support import PI, Formula

import flowpinn as fp
from flowpinn.models.unknowns import Unknowns

HEAT = fp.Equation(lambda u_t, u_xx: u_t - u_xx)
SQUARE_IN_TIME = fp.Box(t=(0, 1), x=(0, 1))


@pytest.fixture(params=["quick", "untuned"])
def solve(request):
    """Solves a problem, and checks it against its reference."""

    def run(problem, accuracy=1e-4):
        if request.param == "quick":
            model = fp.ResPINN(problem, width=10)
            solution = fp.solve(problem, model, fp.GaussNewton(30, points=400))
        else:
            solution = fp.solve(problem)
            assert solution.converged
        assert solution.errors()["u"].l2 < (10 if request.param == "quick" else 1) * accuracy
        return solution

    return run


def test_a_periodic_problem_matches_slopes_too(solve):
    def forcing(x):
        return 2 + (1 + 4 * PI**2) * torch.sin(2 * PI * x)

    def exact(x):
        return 2 + torch.sin(2 * PI * x)

    conditions = {
        "pde": fp.Equation(lambda x, u, u_xx: -u_xx + u - forcing(x)),
        "wrap": fp.Periodic("x"),
    }
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions, reference=exact)
    solve(problem)
    impostor = fp.solve(problem, Formula(lambda x: exact(x) + torch.cosh(x - 0.5)))
    assert impostor.history.loss[0] > 1


def test_heat_with_an_insulated_end(solve):
    def exact(t, x):
        return torch.exp(-(PI**2) * t / 4) * torch.sin(PI * x / 2)

    conditions = {
        "heat": HEAT,
        "start": fp.Initial(u=lambda x: torch.sin(PI * x / 2)),
        "cold": fp.Dirichlet("x_min", u=0),
        "insulated": fp.Neumann("x_max", u=0),
    }
    solution = solve(fp.Problem(SQUARE_IN_TIME, ["u"], conditions, reference=exact))
    assert solution(t=0.5, x=1)["u"] == pytest.approx(0.2912129, rel=1e-3)


def test_laplace_with_two_walls_without_flux(solve):
    def exact(x, y):
        return torch.cos(PI * y) * torch.sinh(PI * (1 - x)) / math.sinh(PI)

    conditions = {
        "laplace": fp.Equation(lambda lap_u: lap_u),
        "left": fp.Dirichlet("x_min", u=lambda y: torch.cos(PI * y)),
        "right": fp.Dirichlet("x_max", u=0),
        "sides": fp.Neumann(["y_min", "y_max"], u=0),
    }
    solution = solve(fp.Problem(fp.Box(x=(0, 1), y=(0, 1)), ["u"], conditions, reference=exact))
    assert solution(x=0.5, y=0)["u"] == pytest.approx(0.1992684, rel=1e-3)


@pytest.mark.parametrize("length", [1, 100])
def test_a_straight_line_of_any_length(solve, length):
    conditions = {
        "pde": fp.Equation(lambda u_xx: u_xx),
        "left": fp.Dirichlet("x_min", u=0),
        "right": fp.Dirichlet("x_max", u=length),
    }
    solve(fp.Problem(fp.Box(x=(0, length)), ["u"], conditions, reference=lambda x: x), 1e-6)


def test_a_parameter_is_an_input_but_no_direction(solve):
    domain = fp.Ball(x=0, y=0, radius=1) * fp.Parameters(k=(1, 2))
    conditions = {
        "poisson": fp.Equation(lambda k, lap_u: -k * lap_u - 1),
        "rim": fp.Dirichlet("boundary", u=0),
    }
    problem = fp.Problem(
        domain, ["u"], conditions, reference=lambda x, y, k: (1 - x**2 - y**2) / (4 * k)
    )
    assert solve(problem)(x=0, y=0, k=1.25)["u"] == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize("noise", [None, 0.01])
def test_a_diffusivity_from_noisy_observations(solve, heat, noise, monkeypatch):
    rng = np.random.default_rng(0)
    t, x = torch.from_numpy(rng.random((2, 200)))
    observed = heat.reference(t, x).numpy() + rng.normal(0, 0.01, 200)
    conditions = {
        **heat.conditions,
        "diffusion": fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
        "obs": fp.Data({"t": t, "x": x, "u": observed}, noise=noise),
    }
    unknowns, seen, at = {"k": fp.Unknown(1.0, positive=True)}, [], Unknowns.at

    def watched(self, shifts):
        seen.append(at(self, shifts))
        return seen[-1]

    monkeypatch.setattr(Unknowns, "at", watched)
    solution = solve(dataclasses.replace(heat, conditions=conditions, unknowns=unknowns), 3e-3)
    assert solution.unknowns["k"] == pytest.approx(0.1, rel=0.02)
    assert 1e-4 < solution.standard_errors["k"] < 1e-3
    assert torch.cat(seen).min() > 0


def quenched():
    conditions = {"heat": HEAT, "start": fp.Initial(u=1), "ends": fp.Dirichlet("boundary", u=0)}
    return fp.Problem(SQUARE_IN_TIME, ["u"], conditions)


def test_corners_that_disagree_are_refused_as_hard_constraints_but_not_by_the_default_flow():
    with pytest.raises(fp.ProblemError, match="mismatch of 1"):
        fp.HCPINN(quenched())
    solution = fp.solve(quenched(), stages=fp.GaussNewton(25, points=1000, weighting=fp.Huber()))
    assert solution(t=0.1, x=0.5)["u"] == pytest.approx(0.4744875, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [{"tolerance": 1e-3}, {"stages": fp.GaussNewton(20, points=1000)}],
    ids=["patches", "flow"],
)
def test_a_plate_with_one_hot_edge_has_a_quarter_of_its_heat_in_the_middle(options, tmp_path):
    conditions = {
        "conduction": fp.Equation(lambda u_xx, u_yy: u_xx + 4e-12 * u_yy),
        "hot": fp.Dirichlet("y_max", u=1),
        "cold": fp.Dirichlet(["x_min", "x_max", "y_min"], u=0),
    }
    problem = fp.Problem(fp.Box(x=(0, 1), y=(0, 2e-6)), ["u"], conditions)
    fp.solve(problem, **options).save(tmp_path / "plate")
    solution = fp.load(tmp_path / "plate", problem)
    assert solution(x=[0.5, 1e-4], y=[1e-6, 2e-6 - 2e-10])["u"] == pytest.approx(
        [0.25, 0.5], abs=1e-3
    )


@pytest.mark.parametrize("tolerance", [1e-3, pytest.param(None, marks=pytest.mark.slow)])
def test_corners_that_disagree_are_solved_untuned(tolerance):
    solution = fp.solve(quenched(), tolerance=tolerance)
    assert solution.converged
    assert solution(t=0.1, x=0.5)["u"] == pytest.approx(0.4744875, rel=tolerance or 1e-6)


def test_the_laplacians_of_long_names_leave_time_out():
    equation = fp.Equation(lambda lap_vel_x, lap_vel_y, lap_temp: (lap_vel_x, lap_vel_y, lap_temp))
    domain = fp.Box(t=(0, 1), x=(0, 1), y=(0, 1))
    problem = fp.Problem(domain, ["vel_x", "vel_y", "temp"], {"pde": equation})
    fields = Formula(lambda t, x, y: (x**2 + y**2 + 5 * t**2, x**2 - y**2, x**3 * y))
    found = fp.solve(problem, fields).evaluate(equation.residual, t=0.3, x=0.5, y=0.7)
    assert found == pytest.approx((4, 0, 6 * 0.5 * 0.7))


def test_data_stand_in_for_a_missing_start():
    with pytest.raises(fp.ProblemError, match="Nothing fixes u at the start"):
        fp.Problem(SQUARE_IN_TIME, ["u"], {"heat": HEAT})
    fp.Problem(SQUARE_IN_TIME, ["u"], {"heat": HEAT, "obs": fp.Data({"t": 1, "x": 0, "u": 0})})


def test_a_saved_solution_knows_its_shape_and_its_parameters(tmp_path):
    def plate(hole=0.5, radius=0.2, extra=fp.Parameters):
        domain = fp.Box(x=(0, 1), y=(0, 1)) - fp.Ball(x=hole, y=0.5, radius=radius, name="hole")
        conditions = {"pde": fp.Equation(lambda u_xx: u_xx), "hole": fp.Dirichlet("hole", u=1)}
        return fp.Problem(domain * extra(k=(0, 1)), ["u"], conditions)

    fp.solve(plate(), stages=fp.Adam(1)).save(tmp_path / "plate")
    fp.load(tmp_path / "plate", plate())
    for other in (plate(hole=0.6), plate(radius=0.1999), plate(extra=fp.Box)):
        with pytest.raises(fp.SolutionFileError, match="another problem"):
            fp.load(tmp_path / "plate", other)
