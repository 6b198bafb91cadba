"""`start=` for flows: a copy goes on, or another model is fitted to the start's values."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from support import PI, Formula, growth, own_module, press_ctrl_c, weights_of

import flowpinn as fp
from flowpinn.training.loop import Loop

SMALL = partial(fp.ResPINN, width=8)
IDLE = fp.Adam(1, lr=1e-12, points=16)
"""A stage that leaves the model as the start made it."""


def decay(rate=2.0, level=1.0, end=1.0):
    conditions = {
        "decay": fp.Equation(lambda u, u_t: u_t + rate * u),
        "start": fp.Initial(u=level),
    }
    return fp.Problem(
        fp.Box(t=(0, end)), ["u"], conditions, reference=lambda t: level * torch.exp(-rate * t)
    )


def inverse(**unknowns):
    t = np.linspace(0, 1, 9)
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "seen": fp.Data({"t": t, "u": np.exp(-2 * t)}),
    }
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns)


@pytest.fixture(scope="module")
def start():
    return fp.solve(decay(), SMALL, tolerance=1e-6)


def test_a_copy_of_a_flow_goes_on_sooner_and_the_start_is_untouched(start):
    before, run = weights_of(start.model), partial(fp.solve, decay(2.05), tolerance=1e-6)
    assert weights_of(run(stages=IDLE, start=start).model) == pytest.approx(before, abs=1e-9)
    warm, cold = run(start=start, weights={}), run(SMALL, weights={})
    assert warm.converged
    assert warm.errors()["u"].l2 < 1e-6
    assert warm.history.steps[-1] < cold.history.steps[-1] / 2
    run(stages=IDLE, start=start, dtype=torch.float32)
    assert weights_of(start.model).equal(before)


@pytest.mark.parametrize(
    "model", [fp.MLP, fp.HCPINN, lambda _: own_module(inputs=1)], ids=["mlp", "hard", "own"]
)
def test_another_model_is_fitted_to_its_values(start, model):
    solution = fp.solve(decay(), model, IDLE, start=start)
    assert solution.errors()["u"].l2 < 1e-3
    assert [stage.steps for stage in solution.history.stages] == [1]


@pytest.mark.parametrize("windows", [None, 3])
def test_the_default_model_is_fitted_to_a_start_without_weights(windows):
    exact = fp.solve(decay(), Formula(lambda t: torch.exp(-2 * t)))
    assert fp.solve(decay(), stages=IDLE, start=exact, windows=windows).errors()["u"].l2 < 1e-3


def test_a_start_in_windows_becomes_one_model():
    marched = fp.solve(decay(), SMALL, windows=2, tolerance=1e-4)
    assert fp.solve(decay(), stages=IDLE, start=marched).errors()["u"].l2 < 1e-3


@pytest.mark.parametrize("windows", [None, 2])
def test_a_start_is_fitted_only_where_it_holds(start, windows):
    solution = fp.solve(decay(end=3), SMALL, IDLE, start=start, windows=windows)
    assert solution(t=0.5)["u"] == pytest.approx(np.exp(-1), rel=1e-3)


def test_built_in_conditions_become_those_of_the_new_problem():
    old = fp.solve(decay(), partial(fp.HCPINN, width=6), tolerance=1e-5)
    new = fp.solve(decay(level=1.1), start=old, weights={}, tolerance=1e-5)
    assert new.converged
    assert (new(t=0)["u"], old(t=0)["u"]) == pytest.approx((1.1, 1), abs=1e-14)


def test_a_periodic_flow_is_not_copied_to_a_problem_without_that_period():
    wave = fp.Equation(lambda x, u, u_xx: u_xx - u + (1 + 4 * PI**2) * torch.sin(2 * PI * x))
    ring = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"wave": wave, "ends": fp.Periodic("x")})
    rod = replace(ring, conditions={"wave": wave, "ends": fp.Dirichlet("boundary", u=lambda x: x)})
    old = fp.solve(ring, SMALL, tolerance=1e-4)
    assert fp.solve(rod, start=old, weights={}, tolerance=1e-4).converged


def test_unknowns_become_guesses_where_their_bounds_allow():
    old = fp.solve(inverse(k=fp.Unknown(1.0)), SMALL, tolerance=1e-5)
    for unknown, guess in [(fp.Unknown(7.0), 2), (fp.Unknown(1.0, bounds=(0, 1.5)), 1)]:
        solution = fp.solve(inverse(k=unknown), stages=IDLE, start=old)
        assert solution.unknowns["k"] == pytest.approx(guess, rel=1e-3)
    assert fp.solve(decay(), stages=IDLE, start=old).unknowns == {}


def test_a_checkpoint_resumes_with_the_same_start(start, tmp_path):
    run = partial(fp.solve, decay(3), partial(fp.MLP, width=4), start=start)
    run(fp.Adam(3, points=16), checkpoint=tmp_path)
    resumed, unbroken = run(fp.Adam(6, points=16), checkpoint=tmp_path), run(fp.Adam(6, points=16))
    assert weights_of(resumed.model).equal(weights_of(unbroken.model))


def test_ctrl_c_during_the_fit_is_not_lost(start, monkeypatch):
    press_ctrl_c(monkeypatch, Loop, "_step")
    history = fp.solve(decay(), SMALL, start=start).history
    assert (history.stop_reason, history.steps[-1]) == (fp.StopReason.INTERRUPTED, 0)


def test_a_start_that_cannot_serve_is_refused(start, heat):
    with pytest.raises(TypeError, match=r"must be a Solution.*pass it as model"):
        fp.solve(decay(), start=start.model)
    with pytest.raises(ValueError, match=r"axes \('t', 'x'\)"):
        fp.solve(heat, start=start)
    with pytest.raises(ValueError, match="says nothing of"):
        fp.solve(replace(growth(1), domain=fp.Box(t=(2, 3))), start=start)
    with pytest.raises(ValueError, match="shares weights"):
        fp.solve(decay(), start.model, start=start)
