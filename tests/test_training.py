import copy
import dataclasses
import io
import math
import random
import sys
import threading

import numpy as np
import pytest
import torch
from support import PI, Formula, Opaque, own_module, press_ctrl_c, weights_of
from torch import nn

import flowpinn as fp
from flowpinn import StopReason

QUICK = fp.GaussNewton(25, points=384)
ALL_STAGES = [fp.Adam(10, points=64), fp.LBFGS(10, points=64), fp.GaussNewton(3, points=64)]


def small(problem, **options):
    return fp.ResPINN(problem, width=10, **options)


def error(solution):
    return max(errors.l2 for errors in solution.errors().values())


def oscillator():
    conditions = {"swing": fp.Equation(lambda u, u_tt: u_tt + u), "start": fp.Initial(u=1, u_t=0)}
    return fp.Problem(fp.Box(t=(0, 6)), ["u"], conditions, reference=lambda t: torch.cos(t))


def rotation():
    conditions = {
        "turn": fp.Equation(lambda u, v, u_t, v_t: {"u": u_t + v, "v": v_t - u}),
        "start": fp.Initial(u=1, v=0),
    }
    reference = lambda t: {"u": np.cos(t.numpy()), "v": torch.sin(t)}  # noqa: E731
    return fp.Problem(fp.Box(t=(0, 4)), ["u", "v"], conditions, reference=reference)


def beam():
    conditions = {
        "bend": fp.Equation(lambda w_xxxx: w_xxxx - 24),
        "pinned": fp.Dirichlet("boundary", w=0, w_xx=0),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["w"], conditions, reference=lambda x: x**4 - 2 * x**3 + x)


def plate():
    def exact(x, y):
        return torch.exp(x) * torch.cos(y)

    conditions = {
        "laplace": fp.Equation(lambda lap_u: lap_u),
        "held": fp.Dirichlet(["x_min", "y_max"], u=exact),
        "insulated": fp.Neumann("y_min", u=0),
        "cooled": fp.Robin("x_max", u=(2, 1, lambda x, y: 3 * exact(x, y))),
    }
    return fp.Problem(fp.Box(x=(0, 1), y=(0, 1)), ["u"], conditions, reference=exact)


def ring():
    equation = fp.Equation(lambda x, u, u_xx: u - u_xx - 2 - (1 + 4 * PI**2) * (2 * PI * x).sin())
    conditions = {"screened": equation, "wrap": fp.Periodic("x")}
    return fp.Problem(
        fp.Box(x=(0, 1)), ["u"], conditions, reference=lambda x: 2 + (2 * PI * x).sin()
    )


@pytest.mark.parametrize("make", [oscillator, rotation, beam, plate, ring])
def test_each_kind_of_condition_trains_to_five_digits(make):
    problem = make()
    solution = fp.solve(problem, small(problem), QUICK)
    assert error(solution) < 1e-5
    assert solution.converged


def test_periodicity_as_a_penalty_gives_the_same_solution():
    problem = ring()
    assert error(fp.solve(problem, small(problem, embedding="raw"), QUICK)) < 1e-5


@pytest.mark.parametrize("preset", [fp.MLP, fp.ResPINN, fp.OPINN])
@pytest.mark.parametrize("activation", ["sine", "tanh", "wavelet"])
def test_every_preset_solves_heat(heat, preset, activation):
    assert error(fp.solve(heat, preset(heat, width=10, activation=activation), QUICK)) < 1e-4


@pytest.mark.parametrize(
    "options", [{"method": "dopri5", "rtol": 1e-5}, {"adjoint": True}, {"embedding": "fourier"}]
)
def test_other_flows_and_embeddings_train_under_every_stage(options):
    problem = oscillator()
    stages = [*ALL_STAGES[:2], fp.GaussNewton(20, points=128)]
    assert error(fp.solve(problem, fp.OPINN(problem, width=6, **options), stages)) < 1e-4


