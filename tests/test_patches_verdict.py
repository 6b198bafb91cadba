"""Patches are right where they say so, and say where they are stuck if they are not."""

import math
import re

import numpy as np
import pytest
import torch
from scipy import optimize, special
from support import PI, growth, readings, stated, true_error
from torch import cos, exp, sin, where

import flowpinn as fp
import own

LINE, SQUARE = fp.Box(x=(0, 1)), fp.Box(x=(0, 1), y=(0, 1))
STRIP = fp.Box(t=(0, 1), x=(0, 1))
HELD, INSULATED = fp.Dirichlet("boundary", u=0), fp.Neumann("boundary", u=0)


def peak():
    def exact(x, y):
        return exp(-50 * ((x - 0.4) ** 2 + (y - 0.7) ** 2))

    def poisson(x, y, lap_u):
        return lap_u + 200 * (1 + exact(x, y).log()) * exact(x, y)

    return stated(SQUARE, ["u"], [fp.Equation(poisson), fp.Dirichlet("boundary", u=exact)], exact)


def front():
    def exact(x):
        return torch.tanh(200 * (x - 0.37))

    conditions = [
        fp.Equation(lambda x, u_xx: u_xx + 8e4 * exact(x) * (1 - exact(x) ** 2)),
        fp.Dirichlet("boundary", u=exact),
    ]
    return stated(LINE, ["u"], conditions, exact)


def unstable():
    """Every error grows like e^t, and the solution does not."""
    equation = fp.Equation(lambda t, u, u_t: u_t - u - 9 * cos(9 * t) + sin(9 * t))
    return stated(fp.Box(t=(0, 10)), ["u"], [equation, fp.Initial(u=0)], lambda t: sin(9 * t))


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize(
    "make", [peak, front, unstable, fp.catalog.convection, fp.catalog.reaction]
)
def test_the_estimated_error_is_within_ten_times_of_the_true_one(make, tolerance):
    problem = make()
    solution = fp.solve(problem, fp.Patches(problem, degree=8), tolerance=tolerance)
    assert solution.converged, solution
    assert 0.1 < solution.verdict.error / true_error(solution) < 10


@pytest.mark.parametrize("tolerance", [1e-3, 5e-6])
def test_the_estimate_holds_at_the_shock_of_burgers_equation(tolerance):
    solution = fp.solve(fp.catalog.ENTRIES["burgers_1d"].problem(), tolerance=tolerance)
    assert solution.converged, solution
    assert 0.1 < solution.verdict.error / true_error(solution) < 10


def on(domain, equation, *conditions):
    return stated(domain, ["u"], [fp.Equation(equation), *conditions])


MANY_SOLUTIONS = {
    "one end": on(LINE, lambda u_xx: u_xx - 1, fp.Dirichlet("x_min", u=0)),
    "beam": on(LINE, lambda u_xxxx: u_xxxx - 1, HELD),
    "one wall": on(SQUARE, lambda lap_u: lap_u - 1, fp.Dirichlet("x_min", u=0)),
    "no inflow": on(STRIP, lambda u_t, u_x: u_t + u_x, fp.Initial(u=lambda x: sin(x))),
    "no ends": on(STRIP, lambda u_t, u_xx: u_t - u_xx, fp.Initial(u=lambda x: sin(x))),
    "insulated": on(SQUARE, lambda x, lap_u: lap_u - cos(PI * x), INSULATED),
    "periodic": on(LINE, lambda x, u_xx: u_xx - cos(2 * PI * x), fp.Periodic("x")),
    "resonance": on(LINE, lambda x, u, u_xx: u_xx + (7 * PI) ** 2 * u - sin(2 * PI * x), HELD),
    "resonant plate": on(
        SQUARE,
        lambda x, y, u, lap_u: lap_u + 2 * PI**2 * u - sin(2 * PI * x) * sin(PI * y),
        HELD,
    ),
}


@pytest.mark.parametrize("problem", MANY_SOLUTIONS.values(), ids=MANY_SOLUTIONS)
def test_a_problem_with_many_solutions_is_told_that_it_lacks_a_condition(problem):
    with pytest.warns(fp.ConvergenceWarning, match="a condition is missing|needs a condition"):
        assert not fp.solve(problem, tolerance=1e-4).converged


