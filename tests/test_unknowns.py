"""Coefficients to recover."""

import dataclasses
import math
import threading

import numpy as np
import pytest
import torch
from scipy.optimize import curve_fit
from support import PI, Formula, Opaque, relative

import flowpinn as fp
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective

TIMES = np.linspace(0, 1, 50)


def decay(unknown=None, scatter=0.0, seed=0, **options):
    """u' = -k u from 1, observed for k = 2."""
    observed = np.exp(-2 * TIMES) + np.random.default_rng(seed).normal(0, scatter, len(TIMES))
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "start": fp.Initial(u=1),
        "obs": fp.Data({"t": TIMES, "u": observed}, **options),
    }
    unknowns = {"k": unknown or fp.Unknown(1.0, positive=True)}
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns)


EACH_KIND = pytest.mark.parametrize("model", [fp.Patches, fp.ResPINN])


def fit(problem, stage=None, model=fp.ResPINN):
    if model is fp.Patches:
        return fp.solve(problem)
    return fp.solve(problem, model(problem, width=6), stage or fp.GaussNewton(25, points=64))


@pytest.fixture(scope="module", params=[fp.Patches, fp.ResPINN])
def fitted(request):
    return fit(decay(scatter=0.01), model=request.param)


@pytest.mark.parametrize(
    "unknown",
    [
        fp.Unknown(0),
        fp.Unknown(-3.0),
        fp.Unknown(30.0, positive=True),
        fp.Unknown(0.5, bounds=(0, 10)),
        fp.Unknown(0.5, bounds=(None, 10)),
    ],
)
@EACH_KIND
def test_each_kind_of_unknown_is_recovered(unknown, model):
    solution = fit(decay(unknown), fp.GaussNewton(35, points=64), model)
    assert solution.unknowns["k"] == pytest.approx(2, rel=1e-5)
    assert solution.converged


@pytest.mark.parametrize("stage", [fp.Adam(400, lr=2e-2, points=32), fp.LBFGS(100, points=32)])
def test_every_stage_trains_the_unknowns(stage):
    assert fit(decay(), stage).unknowns["k"] == pytest.approx(2, rel=0.1)


@EACH_KIND
def test_an_unknown_stays_within_its_bounds_and_says_when_it_meets_one(model):
    solution = fit(decay(fp.Unknown(1.0, bounds=(0.5, 1.5))), model=model)
    assert 1.49 < solution.unknowns["k"] < 1.5
    assert not solution.converged


@pytest.mark.parametrize("wrap", [lambda model: model, Opaque])
def test_the_jacobian_by_unknowns_in_every_kind_of_condition_equals_finite_differences(wrap):
    conditions = {
        "pde": fp.Equation(lambda a, b, u_t, u_xx: (u_t - a * u_xx + torch.sin(b * a), u_t - u_xx)),
        "start": fp.Initial(u=lambda b, x: b * x),
        "left": fp.Dirichlet("x_min", u=lambda c: c),
        "right": fp.Robin("x_max", u=(lambda c: c**2, 1, lambda t, a: a * t)),
        "joint": fp.Interface(
            lambda x: x - 0.5, flux=lambda x, a, u_n: a * torch.where(x > 0.5, 2.0, 1.0) * u_n
        ),
        "obs": fp.Data({"t": [0.1, 0.2], "x": [0.3, 0.9], "u": [1, 2]}),
    }
    unknowns = {
        "a": fp.Unknown(0.3, positive=True),
        "b": fp.Unknown(2.0),
        "c": fp.Unknown(1.0, bounds=(0, 3)),
    }
    problem = fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, unknowns=unknowns)
    network = Network.of(problem, wrap(fp.ResPINN(problem, width=3)))
    objective = balanced_objective(problem, network)
    batch = objective.draw(4, 4, Sampler(random_stream(Stream.PROBE)))
    start, jacobian = network.weights(), objective.linearise(batch)[1]

    def vector(weights):
        network.assign(weights)
        return objective.vector(batch).detach()

    steps = 1e-6 * torch.eye(len(start), dtype=torch.float64)
    expected = torch.stack([(vector(start + s) - vector(start - s)) / 2e-6 for s in steps], dim=1)
    assert relative(jacobian, expected) < 1e-7
    assert relative(jacobian[:, -3:], expected[:, -3:]) < 1e-7


