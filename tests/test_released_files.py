"""What released versions saved opens whole, and what they left unfinished goes on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import (
    CHECKPOINTS,
    FITS,
    PATCH_CHECKPOINTS,
    PATCH_SOLUTIONS,
    SOLUTIONS,
    account,
    bands,
    cooling,
    flows_by_default,
    growth,
    interrupted,
    regulator,
    thin_layer,
)

import flowpinn as fp
from flowpinn.objective import Network, balanced_objective
from flowpinn.solution import History
from flowpinn.training import best_saved_state
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.defaults import default_model, default_stages
from flowpinn.verdict import Verdict

DATA = Path(__file__).parent / "data"
OLDEST = DATA / "0.5.1"
BEFORE_PATCHES, WITH_PATCHES = ["0.5.1", "0.6.0"], ["0.7.0"]
# The problems of the default solves. The last was stopped in windows that it had chosen itself.
DEFAULTS = {"default": thin_layer, "default-inverse": cooling, "default-windows": growth}

before_patches = pytest.mark.parametrize("release", BEFORE_PATCHES, indirect=True)
with_patches = pytest.mark.parametrize("release", WITH_PATCHES, indirect=True)


@pytest.fixture(params=[*BEFORE_PATCHES, *WITH_PATCHES])
def release(request):
    """The folder of its files."""
    return DATA / request.param


def recorded(release, kind, name):
    return json.loads((release / "expected.json").read_text("utf-8"))[kind][name]


def assert_same_values(found, expected, tolerance):
    assert found["values"].keys() == expected["values"].keys()
    for field, values in expected["values"].items():
        margin = tolerance * max(map(abs, values))
        assert found["values"][field] == pytest.approx(values, abs=margin, rel=0)
    assert found["unknowns"] == pytest.approx(expected["unknowns"], rel=tolerance)


def assert_opens_whole(release, name, problem, tmp_path):
    expected = recorded(release, "solutions", name)
    opened = fp.load(release / f"{name}.safetensors", problem)
    opened.save(tmp_path / "again")
    for solution in (opened, fp.load(tmp_path / "again", problem)):
        found = account(solution)
        assert_same_values(found, expected, 1e-11)
        np.testing.assert_equal(found | {"values": None}, expected | {"values": None})
    return opened


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_solution_opens_whole_and_survives_another_save(release, name, tmp_path):
    assert_opens_whole(release, name, SOLUTIONS[name][0](), tmp_path)


@with_patches
@pytest.mark.parametrize("name", PATCH_SOLUTIONS)
def test_patches_open_whole_and_survive_another_save(release, name, tmp_path):
    opened = assert_opens_whole(release, name, PATCH_SOLUTIONS[name][0](), tmp_path)
    assert isinstance(opened.model, fp.Patches)
    assert opened.converged


@pytest.mark.parametrize("name", FITS)
def test_a_fit_opens_with_its_bands(name):
    found = bands(fp.load(DATA / "0.8.0" / f"{name}.safetensors", FITS[name][0]()))
    for key, expected in recorded(DATA / "0.8.0", "fits", name).items():
        assert found[key] == {n: pytest.approx(each, rel=1e-6) for n, each in expected.items()}


def test_the_checkpoint_of_a_control_goes_on(tmp_path):
    solution = fp.solve(regulator(), checkpoint=copied(DATA / "0.8.0", "patches-control", tmp_path))
    assert solution.converged
    assert solution.history.stages[0].reason is fp.StopReason.INTERRUPTED
    assert solution(t=0)["f"] == pytest.approx(-np.tanh(2))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("inverse", "CONVERGED"), ("halos", "LARGE_RESIDUAL"), ("undetermined", "UNDETERMINED_FIELD")],
)
def test_a_saved_verdict_gets_its_reason(name, reason):
    solution = fp.load(OLDEST / f"{name}.safetensors", SOLUTIONS[name][0]())
    assert solution.verdict.reason is fp.Reason[reason]


def test_an_old_file_is_not_converged_on_a_problem_with_a_source_that_its_probes_miss():
    problem = SOLUTIONS["parameters"][0]()

    def decay(t, k, u, u_t):
        return u_t + k * u - 1000 * ((t - 0.5).abs() < 0.02) * ((k - 1.5).abs() < 0.02)

    other = replace(problem, conditions={**problem.conditions, "decay": fp.Equation(decay)})
    with pytest.warns(fp.ConvergenceWarning, match="differs in a small place"):
        assert not fp.load(OLDEST / "parameters.safetensors", other).converged


def copied(release, name, folder):
    return shutil.copy(release / f"{name}-checkpoint.safetensors", folder)


@flows_by_default()
def resumed(release, name, folder, **changes):
    """A flow's checkpoint, taken up by a flow. A default one is, if patches refuse its problem."""
    build, options, _ = CHECKPOINTS[name]
    return account(fp.solve(build(), **options | changes, checkpoint=copied(release, name, folder)))