@pytest.mark.parametrize(
    ("stage", "target"),
    [
        (fp.Adam(600, 1e-2, final_lr=1e-3, points=128), 2e-2),
        (fp.LBFGS(400, points=256), 2e-3),
        (fp.LBFGS(400, points=256, sampler="grid", resample_every=200), 3e-3),
        (fp.GaussNewton(25, points=128, sampler="latin"), 1e-4),
        (
            fp.TorchOptimizer(
                600,
                optimizer=lambda parameters: torch.optim.NAdam(parameters, 1e-2),
                schedule=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 200, 0.3),
                points=128,
                sampler="uniform",
            ),
            3e-2,
        ),
    ],
    ids=["adam", "lbfgs", "lbfgs-resampled", "gauss-newton-wide", "nadam"],
)
def test_each_stage_reaches_its_error(heat, stage, target):
    solution = fp.solve(heat, small(heat), stage)
    assert error(solution) < target
    (summary,) = solution.history.stages
    assert (summary.steps, summary.reason) == (stage.steps, StopReason.STEPS)
    assert summary.evaluations >= summary.steps


def test_a_module_of_ones_own_trains_under_every_stage(heat):
    model = own_module()
    solution = fp.solve(heat, model, [*ALL_STAGES[:2], QUICK])
    assert solution.model is model
    assert error(solution) < 1e-3


def test_an_output_map_of_ones_own_replaces_the_terms_that_it_satisfies(heat):
    def exact_conditions(points, head):
        t, x = points.split(1, dim=1)
        return torch.sin(PI * x) + t * x * (1 - x) * head

    solution = fp.solve(heat, small(heat, output=exact_conditions), QUICK)
    assert list(solution.history.losses) == ["diffusion"]
    assert error(solution) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lbfgs_after_adam_only_improves(heat, dtype):
    adam, lbfgs = fp.Adam(100, points=128), fp.LBFGS(150, points=256)
    before, after = (fp.solve(heat, small(heat, dtype=dtype), s) for s in ([adam], [adam, lbfgs]))
    assert after.history.loss.min() < before.history.loss.min() / 100
    assert weights_of(after.model).dtype == dtype


def test_gauss_newton_works_in_float32(heat):
    solution = fp.solve(heat, small(heat), QUICK, dtype=torch.float32, device="cpu")
    assert solution(t=0, x=0)["u"].dtype == np.float32
    assert error(solution) < 1e-3


def test_training_never_reads_the_reference(heat):
    def forbidden(t, x):
        raise AssertionError("the reference was read")

    problems = [heat, *(dataclasses.replace(heat, reference=r) for r in (None, forbidden))]
    first, *others = (weights_of(fp.solve(p, stages=ALL_STAGES).model) for p in problems)
    assert all(torch.equal(first, other) for other in others)


def test_the_default_solve_ignores_the_reference_and_the_names():
    problem = oscillator()
    renamed = dict(zip("ab", problem.conditions.values(), strict=True))
    other = dataclasses.replace(problem, conditions=renamed, reference=None)
    first, second = (weights_of(fp.solve(p, fp.MLP(p, width=4)).model) for p in (problem, other))
    assert torch.equal(first, second)