@pytest.mark.parametrize("options", [{}, {"noise": 0.01}])
def test_the_estimate_and_its_standard_error_are_those_of_fitting_the_closed_form(options):
    problem = decay(scatter=0.01, **options)
    observed = problem.observed[0].observations.values[:, 0].numpy()
    sigma = {"sigma": np.full(50, 0.01), "absolute_sigma": True} if options else {}
    (k,), ((variance,),) = curve_fit(lambda t, k: np.exp(-k * t), TIMES, observed, **sigma)
    solution = fit(problem)
    assert solution.converged
    assert solution.unknowns["k"] == pytest.approx(k, abs=0.1 * variance**0.5)
    assert solution.standard_errors["k"] == pytest.approx(variance**0.5, rel=0.05)


@EACH_KIND
def test_of_two_series_the_less_noisy_decides(model):
    problem = decay()
    rough = np.exp(-2.2 * TIMES)
    conditions = {
        **problem.conditions,
        "obs": fp.Data({"t": TIMES, "u": np.exp(-2 * TIMES)}, noise=1e-3),
        "rough": fp.Data({"t": TIMES, "u": rough}, noise=0.1),
    }
    solution = fit(dataclasses.replace(problem, conditions=conditions), model=model)
    assert solution.unknowns["k"] == pytest.approx(2, abs=1e-3)


@EACH_KIND
def test_unknowns_that_only_count_together_are_not_converged(model):
    problem = decay()
    conditions = {**problem.conditions, "decay": fp.Equation(lambda a, b, u, u_t: u_t + a * b * u)}
    unknowns = dict.fromkeys("ab", fp.Unknown(1.0, positive=True))
    solution = fit(
        dataclasses.replace(problem, conditions=conditions, unknowns=unknowns), model=model
    )
    assert math.prod(solution.unknowns.values()) == pytest.approx(2, rel=1e-4)
    assert "do not determine a" in solution.verdict.doubt


@EACH_KIND
def test_data_that_the_equation_cannot_explain_are_not_converged(model):
    problem = decay()
    wavy = fp.Data({"t": TIMES, "u": np.exp(-2 * TIMES) + 0.03 * np.sin(12 * TIMES)})
    solution = fit(
        dataclasses.replace(problem, conditions={**problem.conditions, "obs": wavy}), model=model
    )
    assert (solution.converged, solution.verdict.worst) == (False, "obs")


def test_a_solution_prints_evaluates_and_saves_its_unknowns(fitted, tmp_path):
    k = fitted.unknowns["k"]
    assert f"k = {k:.6g} ± " in str(fitted)
    assert fitted.evaluate(lambda k, t: k * t, t=0.5) == pytest.approx(k / 2)
    fitted.save(tmp_path / "fit")
    again = fp.load(tmp_path / "fit", decay(fp.Unknown(7.0), scatter=0.01))
    assert (again.unknowns, again.verdict) == (fitted.unknowns, fitted.verdict)
    assert again.evaluate(lambda k: k, t=0) == pytest.approx(k)


def test_a_file_knows_its_data_in_any_order_but_no_other_data(tmp_path):
    t = (np.arange(40) + 0.5) / 40

    def observing(columns, noise=0.01):
        problem = decay()
        conditions = {**problem.conditions, "obs": fp.Data(columns, noise=noise)}
        return dataclasses.replace(problem, conditions=conditions)

    wave = np.cos(2 * PI * t)
    fit(observing({"t": t, "u": wave}), fp.Adam(1)).save(tmp_path / "fit")
    fp.load(tmp_path / "fit", observing({"t": t[::-1], "u": wave[::-1] * (1 + 1e-15)}))
    for other in (
        observing({"t": t, "u": -wave}),
        observing({"t": t, "u": np.cos(4 * PI * t)}),
        observing({"t": t, "u": wave}, noise=0.5),
        observing({"t": t, "u_t": wave}),
    ):
        with pytest.raises(fp.SolutionFileError, match="condition 'obs'"):
            fp.load(tmp_path / "fit", other)


def test_new_guesses_keep_the_very_functions_which_need_not_be_picklable():
    lock = threading.Lock()

    def guarded(k, u, u_t):
        with lock:
            return u_t + k * u

    equation = fp.Equation(guarded)
    problem = dataclasses.replace(decay(), conditions={**decay().conditions, "decay": equation})
    assert problem.with_guesses({"k": 3}).conditions["decay"] is equation


