"""Conservation laws: the chain rule, the interfaces that they imply, and their checks."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import points_in, relative, true_error
from test_gpu import numbers
from torch import cos, exp, sin, where

import flowpinn as fp
from flowpinn.problem.trial import trial_state

PI = math.pi
LINE, SQUARE = fp.Box(x=(0, 1)), fp.Box(x=(-1, 1), y=(-1, 1))


def held(domain, law, exact, **more):
    conditions = {"law": law, "edge": fp.Dirichlet("boundary", u=exact), **more}
    return fp.Problem(domain, ["u"], conditions, reference=exact)


def layers(edges=(0.3, 0.7), conductivities=(1, 20, 0.5)):
    """A wall whose temperature rises with the resistance passed."""
    knots, ks = torch.tensor([0, *edges, 1]).double(), torch.tensor(conductivities).double()
    resistances = np.r_[0, (knots.diff() / ks).cumsum(0)]

    def flux(x, u_x):
        return -ks[torch.bucketize(x, knots[1:-1])] * u_x

    def exact(x):
        return torch.as_tensor(np.interp(x.detach(), knots, resistances))

    return fp.Problem(
        LINE,
        ["u"],
        {
            "law": fp.Conservation({"x": flux}),
            "cold": fp.Dirichlet("x_min", u=0),
            "hot": fp.Dirichlet("x_max", u=resistances[-1]),
        },
        reference=exact,
    )


def many_layers():
    rng = np.random.default_rng(0)
    return layers(sorted([*rng.random(98), 0.5, 0.500001]), 10 ** rng.uniform(-2, 1, 101))


def inclusion(ratio=5.0):
    """A disc in a uniform field, by Maxwell's formula."""

    def k(x, y):
        return where(x**2 + y**2 < 0.25, ratio, 1.0)

    def exact(x, y):
        return x * (1 + (1 - ratio) / (1 + ratio) * 0.25 / (x**2 + y**2).clamp(min=0.25))

    flux = {"x": lambda x, y, u_x: -k(x, y) * u_x, "y": lambda x, y, u_y: -k(x, y) * u_y}
    return held(SQUARE, fp.Conservation(flux), exact)


def point_source():
    """A step in the flux, which the expanded equation would never see."""
    law = fp.Conservation({"x": lambda x, u_x: -u_x - where(x > 0.25, 1.0, 0.0)})
    return held(LINE, law, lambda x: 0.75 * x - (x - 0.25).relu())


def ring():
    """Two materials around a ring, so that one joint is the seam."""

    def k(x):
        return where(x % 1 < 0.5, 1.0, 4.0)

    def exact(x):
        return sin(2 * PI * x) / k(x)

    law = fp.Conservation(
        {"x": lambda x, u_x: -k(x) * u_x},
        source=lambda x, u: 4 * PI**2 * sin(2 * PI * x) + exact(x) - u,
    )
    return fp.Problem(LINE, ["u"], {"law": law, "wrap": fp.Periodic("x")}, reference=exact)


def narrowing_road():
    """Where the speed halves, the density doubles."""

    def speed(x):
        return where(x < 0.5, 1.0, 0.5)

    def exact(t, x):
        return (2 + sin(3 * (t - x - (x - 0.5).relu()))) / speed(x)

    conditions = {
        "law": fp.Conservation({"x": lambda x, u: speed(x) * u}, density=lambda u: u),
        "start": fp.Initial(u=exact),
        "inlet": fp.Dirichlet("x_min", u=exact),
    }
    return fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, reference=exact)


def moving_joint():
    """The capacity jumps on a front of speed 1/4, so the flux relative to it is continuous."""

    def ahead(t, x):
        return x > 0.3 + t / 4

    def exact(t, x):
        s = x - 0.3 - t / 4
        return where(ahead(t, x), exp(-s / 2), exp(-s / 4))

    def stored(t, x, u):
        return where(ahead(t, x), 2.0, 1.0) * u

    law = fp.Conservation({"x": lambda u_x: -u_x}, density=stored)
    return held(fp.Box(t=(0, 1), x=(0, 1)), law, exact, start=fp.Initial(u=exact))


def radiating():
    """The jump shows only at hundreds of kelvin. The potential u + u⁴ / 4e8 of the right half is
    linear, and meets the left half's slope."""
    slope = 2 * (700 - 300)

    def exact(x):
        u = torch.full_like(x, 1000)
        for _ in range(30):
            u = u - (u - 700 + (u**4 - 700.0**4) / 4e8 - slope * (x - 0.5)) / (1 + u**3 / 1e8)
        return where(x < 0.5, 300 + slope * x, u)

    law = fp.Conservation({"x": lambda x, u, u_x: -(1 + (x > 0.5) * u**3 / 1e8) * u_x})
    return held(LINE, law, exact)


