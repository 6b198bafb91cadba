"""A GPU gives what the CPU does, and a step seldom waits for it. All skip without one."""

import copy
import warnings
from functools import partial

import numpy as np
import pytest
import test_patches
import torch
from support import (
    FIXED_STEP_MODELS,
    mixed_system,
    objective_and_batch,
    own_module,
    relative,
    true_error,
)
from test_patches_runs import Killed, front, holed, noisy, stop_at_fit, swing

import flowpinn as fp
import own
from experiments import hc, rf
from flowpinn.geometry import Stream, random_stream
from flowpinn.training.batch_sampler import BatchSampler
from sweep.measure import run_cell
from sweep.store import Store

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

FIRST = [fp.Adam(10, points=64), fp.LBFGS(10, points=64), fp.GaussNewton(3, points=64)]
CELLS = [
    *(rf.cell("tiny", "convection", model) for model in {*rf.TABLE_2, "O-PINN"}),
    *(hc.table_1_cell("tiny", "allen_cahn_case2", method) for method in hc.TABLE_1_METHODS),
    hc.full_scheme("tiny", "schrodinger"),
    hc.table_7_cell("tiny", 30, "CINN", 0),
]


def numbers(data):
    """Those of a result's arrays, but for eigenvectors, whose signs are free."""
    if isinstance(data, dict):
        return [x for key, value in data.items() if "vector" not in key for x in numbers(value)]
    return data.ravel().tolist() if isinstance(data, np.ndarray) else []


@pytest.mark.parametrize(
    "build",
    [*FIXED_STEP_MODELS.values(), lambda _: own_module(3, 2)],
    ids=[*FIXED_STEP_MODELS, "own"],
)
def test_residuals_and_their_jacobian_are_those_of_the_cpu(build):
    problem = mixed_system()
    model = build(problem)
    here, there = (objective_and_batch(problem, m) for m in (model, copy.deepcopy(model).cuda()))
    for on_cpu, on_gpu in zip(
        here[0].linearise(here[1]), there[0].linearise(there[1]), strict=True
    ):
        assert on_gpu.is_cuda
        assert relative(on_gpu.cpu(), on_cpu) < 1e-10


def test_float32_keeps_all_its_digits(heat):
    """With TF32 products, the difference would be near 1e-3."""
    model = fp.ResPINN(heat, width=256)
    single = copy.deepcopy(model).to("cuda", torch.float32)
    exact, rounded = (
        o.vector(b) for o, b in (objective_and_batch(heat, m, 256) for m in (model, single))
    )
    assert relative(rounded.cpu(), exact) < 2e-5


@pytest.mark.parametrize("preset", [fp.ResPINN, fp.OPINN])
def test_every_stage_trains_and_the_result_is_saved(heat, preset, tmp_path):
    stages = [*FIRST, fp.GaussNewton(25, points=384)]
    fp.solve(heat, preset(heat, width=10), stages, device="cuda").save(tmp_path / "heat")
    assert fp.load(tmp_path / "heat", heat).errors()["u"].l2 < 1e-4


@pytest.mark.parametrize("name", ["population", "layered_wall", "boundary_layer", "spring"])
@pytest.mark.usefixtures("each_default")
def test_the_untuned_solve_and_its_checkpoint(name, tmp_path):
    made = own.DEVELOPMENT[name]()
    problem = made[0] if isinstance(made, tuple) else made
    fp.solve(problem, device="cuda", checkpoint=tmp_path, seconds=1)
    solution = fp.solve(problem, device="cuda", checkpoint=tmp_path)
    solution.save(tmp_path / "solution")
    assert solution.converged
    assert max(e.l2 for e in fp.load(tmp_path / "solution", problem).errors().values()) < 1e-5


@pytest.mark.parametrize("make", test_patches.PROBLEMS)
def test_patches_solve_each_kind_of_problem(make):
    assert test_patches.assert_solved(make(), device="cuda").model.heads.is_cuda


def test_patches_solve_an_equation_that_takes_householder_s_method():
    test_patches.assert_solved(test_patches.of_order(8), device="cuda")


