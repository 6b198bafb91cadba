"""The peers of `benchmarks/time_to_accuracy.py` get flowpinn's problems, and a fair clock."""

import json
import math
import sys
import time

import numpy as np
import pytest
import torch
from support import points_in

import flowpinn as fp
import time_to_accuracy
from flowpinn.problem.trial import trial_state
from race import problems, report, timings, with_scipy, with_spectral
from race.collocation import Rung, System
from race.contestants import RACES, why_not
from race.equations import EQUATIONS
from race.log import Log
from race.problems import PROBLEMS
from race.setup import Setup
from race.shapes import contains, grid, wall_points
from race.targets import TARGETS


def _given(points):
    return lambda function: function(torch, *points.T)


@pytest.mark.parametrize("name", EQUATIONS)
def test_an_equation_is_that_of_flowpinns_problem(name):
    equation, problem = EQUATIONS[name], PROBLEMS[name]()
    assert tuple(problem.domain.bounds.values()) == equation.box
    assert bool(equation.walls) == (not problem.periodic_axes)
    laws = [c for c in problem.constraints if c.region == ()]
    terms = 0
    for law in laws:
        state = trial_state(law, equation.fields, 64)

        def d(field, *index, state=state):
            return state.stack[state.derivative_set.stream.get(index, 0), :, field]

        theirs = equation.residuals(d, _given(state.sample.points), *equation.guesses)
        for ours in law.residuals(state).values():
            torch.testing.assert_close(theirs[terms], ours)
            terms += 1
    assert terms == equation.fields


@pytest.mark.parametrize("name", EQUATIONS)
def test_the_start_and_the_walls_are_those_of_flowpinns_problem(name):
    equation, problem = EQUATIONS[name], PROBLEMS[name]()
    edges = [
        c for c in problem.constraints if c.region and c.name not in ("wrap", "level", "sensors")
    ]
    assert edges
    for edge in edges:
        state = trial_state(edge, equation.fields, 64)
        at = state.sample.points.T
        is_start = edge.region == ("t_min",)
        values = equation.start(torch, at[1]) if is_start else equation.walls(torch, *at)
        ours = torch.stack([*edge.residuals(state).values()])
        torch.testing.assert_close(state.stack[0].T[: len(values)] - torch.stack(values), ours)


@pytest.mark.parametrize("name", ["nist_corner", "four_holes"])
def test_a_shape_is_that_of_flowpinns_problem(name):
    equation, domain = EQUATIONS[name], PROBLEMS[name]().domain
    nodes = [np.linspace(a + 0.013, b - 0.017, 20) for a, b in equation.box]
    inside = domain.contains(torch.from_numpy(grid(nodes)))
    assert (contains(equation, grid(nodes)) == inside.numpy()).all()
    around = wall_points(equation, nodes)[:, None] + 1e-3 * grid([[-1, 1]] * 2)
    inside = domain.contains(torch.from_numpy(around.reshape(-1, 2))).reshape(-1, 4)
    assert (inside.any(dim=1) & ~inside.all(dim=1)).all()


def test_the_sensors_measure_the_true_field():
    points, values = EQUATIONS["inverse_heat"].sensors()
    assert fp.catalog.heat().reference(*torch.from_numpy(points).T).numpy() == pytest.approx(values)


def test_a_hard_setup_meets_the_start_and_the_cold_ends():
    points = points_in(fp.catalog.heat(), 3)
    points[0, 0], points[1, 1], points[2, 1] = 0, 0, 1
    fields = Setup(hard=True).fields(EQUATIONS["heat"], torch, points, torch.ones(3, 1))
    assert fields[:, 0] == pytest.approx([math.sin(math.pi * points[0, 1]), 0, 0])


def test_a_hard_setup_meets_the_walls_and_reads_nothing_inside_them():
    equation, setup = EQUATIONS["nist_wave_front"], Setup(hard=True)
    points = wall_points(equation, [np.linspace(0.1, 0.9, 5)] * 2)
    fields = setup.fields(equation, np, points, np.ones((len(points), 1)))
    assert fields[:, 0] == pytest.approx(equation.walls(np, *points.T)[0])
    middle = setup.fields(equation, np, np.full((1, 2), 0.5), np.zeros((1, 1)))
    assert abs(middle - equation.walls(np, 0.5, 0.5)) > 0.1