def beside(wall, **conditions):
    """The same problem with a second field v."""
    return fp.Problem(
        wall.domain,
        ["u", "v"],
        wall.conditions | conditions,
        reference=lambda x: {"u": wall.reference(x)},
    )


def ring_beside_a_rod():
    rod = {"rod": fp.Equation(lambda v_xx: v_xx), "ends": fp.Dirichlet("boundary", v=lambda x: x)}
    return beside(ring(), wrap=fp.Periodic("x", fields="u"), **rod)


def beside_a_stated_joint():
    joint = fp.Interface(lambda x: x - 0.3, flux=lambda x, v_n: where(x < 0.3, 1, 2) * v_n)
    rod = {"rod": fp.Equation(lambda v_xx: v_xx), "ends": fp.Dirichlet("boundary", v=lambda x: x)}
    return beside(layers(), joint=joint, **rod)


def gas(flux=None, density=None, source=None):
    law = fp.Conservation(
        {"x": flux or (lambda x, h, v, v_x: (h * v, h * v**2 + h**2 / 2 - exp(x) * v_x))},
        density or (lambda t, h, v: (h, cos(t) * h * v)),
        source,
    )
    conditions = {"law": law, "start": fp.Initial(h=1, v=0), "wrap": fp.Periodic("x")}
    return fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["h", "v"], conditions)


def test_the_residual_and_its_partials_are_those_of_the_expanded_law():
    def expanded(t, x, h, v, h_t, v_t, h_x, v_x, v_xx):
        momentum = cos(t) * (h_t * v + h * v_t) - sin(t) * h * v
        transport = h_x * v**2 + 2 * h * v * v_x + h * h_x - exp(x) * (v_x + v_xx)
        return h_t + h_x * v + h * v_x - 1, momentum + transport - x * h

    stated = gas(source=lambda x, h: (1, x * h))
    by_hand = replace(stated, conditions={**stated.conditions, "law": fp.Equation(expanded)})
    state = trial_state(stated.constraints[0], 2, 16)
    ours, theirs = (problem.constraints[0].linearise(state) for problem in (stated, by_hand))
    assert list(ours) == list(theirs) == ["law.0", "law.1"]
    for term in ours:
        assert max(map(relative, ours[term], theirs[term])) < 1e-14
    with torch.inference_mode():
        residual = stated.constraints[0].residuals(state)["law.1"]
    assert residual.allclose(theirs["law.1"].residual)


@pytest.mark.parametrize(
    "make",
    [
        *(layers, many_layers, inclusion, point_source, ring, narrowing_road, moving_joint),
        *(radiating, ring_beside_a_rod, beside_a_stated_joint),
    ],
)
def test_patches_keep_the_flux_continuous_where_anything_jumps(make):
    solution = fp.solve(make(), tolerance=1e-6)
    assert solution.converged
    assert true_error(solution) < 1e-6


@pytest.mark.parametrize(
    "make", [layers, point_source, ring, pytest.param(inclusion, marks=pytest.mark.slow)]
)
def test_a_flow_does_too(make):
    solution = fp.solve(make(), fp.ResPINN, tolerance=1e-4)
    assert solution.converged
    assert true_error(solution) < 3e-4


def test_a_conductivity_is_found_from_a_guess_that_shows_no_jump():
    conditions = {
        "law": fp.Conservation({"x": lambda x, u_x, b: -where(x < 0.4, 1, b) * u_x}),
        "cold": fp.Dirichlet("x_min", u=0),
        "heated": fp.Equation(lambda u_x, b: b * u_x - 1, on="x_max"),
        "seen": fp.Data({"x": [1.0], "u": [0.4 + 0.6 / 5]}, noise=1e-5),
    }
    solution = fp.solve(fp.Problem(LINE, ["u"], conditions, unknowns={"b": fp.Unknown(1.0)}))
    assert solution.unknowns["b"] == pytest.approx(5, rel=1e-4)


def test_a_smooth_module_that_meets_the_expanded_law_is_not_converged():
    problem, line = layers(), torch.nn.Linear(1, 1, bias=False).double()
    torch.nn.init.constant_(line.weight, problem.reference(torch.ones(1)).item())
    verdict = fp.Loss(problem, line).solution().verdict
    assert (verdict.converged, verdict.worst) == (False, "flux across x")