@pytest.mark.parametrize("name", ["default", "default-inverse", "stages", "rescaled", "through"])
def test_a_checkpoint_holds_the_state_at_which_it_was_stopped(release, name, tmp_path):
    found, stopped = (
        resumed(release, name, tmp_path, seconds=1e-9),
        recorded(release, "checkpoints", name)["stopped"],
    )
    assert_same_values(found, stopped, 1e-11)
    assert found["steps"] == stopped["steps"]
    assert found["loss"] == pytest.approx(stopped["loss"], rel=1e-4)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_takes_the_steps_that_it_lacks(release, name, tmp_path):
    found, expected = resumed(release, name, tmp_path), recorded(release, "checkpoints", name)
    stopped, unbroken = expected["stopped"], expected["unbroken"]
    kept = len(stopped["steps"]) - 1  # the last score was taken after the interruption
    assert found["loss"][:kept] == stopped["loss"][:kept]
    assert found["steps"][-1] > stopped["steps"][-1]
    assert found["converged"] == unbroken["converged"]
    # Another machine rounds differently, and Gauss-Newton then takes another path.
    assert_same_values(found, unbroken, 1e-4)


@with_patches
@pytest.mark.parametrize("name", PATCH_CHECKPOINTS)
def test_a_checkpoint_of_patches_takes_the_steps_that_it_lacks(release, name, tmp_path):
    (build, options, _), path = PATCH_CHECKPOINTS[name], copied(release, name, tmp_path)
    found = account(fp.solve(build(), **options, checkpoint=path))
    expected = recorded(release, "checkpoints", name)
    steps = len(expected["stopped"]["loss"])
    np.testing.assert_equal(found["loss"][:steps], expected["stopped"]["loss"])
    assert found["steps"][-1] > steps
    assert found["converged"]
    assert_same_values(found, expected["unbroken"], 1e-6)


@before_patches
@pytest.mark.parametrize("name", DEFAULTS)
def test_patches_begin_from_the_best_state_of_an_old_default_solve(release, name, tmp_path):
    problem, stopped = DEFAULTS[name](), recorded(release, "checkpoints", name)["stopped"]
    begun = interrupted(problem, {}, 0, copied(release, name, tmp_path))
    assert isinstance(begun.model, fp.Patches)
    assert_same_values(account(begun), stopped, 1e-3)
    assert begun.unknowns == pytest.approx(stopped["unknowns"], rel=1e-9)
    with pytest.raises(AssertionError):  # which shows that the file is what put them there
        assert_same_values(account(interrupted(problem, {}, 0, None)), stopped, 0.1)


@before_patches
@pytest.mark.parametrize("name", DEFAULTS)
def test_patches_finish_an_old_default_solve_and_keep_its_file_up_to_date(release, name, tmp_path):
    problem, path = DEFAULTS[name](), copied(release, name, tmp_path)
    solution = fp.solve(problem, checkpoint=path)
    assert isinstance(solution.model, fp.Patches)
    assert solution.converged
    found = account(solution)
    assert_same_values(found, account(fp.solve(problem)), 1e-6)
    again = account(fp.solve(problem, checkpoint=path))
    assert again["steps"] == found["steps"]
    assert_same_values(again, found, 1e-11)


@before_patches
@pytest.mark.parametrize("name", DEFAULTS)
def test_the_best_state_of_a_default_solve_is_what_it_returned_when_stopped(release, name):
    problem, stopped = DEFAULTS[name](), recorded(release, "checkpoints", name)["stopped"]
    model, unknowns = best_saved_state(release / f"{name}-checkpoint.safetensors", problem)
    solution = fp.Solution(problem, model, History({}), Verdict.unfinished("stopped"), unknowns)
    assert_same_values(account(solution), stopped, 1e-11)


@pytest.mark.parametrize(
    ("name", "other", "message"),
    [("default", growth, "its axes"), ("stages", cooling, "default stages=False")],
)
def test_the_best_state_of_another_solve_is_refused(release, name, other, message):
    with pytest.raises(fp.SolutionFileError, match=message):
        best_saved_state(release / f"{name}-checkpoint.safetensors", other())


def test_a_checkpoint_that_is_yet_to_be_written_has_no_best_state(tmp_path):
    assert best_saved_state(tmp_path, thin_layer()) is None


@before_patches
def test_a_chosen_window_is_not_taken_for_a_remedy_that_has_its_place(release):
    problem, path = growth(), "default-windows-checkpoint.safetensors"
    settings = {"windows": None, "default stages": True}
    journal = Checkpoint(release / path, problem, settings, (), writes=False)
    network = Network(default_model(problem, seed=0))
    stages = default_stages(balanced_objective(problem, network))
    assert journal.next_run(problem, network, stages)[0] is not None
    before = network.weights()
    assert journal.next_run(problem, network, stages) == (None, False)
    assert network.weights().equal(before)
