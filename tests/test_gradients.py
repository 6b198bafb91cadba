"""Derivatives by a coefficient, against closed forms, and solves that go on from a neighbour."""

import numpy as np
import pytest
import torch
from support import PI, stated
from torch import sin

import flowpinn as fp
from own import fits

X = np.linspace(0.1, 0.9, 5)


def cooling(k=0.3):
    """u = size · exp(-k π² t) sin πx."""
    conditions = [fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx), fp.Dirichlet("boundary", u=0)]
    conditions.append(fp.Initial(u=lambda x, size: size * sin(PI * x)))
    return stated(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, derived={"k": k, "size": 2})


def test_a_march_carries_the_response_from_slab_to_slab():
    solution, shape = fp.solve(cooling()), np.exp(-0.3 * PI**2 * 0.9) * np.sin(PI * X)
    found = solution.gradient("u", t=0.9, x=X)
    assert found["size"] == pytest.approx(shape, rel=1e-7)
    assert found["k"] == pytest.approx(-2 * PI**2 * 0.9 * shape, rel=1e-7)
    outflow = solution.gradient(lambda k, u_x: k * u_x, "k", t=1, x=0)
    assert outflow == pytest.approx(2 * PI * np.exp(-0.3 * PI**2) * (1 - 0.3 * PI**2), rel=1e-6)
    content = solution.gradient(fp.Integral("u"), "k", t=1)
    assert content == pytest.approx(-4 * PI * np.exp(-0.3 * PI**2), rel=1e-7)


def fin():
    """u = end · sinh mx / sinh m."""
    conditions = [fp.Equation(lambda m, u, u_xx: u_xx - m**2 * u), fp.Dirichlet("x_min", u=0)]
    conditions.append(fp.Dirichlet("x_max", u=lambda end: end))
    return stated(fp.Box(x=(0, 1)), ["u"], conditions, derived={"m": 2.0, "end": 1.0})


@pytest.mark.parametrize("make", [fp.ResPINN, fp.HCPINN, fp.OPINN])
def test_a_flow_follows_too_even_where_its_values_are_built_in(make):
    solution = fp.solve(fin(), make(fin(), width=8), fp.GaussNewton(25, points=96))
    found, u = solution.gradient("u", x=X), np.sinh(2 * X) / np.sinh(2)
    assert found["end"] == pytest.approx(u, abs=1e-4)
    assert found["m"] == pytest.approx(X * np.cosh(2 * X) / np.sinh(2) - u / np.tanh(2), abs=1e-4)


def test_an_unknown_follows_a_coefficient():
    conditions = [fp.Equation(lambda a, load, u_x: u_x - a * load), fp.Dirichlet("x_min", u=0)]
    conditions.append(fp.Dirichlet("x_max", u=1))
    options = {"unknowns": {"a": fp.Unknown(1.0, positive=True)}, "derived": {"load": 4}}
    solution = fp.solve(stated(fp.Box(x=(0, 1)), ["u"], conditions, **options))
    assert solution.gradient("a", "load") == pytest.approx(-1 / 16, rel=1e-7)


def test_what_has_no_gradient_is_refused(solved_heat):
    switched = fp.Equation(lambda t, a, u_t: u_t - torch.where(t < a, 1.0, 0.0))
    problem = stated(fp.Box(t=(0, 1)), ["u"], [switched, fp.Initial(u=0)], derived={"a": 0.5})
    solution = fp.solve(problem)
    with pytest.raises(fp.ProblemError, match="'a' moves a jump"):
        solution.gradient("u", "a", t=1)
    with pytest.raises(fp.ProblemError, match="'b' is not a number among"):
        solution.gradient("u", "b", t=1)
    for size, words in [(0, "'q' is 0"), (1e-14, "too coarse")]:
        forced = fp.Equation(lambda t, q, u, u_t: u_t + u - q * sin(100 * t))
        problem = stated(fp.Box(t=(0, 7)), ["u"], [forced, fp.Initial(u=1)], derived={"q": size})
        with pytest.raises(fp.ProblemError, match=words):
            fp.solve(problem).gradient("u", t=7)
    with pytest.raises(fp.ProblemError, match="no coefficient"):
        solved_heat.gradient("u", t=0, x=0)
    with pytest.raises(fp.ProblemError, match="A fit to data"):
        fp.solve(fits.rod(0)).gradient("u", "k", t=0, x=0)


def test_a_march_takes_the_slabs_of_its_start():
    make = fits.SWEPT["Burgers"]
    start, cold = (fp.solve(make(factor), tolerance=1e-6) for factor in (10, 11))
    warm = fp.solve(make(11), start=start, tolerance=1e-6)
    assert warm.converged
    assert len(warm.history.records) < len(cold.history.records)
    assert warm(t=0.9, x=X)["u"] == pytest.approx(cold(t=0.9, x=X)["u"], abs=1e-6)


def test_a_fit_goes_on_from_that_of_other_data_in_fewer_steps():
    cold, warm = (fp.solve(fits.rod(1), start=start) for start in (None, fp.solve(fits.rod(0))))
    assert 2 * len(warm.history.records) < len(cold.history.records)
    assert warm.unknowns["k"] == pytest.approx(
        cold.unknowns["k"], abs=0.05 * cold.standard_errors["k"]
    )
