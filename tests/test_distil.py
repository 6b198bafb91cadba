"""A small flow in the place of a solution."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from support import stated, true_error, weights_of
from test_programs import disc, exported, unsolved

import flowpinn as fp

SMALL = partial(fp.ResPINN, width=5)
X = np.linspace(0, 1, 401)


def never(x):
    raise AssertionError("The reference was read.")


@pytest.fixture(scope="module")
def string():
    """A string under a point load, whose size only the data tell."""
    conditions = [
        fp.Equation(lambda u, u_xx, load, spot: u_xx - u + load * spot),
        fp.Dirichlet("boundary", u=0),
        fp.Data({"x": [0.3], "u": [3 * math.sinh(0.3) * math.sinh(0.7) / math.sinh(1)]}),
    ]
    options = {"unknowns": {"load": fp.Unknown(1.0)}, "derived": {"spot": fp.Delta(x=0.3)}}
    return fp.solve(stated(fp.Box(x=(0, 1)), ["u"], conditions, never, **options))


@pytest.fixture(scope="module")
def distilled(string):
    return fp.distil(string, SMALL, tolerance=1e-3)


def test_the_reported_errors_are_the_true_ones(string, distilled):
    exact, errors = string(x=X)["u"], distilled.errors["u"]
    miss = distilled.solution(x=X)["u"] - exact
    assert errors.l2 == pytest.approx(np.linalg.norm(miss) / np.linalg.norm(exact), rel=0.1)
    assert 1e-6 < errors.l2 < 1e-3
    assert f"u: {errors.l2:.1e} in L2" in repr(distilled)


def test_it_keeps_the_unknowns_and_has_a_verdict_of_its_own(string, distilled):
    assert distilled.solution.unknowns == string.unknowns == {"load": pytest.approx(3)}
    assert distilled.solution.verdict.residual > 100 * string.verdict.residual


def test_it_saves_and_exports(string, distilled, tmp_path):
    expected = distilled.solution(x=X)["u"]
    distilled.solution.save(tmp_path / "u.safetensors")
    assert fp.load(tmp_path / "u.safetensors", string.problem)(x=X)["u"] == pytest.approx(expected)
    found = exported(distilled.solution, tmp_path / "u.onnx")(X[:, None])
    assert found[:, 0] == pytest.approx(expected, abs=1e-14)


def test_a_missed_tolerance_is_warned_of(string):
    with pytest.warns(fp.ConvergenceWarning, match=r"over the tolerance of 1e-12.*wider model"):
        poor = fp.distil(string, SMALL, tolerance=1e-12, seconds=1e-3)
    assert poor.solution.history.stop_reason is fp.StopReason.SECONDS
    assert not poor.solution.converged


def test_bad_arguments_are_named(string, solved_heat):
    with pytest.raises(TypeError, match="needs a Solution"):
        fp.distil(string.model)
    with pytest.raises(TypeError, match="model must be an nn"):
        fp.distil(string, "ResPINN")
    with pytest.raises(ValueError, match="shares weights"):
        fp.distil(solved_heat, solved_heat.model)
    with pytest.raises(ValueError, match="Patches cannot be trained"):
        fp.distil(string, fp.Patches)
    with pytest.raises(ValueError, match="Build the model from this problem"):
        fp.distil(string, fp.ResPINN(solved_heat.problem))
    with pytest.raises(ValueError, match="tolerance must be"):
        fp.distil(string, tolerance=1)


@pytest.mark.slow
def test_the_seed_decides_the_fit(string, distilled):
    same, other = (fp.distil(string, SMALL, tolerance=1e-3, seed=seed) for seed in (0, 1))
    assert same.errors == distilled.errors != other.errors


@pytest.mark.slow
def test_positive_fields_and_those_of_a_part_are_fitted_where_they_exist():
    original = unsolved(disc(), partial(fp.MLP, width=3, depth=1, seed=1))
    before = weights_of(original.model)
    errors = fp.distil(original, partial(fp.ResPINN, width=8), tolerance=1e-3).errors
    assert all(0 < errors[field].l2 < 1e-3 for field in "uv")
    assert torch.equal(weights_of(original.model), before)


@pytest.mark.slow
@pytest.mark.parametrize("model", [fp.ResPINN, fp.OPINN])
@pytest.mark.parametrize(("name", "error"), [("heat", 2e-6), ("burgers_1d", 1e-3)])
def test_the_default_flows_reach_several_digits(name, error, model):
    small = fp.distil(fp.solve(getattr(fp.catalog, name)()), model)
    print(small)
    assert small.errors["u"].l2 < error
    assert true_error(small.solution) < 5 * error