NO_SOLUTION = {
    "insulated and heated": on(SQUARE, lambda lap_u: lap_u + 1, INSULATED),
    "resonance": on(LINE, lambda x, u, u_xx: u_xx + PI**2 * u - sin(PI * x), HELD),
    "both ends of a first order": on(LINE, lambda u_x: u_x - 1, HELD),
    "two values": on(LINE, lambda u_xx: u_xx - 1, HELD, fp.Dirichlet("x_max", u=1)),
    "a pin too many": on(LINE, lambda u_xx: u_xx - 1, HELD, fp.Pin({"x": 0.3}, u=1)),
    "an outflow that is held": on(
        STRIP, lambda u_t, u_x: u_t + u_x, fp.Initial(u=lambda x: sin(PI * x)), HELD
    ),
    "past the fold": on(LINE, lambda u, u_xx: u_xx + 3.6 * u.exp(), HELD),
}


@pytest.mark.parametrize("work", [0.5, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("problem", NO_SOLUTION.values(), ids=NO_SOLUTION)
def test_a_problem_without_a_solution_ends_by_itself_and_names_a_place(problem, work, monkeypatch):
    if work:
        monkeypatch.setattr("flowpinn.adaptive.budget._MOST_WORK", work)
    with pytest.warns(fp.ConvergenceWarning, match=r"NOT converged.*x=[-\d]"):
        assert not fp.solve(problem, tolerance=1e-4).converged


def test_a_blow_up_is_followed_to_its_time_which_is_named():
    problem = on(fp.Box(t=(0, 2)), lambda u, u_t: u_t - u**2, fp.Initial(u=1))
    with pytest.warns(fp.ConvergenceWarning, match="NOT converged"):
        solution = fp.solve(problem, tolerance=1e-6)
    assert float(re.search(r"t=([\d.]+)", str(solution.verdict))[1]) == pytest.approx(1, abs=1e-3)
    assert solution(t=0.9)["u"] == pytest.approx(10, rel=1e-5)


def test_an_error_that_grows_past_what_rounding_allows_is_not_converged():
    problem = stated(fp.Box(t=(0, 45)), ["u"], unstable().conditions.values())
    assert not fp.solve(problem).converged


def test_a_tolerance_is_not_said_to_be_met_where_rounding_forbids_it():
    solution = fp.solve(unstable(), tolerance=1e-13)
    assert solution.verdict.reason is fp.Reason.OVER_TOLERANCE
    assert true_error(solution) < 10 * solution.verdict.error < 1e-7


@pytest.mark.parametrize("width", [1e-3, 1e-4])
@pytest.mark.parametrize("centre", [0.5, 0.3137])
def test_a_narrow_source_between_the_gauss_points_of_a_line_is_found(centre, width):
    def bell(x):
        return exp(-(((x - centre) / width) ** 2)) / (width * PI**0.5)

    solution = fp.solve(on(LINE, lambda x, u_xx: u_xx + 1 + bell(x), HELD), tolerance=1e-6)
    assert solution.converged, solution
    assert solution(x=0.1)["u"] == pytest.approx(0.045 + 0.1 * (1 - centre), rel=1e-5)


@pytest.mark.parametrize("centre", [(0.5, 0.5), (0.3137, 0.61)])
def test_a_narrow_source_between_the_gauss_points_of_a_plate_is_found(centre):
    width = 0.004

    def squared(x, y):
        return ((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / width**2

    def poisson(x, y, lap_u):
        return lap_u - 4 * exp(-squared(x, y)) / width**2

    # Far from the source, this is the solution.
    walls = fp.Dirichlet("boundary", u=lambda x, y: squared(x, y).log())
    solution = fp.solve(on(SQUARE, poisson, walls), tolerance=1e-4)
    assert solution.converged, solution
    squares = np.array([1, 900])
    found = solution(x=centre[0] + width * squares**0.5, y=centre[1])["u"]
    assert found == pytest.approx(np.log(squares) + special.exp1(squares), abs=1e-2)


def test_a_short_smooth_pulse_in_time_is_found():
    def pulse(t, u, u_t):
        return u_t + u - exp(-(((t - 0.613) / 2e-4) ** 2)) / (2e-4 * PI**0.5)

    solution = fp.solve(on(fp.Box(t=(0, 1)), pulse, fp.Initial(u=1)), tolerance=1e-6)
    assert solution.converged, solution
    assert solution(t=1)["u"] == pytest.approx(math.exp(-1) + math.exp(-0.387), rel=1e-5)


@pytest.mark.parametrize("hour", [0.0, 100.0, 433.3])
def test_a_dose_of_one_minute_in_a_month_is_solved(hour):
    def balance(t, u, u_t):
        return u_t + u / 720 - where((hour <= t) & (t < hour + 1 / 60), 60.0, 0.0)

    solution = fp.solve(on(fp.Box(t=(0, 720)), balance, fp.Initial(u=1)))
    assert solution.converged, solution
    left = 43200 * math.expm1(1 / 43200) * math.exp(hour / 720 - 1)
    assert solution(t=720)["u"] == pytest.approx(math.exp(-1) + left, rel=1e-7)


def test_a_coefficient_that_jumps_at_a_disc_is_refused_unless_it_is_meant_as_written():
    def k(x, y):
        return where(x**2 + y**2 < 0.25, 100.0, 1.0)

    def exact(x, y):
        squared = x**2 + y**2
        return where(squared < 0.25, squared / 100, squared - 0.2475 * (1 + (4 * squared).log()))

    def problem(**options):
        equation = fp.Equation(lambda x, y, lap_u: k(x, y) * lap_u - 4, **options)
        conditions = [equation, fp.Dirichlet("boundary", u=exact)]
        return stated(fp.Box(x=(-1, 1), y=(-1, 1)), ["u"], conditions, exact)

    with pytest.raises(fp.ProblemError, match=r"fp\.Interface.*flux a field.*pointwise=True"):
        fp.solve(problem())
    solution = fp.solve(problem(pointwise=True), tolerance=1e-4)
    assert solution.converged, solution
    assert true_error(solution) < 3e-4


def test_a_diode_s_minority_densities_are_right_beside_ones_twelve_decades_larger():
    problem = own.BROUGHT["diode"]()
    solution = fp.solve(problem)
    assert solution.converged, solution
    assert true_error(solution) < 1e-5
    x = torch.linspace(-0.95e-4, 0.95e-4, 39, dtype=torch.float64)
    found, true = solution(x=x), problem.reference_values(x[:, None])
    for density in "np":
        assert found[density].tolist() == pytest.approx(true[density].tolist(), rel=1e-2)


def test_a_field_that_leaves_the_domain_of_its_power_is_named_with_the_place():
    diffusivity, power = 1.1e-9, 1.2

    def spread(u, u_t, u_x, u_xx):
        return u_t - diffusivity * (u**power * u_xx + power * u ** (power - 1) * u_x**2)

    damp = fp.Initial(u=lambda x: (1 - (x / 5e-3) ** 2).clamp(min=0) ** (1 / power))
    solution = fp.solve(on(fp.Box(t=(0, 86400), x=(0, 0.02)), spread, damp, INSULATED), seconds=3)
    assert np.isfinite(solution(t=0, x=[0, 0.01])["u"]).all()
    assert not re.search(r"\bnan\b", str(solution), re.IGNORECASE)
    assert solution.converged or re.search(r"\bu\b|x=[-\d]", str(solution.verdict)), solution


def test_a_step_that_leaves_the_domain_of_a_root_is_shortened():
    """A tank that drains until a ten-thousandth is left."""
    conditions = [fp.Equation(lambda u, u_t: u_t + 2 * u.sqrt()), fp.Initial(u=1)]
    solution = fp.solve(stated(fp.Box(t=(0, 0.99)), ["u"], conditions, lambda t: (1 - t) ** 2))
    assert solution.converged, solution
    assert true_error(solution) < 1e-7


def test_exact_data_on_a_front_are_not_taken_for_noise():
    def exact(x):
        return -torch.tanh(100 * (x - 0.37))

    conditions = [
        fp.Equation(lambda nu, u, u_x, u_xx: u * u_x - nu * u_xx),
        readings(exact, 400, 0, x=(0, 1)),
    ]
    unknowns = {"nu": fp.Unknown(0.05, positive=True)}
    solution = fp.solve(stated(LINE, ["u"], conditions, exact, unknowns=unknowns))
    assert solution.converged, solution
    assert solution.unknowns["nu"] == pytest.approx(0.005, rel=1e-5)
    assert max(solution.verdict.noise.values(), default=0) < 1e-6


def test_a_verdict_follows_the_heads_when_they_change():
    solution = fp.solve(growth(1))
    solution.model.heads[-1, 0, 1] += 0.1
    assert not solution.converged


@pytest.mark.parametrize("rate", [1, 2, 4, 8])
def test_a_field_that_dwindles_and_grows_back_is_right_or_not_converged(rate):
    conditions = [fp.Equation(lambda t, u, u_t: u_t - rate * (t - 5) * u), fp.Initial(u=1)]
    problem = stated(fp.Box(t=(0, 10)), ["u"], conditions, lambda t: exp(rate * t * (t / 2 - 5)))
    solution = fp.solve(problem)
    assert true_error(solution) < 1e-6 if solution.converged else rate > 2


def test_a_mode_that_dwindles_and_grows_back_is_not_stepped_over():
    conditions = [
        fp.Equation(lambda t, u, u_t, u_xx: u_t - 0.01 * u_xx - 400 * (t - 0.5) * u),
        fp.Initial(u=lambda x: sin(PI * x)),
        HELD,
    ]
    solution = fp.solve(stated(STRIP, ["u"], conditions), tolerance=1e-3)
    right = pytest.approx(math.exp(-0.01 * PI**2), rel=1e-2)
    assert not solution.converged or solution(t=1, x=0.5)["u"] == right


def test_a_small_variation_on_a_large_level_is_marched():
    def exact(t, x):
        return 1e7 + sin(PI * x) * exp(-0.1 * PI**2 * t)

    conditions = [
        fp.Equation(lambda u_t, u_xx: u_t - 0.1 * u_xx),
        fp.Initial(u=lambda x: 1e7 + sin(PI * x)),
        fp.Dirichlet("boundary", u=1e7),
    ]
    solution = fp.solve(stated(STRIP, ["u"], conditions, exact))
    assert solution.converged
    assert solution(t=1, x=0.5)["u"] - 1e7 == pytest.approx(math.exp(-0.1 * PI**2), rel=1e-6)


PULSES = {
    "gaussian": lambda s: exp(-(s**2)) / math.sqrt(PI),
    "soliton": lambda s: 0.5 / s.cosh() ** 2,
    "two steps": lambda s: ((s + 1).sigmoid() - (s - 1).sigmoid()) / 2,
}


@pytest.mark.parametrize("pulse", PULSES.values(), ids=PULSES)
def test_a_smooth_dose_that_no_point_meets_is_found(pulse):
    dosing = fp.Equation(lambda t, u_t: u_t - 0.01 - pulse((t - 37.3) / 1e-5) / 1e-5)
    solution = fp.solve(stated(fp.Box(t=(0, 100)), ["u"], [dosing, fp.Initial(u=0)]))
    assert solution.converged
    assert solution(t=100)["u"] == pytest.approx(2, rel=1e-6)


def test_a_smooth_spot_that_no_point_meets_is_found():
    def squared(x, y):
        return (x - 0.31) ** 2 + (y - 0.17) ** 2

    conditions = [
        fp.Equation(lambda x, y, lap_u: lap_u + exp(-squared(x, y) / 1e-6) / 1e-6),
        fp.Dirichlet("boundary", u=lambda x, y: -squared(x, y).log() / 4),
    ]
    solution = fp.solve(stated(SQUARE, ["u"], conditions))
    top = (np.euler_gamma - math.log(1e-6)) / 4  # the limit of -(log q + E₁(q / w²)) / 4
    assert solution(x=0.31, y=0.17)["u"] == pytest.approx(top, rel=1e-6)


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_only_the_ratios_of_the_weights_of_data_matter(factor):
    t = np.linspace(0, 5, 40)
    u = np.exp(-0.7 * t) * (1 + 0.03 * np.random.default_rng(0).normal(size=40))

    def found(weights):
        conditions = [
            fp.Equation(lambda k, u, u_t: u_t + k * u),
            fp.Initial(u=1),
            fp.Data({"t": t, "u": u}, weights=weights),
        ]
        problem = stated(fp.Box(t=(0, 5)), ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})
        solution = fp.solve(problem)
        assert solution.converged
        return solution.unknowns["k"]

    (fitted,), _ = optimize.curve_fit(lambda t, k: np.exp(-k * t), t, u, [1.0], sigma=u)
    assert found(factor * u**-2) == pytest.approx(fitted, rel=1e-5)


@pytest.mark.parametrize("length", [1, 8, 0.01])
def test_the_corners_of_a_hot_edge_are_graded_on_a_plate_of_any_length(length):
    cold = fp.Dirichlet(["x_min", "x_max", "y_min"], u=0)
    conditions = [fp.Equation(lambda lap_u: lap_u), fp.Dirichlet("y_max", u=1), cold]
    solution = fp.solve(stated(fp.Box(x=(0, length), y=(0, 1)), ["u"], conditions), tolerance=1e-4)
    assert solution.converged
    assert len(solution.model.cells) < 150
    assert solution(x=1e-4, y=1 - 1e-4)["u"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.slow
def test_the_corners_of_a_quench_do_not_draw_its_diffusivity_to_zero():
    def exact(t, x):
        waves = PI * torch.arange(1, 200, 2, dtype=torch.float64)[:, None]
        return (4 / waves * exp(-0.5 * waves**2 * t) * sin(waves * x)).sum(dim=0)

    conditions = [
        fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
        fp.Initial(u=1),
        HELD,
        readings(exact, 30, 0, t=(0.02, 1), x=(0, 1)),
    ]
    problem = stated(STRIP, ["u"], conditions, unknowns={"k": fp.Unknown(0.1, positive=True)})
    assert fp.solve(problem, tolerance=1e-2).unknowns["k"] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("power", [pytest.param(0.1, marks=pytest.mark.slow), 0.5])
def test_the_error_that_the_centre_of_a_chequerboard_spreads_is_seen(power):
    eighth = power * PI / 4

    def exact(x, y):
        turned = torch.atan2(y, x) % PI
        good, poor = cos(power * turned - eighth), sin(3 * eighth - power * turned)
        shape = where(turned < PI / 2, good / math.cos(eighth), poor / math.sin(eighth))
        return x.hypot(y) ** power * shape * where(torch.atan2(y, x) % (2 * PI) < PI, 1, -1)

    def flux(x, y, u_n):
        return where(x * y > 0, u_n / math.tan(eighth) ** 2, u_n)

    conditions = [
        fp.Equation(lambda lap_u: lap_u),
        fp.Interface(lambda x: x, flux=flux),
        fp.Interface(lambda y: y, flux=flux),
        fp.Dirichlet("boundary", u=exact),
    ]
    problem = stated(fp.Box(x=(-1, 1), y=(-1, 1)), ["u"], conditions, exact)
    solution = fp.solve(problem, tolerance=1e-2)
    assert 1 / 3 < solution.verdict.error / true_error(solution) < 3
    assert true_error(solution) < 1e-2 or not solution.converged


@pytest.mark.parametrize("rate", [1, 10, 30, 300])
def test_a_fast_reaction_is_not_solved_with_negative_concentrations(rate):
    def balances(a, b, a_xx, b_xx):
        return a_xx - 5555 * rate * a * b, b_xx - 200 * rate * a * b

    ends = [fp.Dirichlet("x_min", a=1), fp.Neumann("x_min", b=0), fp.Dirichlet("x_max", a=0, b=1)]
    solution = fp.solve(stated(LINE, ["a", "b"], [fp.Equation(balances), *ends]))
    assert solution.converged
    assert min(field.min() for field in solution(x=np.linspace(0, 1, 1000)).values()) > -1e-8
