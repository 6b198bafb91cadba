import dataclasses
import math

import numpy as np
import pytest
import torch
from support import PI, Formula, mixed_system

import flowpinn as fp

SQUARE = fp.Box(t=(0, 1), x=(0, 1))


def heat_with(**conditions):
    base = {"heat": fp.Equation(lambda u_t, u_xx: u_t - u_xx), "start": fp.Initial(u=0)}
    return fp.Problem(SQUARE, fields=["u"], conditions=base | conditions)


def residuals_of(problem, function):
    return fp.solve(problem, Formula(function)).verdict.residuals


@pytest.mark.parametrize("name", ["convection", "advection", "reaction", "wave", "heat"])
def test_each_exact_solution_gives_zero_residual_in_every_condition(name):
    problem = fp.catalog.ENTRIES[name].problem()
    exact = residuals_of(problem, problem.reference)
    assert {term.partition(".")[0] for term in exact} == set(problem.conditions)
    assert max(exact.values()) < 1e-12
    spoilt = residuals_of(problem, lambda t, x: problem.reference(t, x) + 0.01 * x * t.exp())
    assert min(spoilt.values()) > 1e-4


@pytest.mark.parametrize(
    "problem",
    [fp.catalog.convection(7), fp.catalog.reaction(2), fp.catalog.wave(2), fp.catalog.heat(1)],
)
def test_references_follow_their_parameters(problem):
    assert max(residuals_of(problem, problem.reference).values()) < 1e-12


def test_the_breather_solves_the_schrodinger_problem():
    problem = fp.catalog.schrodinger()
    found = residuals_of(problem, lambda t, x: tuple(problem.reference(t, x).values()))
    assert len(found) == 8
    assert max(found.values()) < 1e-12


def test_too_few_equations_never_count_as_converged():
    problem = fp.Problem(SQUARE, ["u", "v"], {"sum": fp.Equation(lambda u, v: u + v)})
    solution = fp.solve(problem, Formula(lambda t, x: (x, -x)))
    assert not solution.converged
    assert "1 equation(s) cannot determine 2 field(s)" in str(solution)


def test_an_initial_value_of_an_algebraic_field_fixes_no_start():
    system = fp.Equation(lambda u, p, u_t, v_t: (u_t - p, v_t - u, p + u))
    with pytest.raises(fp.ProblemError, match="Nothing fixes v at"):
        fp.Problem(SQUARE, ["u", "v", "p"], {"dae": system, "start": fp.Initial(u=1, p=-1)})


@pytest.mark.parametrize(
    ("forcing", "axes"), [(lambda x: x, ()), (lambda x: (2 * PI * x).sin(), ("x",))]
)
def test_a_forcing_that_jumps_at_the_seam_rules_out_a_periodic_embedding(forcing, axes):
    equation = fp.Equation(lambda x, u, u_xx: u - u_xx - forcing(x))
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"pde": equation, "wrap": fp.Periodic("x")})
    assert problem.periodic_axes == axes


def test_neumann_is_the_outward_derivative_and_robin_combines_both():
    problem = fp.Problem(
        fp.Box(x=(1, 2)),
        fields=["u"],
        conditions={
            "curve": fp.Equation(lambda u_xx: u_xx - 2),
            "left": fp.Neumann("x_min", u=-2),
            "right": fp.Neumann("x_max", u=4),
            "exchange": fp.Robin("x_min", u=(3, 5, 3 * 1 - 5 * 2)),
            "own": fp.Equation(lambda x, u, u_n: u_n - 2 * u / x, on="x_max"),
        },
    )
    assert max(residuals_of(problem, lambda x: x**2).values()) == 0
    assert min(residuals_of(problem, lambda x: x**3).values()) > 0.01