@pytest.fixture
def doubles():
    """fastlsq and pyrfm both make float64 the default when they are imported."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(before)


@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize(
    ("name", "rung"),
    [("convection", Rung(60, cuts=(1, 2), windows=16)), ("inverse_heat", Rung(60, cuts=(1, 2)))],
)
def test_the_rows_of_frozen_features_lead_to_the_solution(name, rung):
    equation, generator = EQUATIONS[name], torch.Generator().manual_seed(0)
    radii = torch.from_numpy(np.diff(rung.cells(equation)[0]) / 2)
    waves = (3 * torch.rand(2, 60, generator=generator) - 1.5) / radii
    phases = 6 * torch.rand(60, generator=generator)

    def features(_, points):
        def table(orders):
            turned = points @ waves + phases + sum(orders) * math.pi / 2
            return waves[0] ** orders[0] * waves[1] ** orders[1] * turned.sin()

        return table

    def newton(weights):
        for _ in range(1 if equation.linear else 8):
            weights = weights - torch.linalg.lstsq(*system.linearised(weights), driver="gelsd")[0]
        return weights

    system, (points, exact) = System(equation, rung, features), problems.reference(name)
    assert problems.error(name, system.march(newton)(points), exact) < 1e-4


@pytest.mark.parametrize("name", ["schrodinger", "burgers_1d", "boundary_layer", "inverse_heat"])
def test_scipy_solves_the_stated_problem(name):
    points, exact = problems.reference(name)
    predict = with_scipy.solve(EQUATIONS[name], with_scipy.LADDERS[name][1])
    assert problems.error(name, predict(points), exact) < 1e-3


@pytest.mark.parametrize("name", with_spectral.FORMS)
def test_the_spectral_forms_are_the_stated_problems(name, monkeypatch):
    monkeypatch.setenv("FLOWPINN_CACHE", "")  # the runner sets it, and this restores it
    equation = EQUATIONS[name]
    points = np.random.default_rng(0).uniform(*np.transpose(equation.box), (200, 2))
    spectral = with_spectral.solve(name, with_spectral.LADDERS[name][0])(points)
    by_lines = with_scipy.solve(equation, with_scipy.LADDERS[name][0])(points)
    assert problems.error(name, spectral, by_lines) < 3e-3


def test_neither_side_gains_from_a_lucky_dip():
    def looks(*pairs):
        return [(seconds, seconds + 2, error) for seconds, error in pairs]

    ours = looks((1, 1e-4), (2, 1e-2), (4, 1e-4), (8, 1e-6))
    levelled = looks((10, 1), (20, 1.1e-3), (60, math.nan), (110, 1e-3))
    assert timings.sooner(ours, levelled, timings.lasting) == 20 / 4
    dipping = levelled + looks((111, 1e-5), (112, 1e-3))
    assert timings.sooner(ours, dipping, timings.lasting) == 20 / 4
    assert timings.sooner(ours, looks((10, 1e-7))) == 0


def test_each_rung_is_timed_on_its_own_and_predicting_is_not_timed(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def predict(points):
        clock[0] += 100
        return points

    def solve(seconds):
        clock[0] += seconds
        return predict

    np.save(tmp_path / "points.npy", np.zeros((1, 1)))
    Log(tmp_path, time.time() - 50, 60).climb(solve, [3, 1])
    for path, seconds in zip(sorted(tmp_path.glob("look-*")), [3, 1], strict=True):
        with np.load(path) as look:
            assert look["seconds"] == pytest.approx([seconds, 50 + seconds], rel=0.1)


def test_the_page_shows_ratios_and_what_was_not_run(tmp_path, monkeypatch):
    curves = {
        name: [(2, 3, 1e-4)] for name in RACES["quick"].libraries if not why_not(name, "heat")
    }
    curves["flowpinn"] = [(0.5, 2, 1e-7), (0.4, 1.9, 1e-4)]
    (tmp_path / "quick").mkdir()
    (tmp_path / "quick" / "heat.json").write_text(json.dumps({"curves": curves}))
    monkeypatch.setattr(time_to_accuracy, "RESULTS", tmp_path)
    verdicts, without, with_start_up, trained, *_ = report.tables(time_to_accuracy.recorded())
    assert (
        "| 5.0× on the 1 where a peer reaches a level | met so far, with 15 not run |" in verdicts
    )
    assert "| `heat` | 0.4 / 0.5 / – (1.0e-7) | 2 / – / – (1.0e-4) |" in without
    assert "| `heat` | 1.9 / 2 / – |" in with_start_up
    assert "| 5.0× |" in without
    assert "| 1.6× |" in with_start_up
    assert trained.count("not run") == len(EQUATIONS)


def test_the_readme_repeats_the_race():
    records = time_to_accuracy.recorded()
    readme = (time_to_accuracy.DOCS.parent / "README.md").read_text("utf-8")
    deepxde, natural, frozen, elements, _ = TARGETS

    def ratios(target, clock=timings.WITHOUT):
        return np.array([*target.ratios(records[target.race], clock).values()])

    def span(values):
        return " to ".join(f"{float(f'{end:.2g}'):g}" for end in (values.min(), values.max()))

    for peers, target in (("DeepXDE", deepxde), ("jinns, scimba", natural)):
        assert f"| {peers} | {span(ratios(target))} times sooner" in readme
        assert f"or {span(ratios(target, timings.WITH))} times with imports" in readme
    assert f"| {np.exp(-np.log(ratios(frozen)).mean()):.1f} times later in the geometric" in readme
    assert f"| {span(1 / ratios(elements))} times later to 1e-6" in readme


def test_a_runner_is_scored_from_its_own_process():
    looks = time_to_accuracy.curve(sys.executable, "SciPy", "heat", seconds=60)
    assert all(0 < without < with_start_up for without, with_start_up, _ in looks)
    assert 0 < timings.best(looks) < 1e-9