def test_a_value_with_an_unknown_is_not_built_into_a_hard_model():
    problem = decay()
    conditions = {
        **problem.conditions,
        "decay": fp.Equation(lambda u, u_t: u_t + 2 * u),
        "start": fp.Initial(u=lambda k: k / 5),
    }
    solution = fit(dataclasses.replace(problem, conditions=conditions), model=fp.HCPINN)
    assert solution.unknowns["k"] == pytest.approx(5, rel=1e-4)


def test_an_unknown_is_trained_beside_a_model_without_weights():
    solution = fp.solve(decay(), Formula(lambda t: torch.exp(-2 * t)), fp.GaussNewton(12))
    assert solution.unknowns["k"] == pytest.approx(2, rel=1e-9)


@EACH_KIND
def test_an_eigenvalue_needs_no_data(model):
    conditions = {
        "mode": fp.Equation(lambda lam, u, u_xx: u_xx + lam * u),
        "ends": fp.Dirichlet("boundary", u=0),
        "scale": fp.Dirichlet("x_min", u_x=1),
    }
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions, unknowns={"lam": fp.Unknown(7.0)})
    assert fit(problem, model=model).unknowns["lam"] == pytest.approx(PI**2, rel=1e-5)


def test_a_loop_of_ones_own_trains_model_and_unknowns():
    problem = decay()
    loss = fp.Loss(problem, fp.MLP(problem, width=6), points=32)
    optimizer = torch.optim.Adam(loss.parameters(), 2e-2)
    for _ in range(400):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    solution = loss.solution()
    assert solution.unknowns["k"] == pytest.approx(2, rel=0.1)
    assert solution(t=0.5)["u"] == pytest.approx(math.exp(-1), rel=0.05)
    assert "Own loop took all its steps: 400 steps" in str(solution)


def restated(**changes):
    return lambda: dataclasses.replace(decay(), **changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Unknown(0, positive=True), "strictly between 0 and inf"),
        (lambda: fp.Unknown(5, bounds=(0, 1)), "strictly between 0 and 1"),
        (lambda: fp.Unknown(1, bounds=3), "two numbers"),
        (lambda: fp.Unknown(lambda x: x), "use fp.UnknownFunction"),
        (restated(unknowns={"k": 1.0}), r"fp\.Unknown\(1.0\)"),
        (restated(unknowns={"k": fp.Unknown(1), "c": fp.Unknown(1)}), "uses the unknown 'c'"),
        (restated(unknowns={"k": fp.Unknown(1), "u": fp.Unknown(1)}), "'u' names two"),
        (restated(unknowns={"kappa": fp.Unknown(1)}), r"unknown name 'k'.*unknowns \(kappa\)"),
        (
            restated(conditions={"e": fp.Equation(lambda k, u, u_t: u_t + k.item() * u)}),
            "uses the unknown 'k'.*torch",
        ),
        (lambda: fp.solve(decay(), windows=2), "rule out time windows"),
    ],
)
def test_a_mistake_with_an_unknown_is_named(make, message):
    with pytest.raises(fp.ProblemError, match=message):
        make()


def test_math_applied_to_an_unknown_is_refused_since_it_hides_the_slope():
    equation = fp.Equation(lambda k, u, u_t: u_t + k * math.sqrt(k) * u)
    with pytest.raises(fp.ProblemError, match=r"torch\.sqrt"):
        restated(conditions={**decay().conditions, "decay": equation})()


def test_an_unknown_that_acts_in_a_small_place_counts_as_used():
    def with_spot(radius):
        def source(k, x, y, lap_u):
            return lap_u + torch.where((x - 0.3) ** 2 + (y - 0.6) ** 2 < radius**2, k, 0)

        conditions = {"heat": fp.Equation(source), "walls": fp.Dirichlet("boundary", u=0)}
        square = fp.Box(x=(0, 1), y=(0, 1))
        return fp.Problem(square, ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})

    assert list(with_spot(0.01).unknowns) == ["k"]
    with pytest.raises(fp.ProblemError, match="No condition uses the unknown 'k'"):
        with_spot(0)