def test_long_names_and_a_laplacian_without_time():
    problem = fp.Problem(
        fp.Box(t=(0, 1), x=(0, 1), y=(0, 1)),
        fields=["vel_x", "vel_y", "temp"],
        conditions={
            "laplace": fp.Equation(
                lambda x, y, lap_vel_x, lap_vel_y, lap_temp, vel_x_tt, temp_x_xy: {
                    "a": lap_vel_x - 4,
                    "b": lap_vel_y,
                    "c": lap_temp - 6 * x * y,
                    "d": vel_x_tt - 10,
                    "e": temp_x_xy - 6 * x,
                }
            ),
            "start": fp.Initial(vel_x=lambda x, y: x**2 + y**2, vel_x_t=0),
        },
    )
    found = residuals_of(problem, lambda t, x, y: (x**2 + y**2 + 5 * t**2, x**2 - y**2, x**3 * y))
    assert "laplace.e" in found
    assert max(found.values()) < 1e-14


@pytest.mark.parametrize(
    ("equation", "terms"),
    [
        (lambda u_t, u: u_t - u, ["wrap"]),
        (lambda u_t, u_x: u_t + u_x, ["wrap"]),
        (lambda u_t, lap_u: u_t - lap_u, ["wrap.u", "wrap.u_x"]),
        (lambda u_t, u_xxxx: u_t + u_xxxx, ["wrap.u", "wrap.u_x", "wrap.u_xx", "wrap.u_xxx"]),
    ],
)
def test_periodic_matches_every_derivative_below_the_order(equation, terms):
    problem = fp.Problem(
        SQUARE,
        fields=["u"],
        conditions={"wrap": fp.Periodic("x"), "pde": fp.Equation(equation), "0": fp.Initial(u=1)},
    )
    assert list(residuals_of(problem, lambda t, x: t * x)) == [*terms, "pde", "0"]


def test_a_solution_periodic_in_value_alone_does_not_pass():
    forcing = lambda x: 2 + (1 + 4 * PI**2) * torch.sin(2 * PI * x)  # noqa: E731
    equation = fp.Equation(lambda x, u, u_xx: u - u_xx - forcing(x))
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"pde": equation, "wrap": fp.Periodic("x")})
    found = residuals_of(problem, lambda x: 2 + torch.sin(2 * PI * x) + torch.cosh(x - 0.5))
    assert max(found["pde"], found["wrap.u"]) < 1e-12
    assert found["wrap.u_x"] > 0.1


def test_an_axis_is_periodic_only_for_all_fields_and_with_a_derivative():
    assert fp.catalog.convection().periodic_axes == ("x",)
    assert fp.catalog.reaction().periodic_axes == ()
    system = mixed_system()
    half = {**system.conditions, "wrap": fp.Periodic("y", fields="u")}
    assert dataclasses.replace(system, conditions=half).periodic_axes == ()


def test_a_problem_is_immutable():
    conditions = dict(heat_with().conditions)
    problem = fp.Problem(SQUARE, fields=["u"], conditions=conditions)
    conditions.clear()
    assert list(problem.conditions) == ["heat", "start"]
    with pytest.raises(AttributeError):
        problem.reference = None
    with pytest.raises(TypeError):
        problem.conditions["more"] = fp.Periodic("x")