@pytest.mark.parametrize("make", [swing, front, holed])
def test_patches_begun_on_the_cpu_go_on_and_are_saved(make, monkeypatch, tmp_path):
    run = partial(fp.solve, make(), tolerance=1e-6, checkpoint=tmp_path / "run")
    with monkeypatch.context() as patch:
        stop_at_fit(patch, 2, Killed)
        with pytest.raises(Killed):
            run()
    run(device="cuda").save(tmp_path / "solution")
    solution = fp.load(tmp_path / "solution", make())
    assert solution.converged
    assert true_error(solution) < 3e-6


def test_patches_find_the_unknowns_and_the_standard_errors_that_they_do_on_the_cpu():
    here, there = (fp.solve(noisy(), device=device) for device in ("cpu", "cuda"))
    assert there.unknowns == pytest.approx(here.unknowns, rel=1e-4)
    assert there.standard_errors == pytest.approx(here.standard_errors, rel=1e-2)


@pytest.mark.parametrize(
    "stage",
    [
        partial(fp.Adam, batches=2, weighting=[fp.SelfAdaptive(), fp.NTKBalance(every=2)]),
        partial(fp.Adam, resampling=fp.R3(), weighting=fp.Causal()),
        partial(fp.LBFGS, memory=3),
        partial(fp.GaussNewton, resampling=fp.RAD(), weighting=fp.Huber()),
        fp.methods.SelfScaled,
    ],
    ids=["weighted", "causal", "lbfgs", "gauss-newton", "self-scaled"],
)
def test_a_run_begun_on_the_cpu_goes_on_as_it_would_have(heat, stage, tmp_path):
    run = partial(fp.solve, heat, partial(fp.HCPINN, width=5))
    run(stage(5, points=32), checkpoint=tmp_path)
    resumed = run(stage(8, points=32), checkpoint=tmp_path, device="cuda")
    assert resumed.history.loss == pytest.approx(run(stage(8, points=32)).history.loss, rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "singular_values",
        "decorrelation",
        "update_sizes",
        "alignment",
        "readout",
        "input_gradients",
        "gauss_newton",
        "hessian",
        "ntk",
    ],
)
def test_diagnostics_are_those_of_the_cpu(heat, name):
    model, points = fp.ResPINN(heat, width=4), np.random.default_rng(0).random((16, 2))
    measure = getattr(fp.diagnostics, name)
    here, there = (numbers(vars(measure(heat, model.to(d), points))) for d in ("cpu", "cuda"))
    assert len(here) > 1
    assert there == pytest.approx(here, rel=1e-5, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize(
    "cell", sorted(CELLS, key=lambda c: c.config.name), ids=lambda c: c.config.variant
)
def test_a_cell_of_each_method_has_the_error_that_it_has_on_the_cpu(cell, tmp_path):
    errors = []
    for device in ("cpu", "cuda"):
        run_cell(cell, Store(tmp_path), device)
        errors.append(Store(tmp_path).read(cell.config)["errors"]["off_grid"]["u"]["l2"])
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


@pytest.mark.parametrize(
    ("stage", "for_a_step", "for_an_evaluation"),
    [
        (fp.Adam(points=64), 0, 1),
        (fp.Adam(points=64, batches=2, weighting=fp.SelfAdaptive()), 0, 1),
        (fp.LBFGS(points=64), 2, 2),
        (fp.GaussNewton(points=64), 4, 2),
        (fp.GaussNewton(points=64, resampling=fp.RAD()), 4, 2),
    ],
    ids=["adam", "weighted", "lbfgs", "gauss-newton", "resampled"],
)
def test_a_step_waits_only_for_numbers_that_decide_something(stage, for_a_step, for_an_evaluation):
    problem = mixed_system()
    objective, _ = objective_and_batch(problem, fp.ResPINN(problem, width=5).cuda())
    batch_sampler, stepper = (
        BatchSampler(objective, stage, random_stream(Stream.TRAINING), None),
        stage.start(objective),
    )
    for step in range(1, 6):
        stepper.step(batch_sampler.batch(step))
    stepper.evaluations = 0
    with warnings.catch_warnings(record=True, action="always") as seen:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            stepper.step(batch_sampler.batch(6))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [f"{w.filename}:{w.lineno}" for w in seen if "called a synchronizing" in str(w.message)]
    assert 0 < len(waits) <= for_a_step + for_an_evaluation * stepper.evaluations, waits
