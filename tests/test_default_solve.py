"""What `solve` does when it is left to choose, and when it says that it failed."""

import dataclasses
import math

import pytest
import torch
from support import PI, Formula, growth, points_in, press_ctrl_c, relative, weights_of

import flowpinn as fp
from flowpinn.models.resizing import grown
from flowpinn.training import remedies


def on_a_line(equation, **conditions):
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], {"pde": fp.Equation(equation), **conditions})


def test_growth_by_a_factor_of_20_000_is_solved_and_saved(tmp_path):
    solution = fp.solve(growth(10))
    assert solution.converged
    assert solution.errors()["u"].l2 < 1e-5
    solution.save(tmp_path / "growth")
    again = fp.load(tmp_path / "growth", growth(10))
    assert (again(t=9.5)["u"], again.history.stages) == (
        solution(t=9.5)["u"],
        solution.history.stages,
    )


def test_an_easy_problem_needs_no_remedy_and_never_sees_its_reference():
    solution, blind = (
        fp.solve(p, weights={}) for p in (growth(1), dataclasses.replace(growth(1), reference=None))
    )
    assert (solution.history.remedies, solution.history.stop_reason) == (
        [],
        fp.StopReason.TOLERANCE,
    )
    assert torch.equal(weights_of(solution.model), weights_of(blind.model))


@pytest.mark.parametrize("options", [{}, {"weights": {}}], ids=["default", "flow"])
def test_a_problem_without_a_solution_ends_with_a_warning(options):
    problem = on_a_line(lambda u, u_xx: u_xx + 10 * u.exp(), ends=fp.Dirichlet("boundary", u=0))
    with pytest.warns(
        fp.ConvergenceWarning, match="NOT converged.* in '(pde|ends)', peaking at x="
    ):
        solution = fp.solve(problem, **options)
    if options:
        assert solution.history.remedies == ["points by residual", "more width"]


def test_a_remedy_that_does_harm_is_set_aside_and_recorded(monkeypatch, tmp_path):
    def stages(objective, patience=None, **_):
        """The wider model, which alone has this patience, starts anew and gets one step."""
        return [fp.GaussNewton(1 if patience == 20 else 6, points=64)]

    monkeypatch.setattr(remedies, "grown", lambda narrow, wide: wide)
    monkeypatch.setattr(remedies, "default_stages", stages)
    solution = fp.solve(growth(2), weights={})
    assert [stage.kept for stage in solution.history.stages] == [True, True, False]
    assert "with more width took all its steps" in str(solution)
    assert "set aside" in str(solution)
    solution.save(tmp_path / "growth")
    assert fp.load(tmp_path / "growth", growth(2)).history.stages == solution.history.stages


def test_a_model_of_ones_own_is_never_replaced():
    model = fp.MLP(growth(12), width=3)
    solution = fp.solve(growth(12), model)
    assert solution.model is model
    assert solution.history.remedies == ["points by residual"]


@pytest.mark.parametrize("during", ["judge", "first_damping"])
def test_ctrl_c_between_runs_ends_the_remedies(during, monkeypatch):
    press_ctrl_c(monkeypatch, remedies, during)
    history = fp.solve(growth(10), weights={}).history
    assert (history.stop_reason, history.remedies) == (fp.StopReason.INTERRUPTED, [])


def test_the_default_model_starts_where_a_root_is_defined():
    conditions = {
        "tank": fp.Equation(lambda h, h_t: h_t - 0.01 + 0.01 * torch.sqrt(h)),
        "start": fp.Initial(h=0.05),
    }
    problem = fp.Problem(fp.Box(t=(0, 600)), ["h"], conditions)
    for seed in range(4):
        assert fp.solve(problem, stages=fp.GaussNewton(1), seed=seed).history.stages[0].steps == 1


def test_a_wider_model_starts_as_the_same_function(heat):
    narrow, points = fp.ResPINN(heat, width=5), points_in(heat, 20)
    assert (
        relative(grown(narrow, fp.ResPINN(heat, width=8, seed=1))(points), narrow(points)) < 1e-14
    )


@pytest.mark.parametrize(
    "problem",
    [
        on_a_line(lambda u_xx: u_xx - 1, left=fp.Dirichlet("x_min", u=0)),
        on_a_line(lambda x, u_xx: u_xx - torch.cos(PI * x), ends=fp.Neumann("boundary", u=0)),
        on_a_line(
            lambda x, u, u_xx: u_xx + PI**2 * u - torch.sin(2 * PI * x),
            ends=fp.Dirichlet("boundary", u=0),
        ),
    ],
    ids=["missing condition", "free constant", "resonance"],
)
@pytest.mark.usefixtures("each_default")
def test_a_problem_with_many_solutions_is_not_converged_though_its_residuals_vanish(problem):
    solution = fp.solve(problem)
    assert solution.verdict.residual < 1e-6
    assert not solution.converged
    assert "a condition is missing" in str(solution)