def test_the_seed_decides_the_result(heat):
    first, again, other = (
        weights_of(fp.solve(heat, small(heat), ALL_STAGES, seed=seed).model) for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_solving_changes_no_global_state_and_is_quiet_off_a_terminal(heat, capfd):
    def global_state():
        generators = torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()  # noqa: NPY002
        settings = torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()
        return generators, settings, threading.active_count()

    with torch.no_grad():
        before = global_state()
        fp.solve(heat, stages=ALL_STAGES)
        assert global_state() == before
    assert capfd.readouterr() == ("", "")


def test_a_terminal_shows_progress(heat, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    fp.solve(heat, small(heat), fp.Adam(2), progress=False)
    assert sys.stderr.getvalue() == ""
    fp.solve(heat, small(heat), fp.Adam(2))
    assert "Adam" in sys.stderr.getvalue()


def held_out_loss(solution):
    """Solving again scores the returned weights on the same held-out points."""
    again = fp.solve(solution.problem, solution.model, fp.Adam(1), seconds=1e-9)
    terms = again.history.records[0].terms
    return sum(weight**2 * terms[term] for term, weight in solution.history.weights.items())


def test_the_best_state_is_returned_rather_than_the_last(heat):
    overfit = fp.GaussNewton(20, points=8, boundary_points=4, resample_every=None)
    solution = fp.solve(heat, small(heat), [fp.GaussNewton(8, points=256), overfit])
    assert solution.history.loss[-1] > 2 * solution.history.loss.min()
    assert held_out_loss(solution) == pytest.approx(solution.history.loss.min(), rel=1e-9)


def test_the_history_weighs_its_terms_into_the_loss(solved_heat):
    history = solved_heat.history
    assert list(history.losses) == ["diffusion", "start", "ends"]
    total = sum(history.weights[term] ** 2 * loss for term, loss in history.losses.items())
    np.testing.assert_allclose(history.loss, total)
    assert history.steps[[0, -1]].tolist() == [0, 30]


def test_a_run_that_diverges_keeps_its_best_weights_and_says_why(heat):
    wild = fp.TorchOptimizer(500, optimizer=lambda p: torch.optim.SGD(p, 1e12), points=32)
    solution = fp.solve(heat, small(heat), [QUICK, wild])
    assert solution.history.stop_reason is StopReason.DIVERGED
    assert "TorchOptimizer diverged" in str(solution)
    assert error(solution) < 1e-4


@pytest.mark.parametrize("stage", [fp.Adam(50), fp.LBFGS(50), fp.GaussNewton(50)])
def test_a_residual_that_is_nan_at_a_training_point_is_named(heat, stage):
    singular = fp.Equation(lambda x, u_t, u_xx: u_t - 0.1 * u_xx * x / x)
    problem = dataclasses.replace(heat, conditions={**heat.conditions, "diffusion": singular})
    solution = fp.solve(problem, small(heat), dataclasses.replace(stage, sampler="grid"))
    assert solution.history.stop_reason is StopReason.DIVERGED
    assert "'diffusion' is nan at t=0, x=0" in str(solution)
    assert weights_of(solution.model).isfinite().all()


@pytest.mark.parametrize("stage", [fp.Adam, fp.LBFGS, fp.GaussNewton])
def test_ctrl_c_keeps_the_best_weights_and_skips_later_stages(heat, stage):
    fuse = [math.inf]

    def equation(u_t, u_xx):
        fuse[0] -= 1
        if fuse[0] == 0:
            raise KeyboardInterrupt
        return u_t - 0.1 * u_xx

    conditions = {**heat.conditions, "diffusion": fp.Equation(equation)}
    problem = dataclasses.replace(heat, conditions=conditions)
    model, fuse[0] = small(problem), 120
    solution = fp.solve(problem, model, [stage(1000, points=128), fp.Adam(5)])
    assert [s.reason for s in solution.history.stages] == [StopReason.INTERRUPTED]
    assert held_out_loss(solution) == pytest.approx(solution.history.loss.min(), rel=1e-9)
    assert solution.history.loss.min() < solution.history.loss[0] / 2


def test_ctrl_c_while_a_stage_starts_or_during_the_verdict_loses_nothing(heat, monkeypatch):
    class Slow(fp.Adam):
        def start(self, objective):
            raise KeyboardInterrupt

    press_ctrl_c(monkeypatch, sys.modules["flowpinn.training.train"], "judge")
    solution = fp.solve(heat, small(heat), [QUICK, Slow(5)])
    assert solution.history.stop_reason is StopReason.INTERRUPTED
    assert solution.converged


def test_a_layer_used_twice_keeps_its_parameters(heat):
    first, tanh, shared, _, last = own_module()
    model = nn.Sequential(first, tanh, shared, tanh, shared, tanh, last)
    weight = shared.weight
    assert error(fp.solve(heat, model, QUICK)) < 1e-3
    assert shared.weight is weight


def test_the_verdict_follows_a_model_that_is_trained_further(heat):
    solution = fp.solve(heat, small(heat), QUICK)
    kept = copy.deepcopy(solution)
    fp.solve(fp.catalog.heat(alpha=1), solution.model, QUICK)
    assert kept.converged
    assert not solution.converged


def test_a_budget_of_time_ends_the_run_with_a_warning(heat):
    with pytest.warns(fp.ConvergenceWarning, match="NOT converged.*ran out of time"):
        solution = fp.solve(heat, stages=[fp.Adam(10**9, lr=1e-9), QUICK], seconds=0.5)
    assert [stage.reason for stage in solution.history.stages] == [StopReason.SECONDS]
    assert not solution.converged


def test_a_problem_without_a_solution_stops_and_says_so():
    conditions = {
        "flat": fp.Equation(lambda u_x: u_x),
        "ends": fp.Dirichlet("boundary", u=lambda x: x),
    }
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)
    with pytest.warns(fp.ConvergenceWarning):
        assert not fp.solve(problem, fp.MLP(problem, width=3)).converged


def test_a_wave_that_fades_away_is_not_converged():
    fading = Formula(lambda t, x: torch.exp(-3 * t) * torch.sin(x - 5000 * t))
    solution = fp.solve(fp.catalog.convection(5000), fading)
    assert not solution.converged
    assert solution.verdict.worst == "transport"
    assert solution.verdict.where["t"] < 0.05


def test_a_gauss_newton_system_too_large_is_refused_before_any_stage(heat):
    model = fp.ResPINN(heat, width=100)
    before = weights_of(model)
    with pytest.raises(ValueError, match=r"need [\d.]+ GB.*fp\.LBFGS"):
        fp.solve(heat, model, [fp.Adam(5), fp.GaussNewton(1, points=4_000_000)])
    assert torch.equal(weights_of(model), before)


@pytest.mark.parametrize(
    ("build", "stage"),
    [
        (lambda p: fp.MLP(p, width=64), "GaussNewton"),
        (lambda p: fp.ResPINN(p, width=64, blocks=10, layers=3), "GaussNewton"),
        (lambda p: Opaque(fp.OPINN(p, width=3)), "Adam"),
    ],
)
def test_a_model_of_any_size_gets_gauss_newton_unless_that_cannot_run(heat, build, stage):
    assert fp.solve(heat, build(heat), seconds=1e-9).history.stages[0].name == stage


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (own_module(inputs=3), r"\(N, 2\), with columns t, x"),
        (own_module(outputs=2), r"returned \(16, 2\)"),
        (nn.Sequential(own_module(), nn.BatchNorm1d(1).double()), "batch normalisation"),
        (own_module(activation=nn.ReLU), "needs u_xx, but the model's u_x jumps"),
        (
            nn.Sequential(own_module(outputs=3), nn.LayerNorm(3), nn.Linear(3, 1)).double(),
            "LayerNorm",
        ),
        (fp.MLP(oscillator()), "Build the model from this problem"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(heat, model, message):
    with pytest.raises(ValueError, match=message):
        fp.solve(heat, model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: fp.Adam(-1), "steps must be"),
        (lambda p: fp.Adam(10, lr=0), "lr must be"),
        (lambda p: fp.Adam(final_lr=1e-5), "number of steps"),
        (lambda p: fp.LBFGS(points=10**9), "points must be"),
        (lambda p: fp.GaussNewton(sampler="lhs"), "'latin'"),
        (lambda p: fp.solve(p, seconds=-1), "seconds must be"),
        (lambda p: fp.solve(p, [QUICK]), "stages="),
        (lambda p: fp.solve(p, stages=[fp.Adam]), "stages must be"),
        (lambda p: fp.solve(p, stages=fp.TorchOptimizer(optimizer=torch.optim.LBFGS)), "fp.LBFGS"),
    ],
)
def test_a_bad_argument_is_named(heat, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(heat)


def test_weight_decay_leaves_alone_a_parameter_that_the_loss_does_not_use(heat):
    model = Opaque(fp.ResPINN(heat, width=3))
    model.spare = torch.nn.Parameter(torch.ones(1, dtype=torch.float64))
    fp.solve(heat, model, fp.TorchOptimizer(3, optimizer=torch.optim.AdamW, points=16))
    assert model.spare.item() == 1


class Normed(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.layers, self.norm = own_module(), norm

    def forward(self, points):
        return self.layers[1:](self.norm(self.layers[0](points)))


def spelt_out(z):
    return (z - z.mean(-1, keepdim=True)) / z.std(-1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(
    "norm",
    [
        lambda z: nn.functional.layer_norm(z, (10,)),
        lambda z: nn.functional.instance_norm(z[:, None])[:, 0],
    ],
    ids=["layer", "instance"],
)
def test_a_module_whose_gradients_torch_gets_wrong_is_refused_and_left_as_it_was(heat, norm, dtype):
    module = Normed(norm).to(dtype)
    before = weights_of(module)
    with pytest.raises(ValueError, match=r"off their finite differences.*F\.layer_norm"):
        fp.solve(heat, module, fp.Adam(1))
    assert torch.equal(weights_of(module), before)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(
    "norm", [spelt_out, lambda z: nn.functional.rms_norm(z, (10,)), lambda z: (30 * z).sin()]
)
def test_a_module_whose_gradients_are_right_is_trained(heat, norm, dtype):
    assert fp.solve(heat, Normed(norm), fp.Adam(1), dtype=dtype).history.stages[0].steps == 1
