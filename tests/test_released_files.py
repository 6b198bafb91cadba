"""What released versions saved opens whole, and what they left unfinished goes on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from samples import CHECKPOINTS, SOLUTIONS, account

import flowpinn as fp
from flowpinn.objective import Network, balanced_objective
from flowpinn.solution import History
from flowpinn.training import best_saved_state
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.defaults import default_model, default_stages
from flowpinn.verdict import Verdict

DATA = Path(__file__).parent / "data"
OLDEST = DATA / "0.5.1"


@pytest.fixture(params=["0.5.1", "0.6.0"])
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


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_solution_opens_whole_and_survives_another_save(release, name, tmp_path):
    problem, expected = SOLUTIONS[name][0](), recorded(release, "solutions", name)
    opened = fp.load(release / f"{name}.safetensors", problem)
    opened.save(tmp_path / "again")
    for solution in (opened, fp.load(tmp_path / "again", problem)):
        found = account(solution)
        assert_same_values(found, expected, 1e-11)
        assert found | {"values": None} == expected | {"values": None}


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


def resumed(release, name, folder, **changes):
    build, options, _ = CHECKPOINTS[name]
    path = shutil.copy(release / f"{name}-checkpoint.safetensors", folder)
    return account(fp.solve(build(), **options | changes, checkpoint=path))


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


@pytest.mark.parametrize("name", ["default", "default-inverse", "default-windows"])
def test_the_best_state_of_a_default_solve_is_what_it_returned_when_stopped(release, name):
    problem, stopped = CHECKPOINTS[name][0](), recorded(release, "checkpoints", name)["stopped"]
    model, unknowns = best_saved_state(release / f"{name}-checkpoint.safetensors", problem)
    solution = fp.Solution(problem, model, History({}), Verdict.unfinished("stopped"), unknowns)
    assert_same_values(account(solution), stopped, 1e-11)


@pytest.mark.parametrize(
    ("name", "other", "message"),
    [("default", "default-windows", "its axes"), ("stages", "stages", "default stages=False")],
)
def test_the_best_state_of_another_solve_is_refused(release, name, other, message):
    with pytest.raises(fp.SolutionFileError, match=message):
        best_saved_state(release / f"{name}-checkpoint.safetensors", CHECKPOINTS[other][0]())


def test_a_checkpoint_that_is_yet_to_be_written_has_no_best_state(tmp_path):
    assert best_saved_state(tmp_path, CHECKPOINTS["default"][0]()) is None


def test_a_chosen_window_is_not_taken_for_a_remedy_that_has_its_place(release):
    problem, path = CHECKPOINTS["default-windows"][0](), "default-windows-checkpoint.safetensors"
    settings = {"windows": None, "default stages": True}
    journal = Checkpoint(release / path, problem, settings, (), writes=False)
    network = Network(default_model(problem, seed=0))
    stages = default_stages(balanced_objective(problem, network))
    assert journal.next_run(problem, network, stages)[0] is not None
    before = network.weights()
    assert journal.next_run(problem, network, stages) == (None, False)
    assert network.weights().equal(before)