SQUARE = fp.Box(x=(0, 1), y=(0, 1))


@pytest.mark.parametrize(
    ("domain", "equation", "walls", "doubt"),
    [
        (SQUARE, lambda lap_u: lap_u, {"boundary"}, ""),
        (SQUARE, lambda lap_u: lap_u, {"x_min", "y_min", "y_max"}, "'x_max' needs a condition"),
        (
            SQUARE - fp.Ball(x=0.5, y=0.5, radius=0.2, name="hole"),
            lambda lap_u: lap_u,
            {"x_min", "x_max", "y_min", "y_max"},
            "'hole' needs a condition",
        ),
        (SQUARE, lambda u_xx: u_xx, {"x_min", "x_max"}, ""),
        (SQUARE, lambda x, u_x, lap_u: x * lap_u + u_x, {"x_max", "y_min", "y_max"}, ""),
        (SQUARE, lambda u_x, u_y: u_x + u_y - 1, {"x_min", "y_min"}, ""),
        (SQUARE, lambda u_x, u_y: u_x + u_y - 1, {"x_min"}, "a condition is missing"),
    ],
)
def test_a_boundary_is_missed_only_if_the_equation_needs_it(domain, equation, walls, doubt):
    conditions = {"pde": fp.Equation(equation), "walls": fp.Dirichlet(sorted(walls), u=lambda y: y)}
    solution = fp.solve(fp.Problem(domain, ["u"], conditions), Formula(lambda x, y: y))
    assert solution.converged == (not doubt)
    assert doubt in solution.verdict.doubt


@pytest.mark.parametrize("size", [1e-4, 1e-6])
def test_the_estimated_error_is_the_true_one(heat, size):
    def spoilt(t, x):
        return heat.reference(t, x) + size * torch.sin(3 * t + 4 * x)

    points = points_in(heat, 4096).T
    true = (spoilt(*points) - heat.reference(*points)).square().mean().sqrt()
    estimate = fp.solve(heat, Formula(spoilt)).verdict.error
    assert estimate == pytest.approx((true / heat.reference(*points).std()).item(), rel=0.1)


def test_a_small_residual_that_the_equation_amplifies_is_not_converged():
    conditions = {
        "unstable": fp.Equation(lambda t, u, u_t: u_t - u - torch.cos(t) + torch.sin(t)),
        "start": fp.Initial(u=0),
    }
    problem = fp.Problem(fp.Box(t=(0, 12)), ["u"], conditions)
    solution = fp.solve(problem, Formula(lambda t: torch.sin(t) + 1e-6 * torch.exp(t)))
    assert solution.verdict.residual < 1e-5
    assert not solution.converged


def test_errors_that_grow_from_window_to_window_are_not_converged():
    conditions = {
        "unstable": fp.Equation(lambda t, u, u_t: u_t - u - torch.cos(t) + torch.sin(t)),
        "start": fp.Initial(u=0),
    }
    problem = fp.Problem(fp.Box(t=(0, 18)), ["u"], conditions, reference=lambda t: torch.sin(t))
    stage = fp.GaussNewton(25, points=64, tolerance=1e-6)
    solution = fp.solve(problem, lambda window: fp.ResPINN(window, width=6), stage, windows=6)
    assert solution.verdict.residual < 1e-4
    assert solution.errors()["u"].l2 > 1e-2
    assert not solution.converged


def test_a_stage_stops_at_its_tolerance_or_its_patience():
    problem = growth(1)
    quick = fp.solve(problem, stages=fp.GaussNewton(tolerance=1e-4))
    assert quick.history.stop_reason is fp.StopReason.TOLERANCE
    assert 1e-7 < quick.verdict.residual < 2e-4
    idle = fp.solve(problem, stages=fp.Adam(100, lr=1e-12, patience=7)).history.stages[0]
    assert (idle.reason, idle.steps) == (fp.StopReason.STALLED, 7)


def test_huber_weights_fit_the_bulk_and_let_outliers_go():
    problem = on_a_line(lambda x, u: u - 100 * ((x - 0.5).abs() < 0.01))

    def level(**options):
        model = torch.nn.Linear(1, 1, dtype=torch.float64)
        return fp.solve(problem, model, fp.GaussNewton(20, **options))(x=0.5)["u"]

    assert level() == pytest.approx(2, rel=0.05)
    assert math.fabs(level(weighting=fp.Huber())) < 0.01