@pytest.mark.parametrize("make", [layers, inclusion])
def test_a_solution_is_saved_and_pickled_and_knows_its_problem(make, tmp_path):
    solution = fp.solve(make(), tolerance=1e-3)
    solution.save(tmp_path / "u")
    points = dict(zip(solution.problem.axes, points_in(solution.problem, 64).T, strict=True))
    for again in (fp.load(tmp_path / "u", make()), pickle.loads(pickle.dumps(solution))):
        assert again(**points)["u"].equal(solution(**points)["u"])
    with pytest.raises(fp.SolutionFileError, match="another formula"):
        fp.load(tmp_path / "u", inclusion(4.0) if make is inclusion else layers((0.3, 0.6)))


@pytest.mark.parametrize("name", ["hessian", "ntk", "gauss_newton", "alignment"])
def test_diagnostics_are_those_of_the_expanded_law(name):
    laws = (
        fp.Conservation({"x": lambda u, u_x: exp(u) * u_x}),
        fp.Equation(lambda u, u_x, u_xx: exp(u) * (u_xx + u_x**2)),
    )
    problems, points = [held(LINE, law, lambda x: x) for law in laws], np.linspace(0.1, 0.9, 8)
    model, measure = fp.ResPINN(problems[0], width=3), getattr(fp.diagnostics, name)
    ours, theirs = (numbers(vars(measure(each, model, points[:, None]))) for each in problems)
    assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-8, nan_ok=True)


def test_an_implied_interface_does_not_excuse_another_equation():
    rod = fp.Equation(lambda x, v_xx: where(x < 0.3, 1, 2) * v_xx)
    with pytest.raises(fp.ProblemError, match="'rod': the coefficient of v_xx jumps"):
        fp.solve(beside(layers(), rod=rod, ends=fp.Dirichlet("boundary", v=0)))


def test_a_flux_that_switches_in_time_implies_no_interface():
    assert not gas(lambda t, h, v: (where(t < 0.5, 1, 2) * v, h), source=0).interfaces


def test_a_dict_may_leave_out_a_law():
    def flux(h, v):
        return {"mass": h * v, "momentum": h}

    problem = gas(flux, lambda h, v: {"momentum": v, "mass": h}, lambda v: {"momentum": -v})
    law = problem.constraints[0]
    assert list(law.residuals(trial_state(law, 2, 4))) == ["law.mass", "law.momentum"]


@pytest.mark.parametrize(
    "flux",
    [
        lambda u, u_x: -where(u > 0, u, 0) * u_x,
        lambda u, u_x: sin(u) - u_x.abs() ** 0.25 * u_x.sign(),
        lambda u, u_x: (1 + u**2).sqrt() - 1 + u_x / u + exp(u),
        lambda x, u_x: -(1 + (x - 0.3).abs() ** 0.25) * u_x,
        lambda x, u_x: -(2 + sin(300 * x) + torch.tanh(1e4 * (x - 0.5))) * u_x,
    ],
)
def test_a_flux_that_is_steep_or_kinked_is_accepted(flux):
    assert held(LINE, fp.Conservation({"x": flux}), lambda x: x).constraints[0].is_equation


def in_numpy(function):
    return lambda x, u_x: torch.as_tensor(function(x.detach().numpy())) * u_x


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (fp.Conservation(lambda u: u), "a flux for each axis"),
        (fp.Conservation({"z": lambda u: u}), r"axis of space \(x\), not 'z'"),
        (fp.Conservation({"x": lambda u: u}, density=lambda u: u), "needs an axis named 't'"),
        (fp.Conservation({"x": lambda x: x}), "must be a function of a field"),
        (fp.Conservation({"x": lambda u_n: u_n}), "no normal"),
        (fp.Conservation({"x": lambda u: None}), "returned NoneType"),
        (fp.Conservation({"x": lambda u: u[:, None]}), "one value per point"),
        (fp.Conservation({"x": lambda u: u * u.mean()}), "changes with the other points"),
        (fp.Conservation({"x": lambda u: (u, u)}, source=1), r"one value and another \(0, 1\)"),
        (fp.Conservation({"x": lambda u, u_x: u_x + (u > 273.15)}), "jumps at u=273.15"),
        (fp.Conservation({"x": lambda u_x: u_x + u_x.sign()}), "jumps at u_x=0,"),
        (fp.Conservation({"x": in_numpy(np.exp)}), "autograd cannot see"),
        (fp.Conservation({"x": in_numpy(lambda x: 1.0 + (x > 0.3))}), "jumps at x=0.3"),
    ],
)
def test_a_mistake_is_named(law, message):
    with pytest.raises(fp.ProblemError, match=f"Condition 'law'.*{message}"):
        held(LINE, law, lambda x: x)
