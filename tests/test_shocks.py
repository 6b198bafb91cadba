"""Shocks move at the speed of Rankine and Hugoniot, obey the entropy condition, and are judged."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import points_in, press_ctrl_c

import flowpinn as fp
from flowpinn.adaptive import shocks
from flowpinn.problem.viscosity import inviscid_laws
from own import fronts


def l1_error(solution):
    """Of the worst field, over its mean deviation."""
    points = points_in(solution.problem, 2**15)
    found = solution.model(points).T
    exact = solution.problem.reference_values(points).values()
    return max(
        ((f - e).abs().mean() / (e - e.mean()).abs().mean()).item()
        for f, e in zip(found, exact, strict=True)
    )


def riemann(law):
    conditions = {
        "law": law,
        "start": fp.Initial(u=lambda x: torch.where(x < 0, 2.0, 1.0)),
        "inlet": fp.Dirichlet("x_min", u=2),
    }
    return fp.Problem(fp.Box(t=(0, 1), x=(-0.5, 2)), ["u"], conditions)


@pytest.fixture(scope="module")
def block():
    return fp.solve(fronts.inviscid_burgers(), tolerance=2e-2)


def test_a_fan_opens_a_shock_stays_and_the_error_is_estimated_in_l1(block):
    assert block.converged
    assert l1_error(block) < block.verdict.error < 5 * l1_error(block)
    assert "L1 error" in str(block)


def test_its_verdict_outlasts_a_file(block, tmp_path):
    block.save(tmp_path / "u")
    assert fp.load(tmp_path / "u", fronts.inviscid_burgers()).verdict == block.verdict


@pytest.mark.parametrize(("power", "speed"), [(1, 3 / 2), (2, 14 / 9)])
def test_the_speed_of_a_shock_depends_on_what_is_conserved(power, speed):
    """Both laws expand to u_t + u u_x = 0."""
    flux = {"x": lambda u: u ** (power + 1) / (power + 1)}
    problem = riemann(fp.Conservation(flux, density=lambda u: u**power / power))
    x = np.linspace(1, 2, 10_001)
    u = fp.solve(problem, tolerance=2e-2)(t=1, x=x)["u"]
    assert x[abs(u - 1.5).argmin()] == pytest.approx(speed, rel=2e-3)


def test_an_expanded_form_is_not_converged_and_is_told_why():
    problem = riemann(fp.Equation(lambda u, u_t, u_x: u_t + u * u_x))
    with pytest.warns(fp.ConvergenceWarning, match="if a shock forms.*fp.Conservation"):
        fp.solve(problem, seconds=1)
    linear = riemann(fp.Equation(lambda x, u_t, u_x: u_t + (2 + x) * u_x))
    assert "shock" not in str(fp.solve(linear, seconds=0.2).verdict)


def test_a_flow_is_told_to_add_a_viscosity():
    solution = fp.solve(fronts.inviscid_burgers(), fp.ResPINN, fp.Adam(2))
    assert "add a small viscosity" in str(solution.verdict)


def test_a_wave_that_has_not_broken_needs_no_viscosity():
    early = replace(fronts.breaking_wave(), domain=fp.Box(t=(0, 0.25), x=(-0.5, 1.5)))
    solution = fp.solve(early)
    assert (solution.converged, solution.verdict.viscosity) == (True, None)
    assert solution.errors()["u"].l2 < 1e-8


def test_diffusion_with_its_flux_as_a_field_is_not_taken_for_a_wave():
    def with_flux(relation):
        law = fp.Conservation({"x": lambda q: q}, density=lambda u: u)
        conditions = {"law": law, "relation": fp.Equation(relation), "start": fp.Initial(u=0)}
        return fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u", "q"], conditions)

    assert not inviscid_laws(with_flux(lambda q, u_x: q + u_x))
    assert inviscid_laws(with_flux(lambda q, u: q - u**2))


def test_a_wall_through_which_a_wave_enters_needs_a_condition():
    whole = fronts.inviscid_burgers()
    conditions = {name: c for name, c in whole.conditions.items() if name != "inlet"}
    verdict = fp.solve(replace(whole, conditions=conditions), tolerance=0.1).verdict
    assert (verdict.converged, verdict.doubt) == (False, "the boundary 'x_max' needs a condition")


def test_no_viscosity_is_added_beside_a_stated_interface():
    whole = fronts.inviscid_burgers()
    joint = {"joint": fp.Interface(lambda x: x, flux=lambda u: u**2)}
    assert not inviscid_laws(replace(whole, conditions=whole.conditions | joint))


def test_a_first_viscous_march_that_is_stopped_is_reported(monkeypatch):
    press_ctrl_c(monkeypatch, shocks._SteadfastMarch, "advanced")
    assert "interrupted in its first march with a viscosity" in str(fp.solve(fronts.waterflood()))


def test_one_viscosity_gives_a_solution_but_no_estimate(monkeypatch):
    affordable = shocks._affordable

    def then_interrupted(*arguments):
        press_ctrl_c(monkeypatch, shocks._SteadfastMarch, "advanced")
        return affordable(*arguments)

    monkeypatch.setattr(shocks, "_affordable", then_interrupted)
    solution = fp.solve(fronts.waterflood())
    assert (solution.verdict.reason, solution.verdict.error) == (fp.Reason.SMEARED, None)
    assert solution.history.stop_reason is fp.StopReason.INTERRUPTED
    assert l1_error(solution) < 0.05


def test_the_mass_that_a_singular_front_loses_is_in_the_estimate():
    solution = fp.solve(fronts.spreading_moisture(), tolerance=3e-3)
    error = solution.errors()["u"].l2
    assert error / 3 < solution.verdict.error < 3 * error


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sod_tube", "dam_break", "breaking_wave", "waterflood", "reflected_bore"]
)
def test_the_untuned_solve(name):
    solution = fp.solve(getattr(fronts, name)())
    assert solution.converged
    assert max(errors.l1 for errors in solution.errors().values()) < 5e-3
    assert l1_error(solution) < 3 * solution.verdict.error