def test_defaults_scalars_and_masks_are_values_too():
    problem = heat_with(
        start=fp.Initial(u=lambda x: x > 2),
        left=fp.Dirichlet("x_min", u=lambda t, level=0: level),
        right=fp.Dirichlet("x_max", u=np.float32(0)),
    )
    assert max(residuals_of(problem, lambda t, x: 0 * t * x).values()) == 0


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (fp.Equation(lambda u_t, u_xz: u_t - u_xz), r"'u_xz'.*Did you mean 'u_x'.*\(t, x\)"),
        (fp.Equation(lambda U: U), "Did you mean 'u'"),
        (fp.Equation(lambda u_xxxxxxxxx: u_xxxxxxxxx), "highest order"),
        (fp.Equation(lambda u, x: u[:, None] - x), r"shape \(64,\).*\(64, 64\)"),
        (fp.Equation(lambda u: u[:, None]), r"\(64, 1\)"),
        (fp.Equation(lambda u: u.square().mean()), "not its mean"),
        (fp.Equation(lambda u: u - u.mean()), "other points"),
        (fp.Equation(lambda u, x: u == x), "a - b"),
        (fp.Equation(lambda u: None), "`return` missing"),
        (fp.Equation(lambda u: 1j * u), "complex"),
        (fp.Equation(lambda x: x), "function of a field"),
        (fp.Equation(lambda u_n: u_n), "only on a boundary"),
        (fp.Equation(lambda *names: 0), "by name"),
        (fp.Equation(lambda u: np.sin(u)), r"requires grad\.\nIts arguments .* torch.sin"),
        (fp.Initial(u=lambda x: math.sin(x)), "torch.sin"),
        (fp.Initial(u=lambda x: 1 if x > 0.5 else 0), "torch.where"),
        (fp.Initial(u=torch.sin), "lambda x"),
        (fp.Initial(u=lambda x: torch.log(x - 0.5)), "nan at t=0, x=0"),
        (fp.Initial(u=math.inf), "inf at"),
        (fp.Initial(u="0"), "got str"),
        (fp.Initial(v=0), "unknown name 'v'"),
        (fp.Initial(x=0), "coordinate"),
        (fp.Initial(), "no values"),
        (fp.Dirichlet("left", u=0), "no boundary 'left'.*'x_min'"),
        (fp.Dirichlet([], u=0), "empty"),
        (fp.Neumann("x_min", u_x=0), "not a field"),
        (fp.Neumann("t_max", u=0), "boundary in space"),
        (fp.Robin("x_min", u=1), r"\(a, b, g\)"),
        (fp.Periodic("y"), "not an axis"),
        (lambda u: u, "fp.Equation"),
    ],
)
def test_a_mistake_names_its_condition_and_the_fix(condition, message):
    with pytest.raises(fp.ProblemError, match=f"(?s)Condition 'odd'.*{message}"):
        heat_with(odd=condition)


@pytest.mark.parametrize(
    ("fields", "equation", "message"),
    [
        (["u"], lambda u_tt, u_xx: u_tt - u_xx, r"Nothing fixes u_t at the start.*Initial\(u_t"),
        (["u", "v"], lambda u_t, v_t: (u_t, v_t), "Nothing fixes v at the start"),
        (["u", "v"], lambda u_t: u_t, "No condition uses the field 'v'"),
        (["u", "u_x"], lambda u_t: u_t, "'u_x' is ambiguous"),
        (["u", "x"], lambda u_t: u_t, "'x' names two"),
        (["u", "my field"], lambda u_t: u_t, "identifier"),
        ([], lambda u_t: u_t, "list of fields"),
    ],
)
def test_a_problem_that_is_not_whole_is_refused(fields, equation, message):
    with pytest.raises(fp.ProblemError, match=message):
        fp.Problem(SQUARE, fields, {"pde": fp.Equation(equation), "start": fp.Initial(u=0)})


def test_a_derivative_that_reads_two_ways_is_refused():
    with pytest.raises(fp.ProblemError, match="'u_xx' is ambiguous"):
        fp.Problem(fp.Box(x=(0, 1), xx=(0, 1)), ["u"], {"pde": fp.Equation(lambda u_xx: u_xx)})


@pytest.mark.usefixtures("each_default")
def test_a_residual_that_is_not_finite_at_the_start_names_a_point():
    problem = heat_with(odd=fp.Equation(lambda x, u: u / (x - 1), on="x_max"))
    with pytest.raises(fp.ProblemError, match=r"'odd'.*(inf|nan) at t=.*, x=1"):
        fp.solve(problem)


@pytest.mark.parametrize(
    ("reference", "message"),
    [(lambda u: u, "only on t, x"), (lambda y: y, "'y'"), (lambda x: {"w": x}, "'w' is not a f")],
)
def test_a_bad_reference_is_named(heat, reference, message):
    with pytest.raises(fp.ProblemError, match=f"The reference.*{message}"):
        dataclasses.replace(heat, reference=reference).reference_values(torch.zeros(3, 2))


def test_one_condition_on_both_ends_of_time_gives_two_values():
    ends = fp.Dirichlet(["t_min", "t_max"], u=1)
    conditions = {"swing": fp.Equation(lambda u, u_tt: u_tt + u), "ends": ends}
    solution = fp.solve(fp.Problem(fp.Box(t=(-1, 1)), ["u"], conditions))
    assert solution(t=0)["u"] == pytest.approx(1 / math.cos(1))
