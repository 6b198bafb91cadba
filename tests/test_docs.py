"""The documentation's code runs as printed, and its figures are the recorded ones."""

import importlib
import inspect
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from scipy.integrate import quad
from scipy.special import gamma
from support import Formula, is_coloured, weights_of

import flowpinn as fp
from pages import MISSED

ROOT = Path(__file__).parent.parent
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text("utf-8")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield
    pyplot.close("all")


def run_blocks(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, str(page), "exec"), names)
    return names


def test_the_readme_solves_convection_by_a_flow_and_by_the_default():
    names = run_blocks(ROOT / "README.md")
    flow, solution = names["flow"], names["solution"]
    t, x = np.random.default_rng(0).random((2, 1000)) * [[1], [2 * np.pi]]
    for each, limit in [(flow, 0.03), (solution, 1e-8)]:
        assert abs(each(t=t, x=x)["u"] - np.sin(x - 50 * t)).max() < limit
        assert each.converged
    assert isinstance(flow.model.flow, fp.EulerFlow)
    assert isinstance(solution.model, fp.Patches)


def error_of(solution):
    return solution.errors()["u"].l2


def meets_its_conditions(problem, exact):
    return fp.solve(problem, Formula(exact)).verdict.residual < 1e-8


def fell(solution, factor):
    return solution.history.loss.min() < solution.history.loss[0] / factor


def on_the_start_and_walls(model):
    points = torch.tensor([[0, 0.3], [0.5, 0], [0.5, 1]], dtype=torch.float64)
    return model(points)[:, 0].tolist() == pytest.approx(np.exp([0, -1, -1.5]), rel=1e-12)


def two_materials(x):
    return torch.where(x < 0.5, 200 * x, 100 + 2 * (x - 0.5)) / 101


def well(x, power):
    return x**power * np.exp(x**2 - x**4 / 2)


def mittag_leffler(z, order):
    return sum(z**k / gamma(order * k + 1) for k in range(40))


def does_what_the_tutorial_says(printed, middle, largest_error, found, trained, front, fit, **_):
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    assert f"# {middle:.4f}" in page
    assert largest_error < 1e-9
    assert found.l2["u"] < 1e-4
    assert trained.history.steps[-1] < 50
    widths = np.ptp([front.model.cells.frames.low, front.model.cells.frames.high], axis=0)[:, 1]
    assert abs(front.model.cells.frames.low[widths.argmin(), 1]) < 0.05
    assert abs(fit.unknowns["k"] - 0.1) < 2 * fit.standard_errors["k"]
    assert printed.splitlines()[-1] in page
    shown = set(re.findall(r"images/tutorial/(\w+\.png)", page))
    assert shown == {path.name for path in Path().glob("*.png") if is_coloured(path)}
    assert shown == {path.name for path in (ROOT / "docs" / "images" / "tutorial").iterdir()}
    return all(each.converged for each in (trained, found, front, fit))


# What each page's text says of its code, as a test of the code's names and output.
CLAIMS = {
    "choosing": lambda solution, **_: abs(solution(t=7)["u"] / np.exp(7) - 1) < 1e-3,
    "conservation": lambda wall, by_interface, by_flux_field, **_: (
        meets_its_conditions(by_interface, two_materials)
        and [fp.solve(each)(x=0.5)["u"] for each in (wall, by_flux_field)]
        == pytest.approx([100 / 101] * 2)
    ),
    "control": lambda solution, effort, force, **_: (
        solution.converged
        and effort == pytest.approx((5 * np.pi**2 / (1 + 1e-4 * 25 * np.pi**4)) ** 2 / 4)
        and force == pytest.approx([-0.5, -0.5, 0], abs=1e-5)
    ),
    "convergence": lambda printed, **_: re.search("NOT converged.*condition is missing", printed),
    "diagnostics": lambda printed, rounds, found, solution, **_: (
        found.l2["u"] == pytest.approx(error_of(solution), rel=0.005)
        and "(4, 256)" in printed
        and len(rounds) == 3
        and all(fell(each, 10) for each in rounds)
    ),
    "eigenmodes": lambda tones, hydrogen, **_: (
        [mode.unknowns["lam"] for mode in tones + hydrogen]
        == pytest.approx([9.6397238, 15.197252, 2 * np.pi**2, -1 / 2, -1 / 8, -1 / 18], rel=1e-5)
    ),
    "export": lambda arrays, by_torch, by_onnx, error, **_: (
        np.load("u.npz")["u"] == pytest.approx(arrays["u"])
        and by_torch[:, 0].tolist() == pytest.approx(np.cosh([0.75, 0]) / np.cosh(1.5))
        and by_onnx == pytest.approx(by_torch.numpy(), rel=1e-12)
        and error < 1e-4
    ),
    "fields": lambda cool, hot, channel, **_: (
        [each(x=0.5)["u"] for each in (cool, hot)] == pytest.approx([0.14053921, 4.09146725])
        and fp.solve(channel)(x=1, y=1.5)["T"] == pytest.approx(1 + 0.1 + 0.5 / 4)
    ),
    "hard-constraints": lambda model, same_on_an_ode_flow, **_: (
        on_the_start_and_walls(model) and on_the_start_and_walls(same_on_an_ode_flow)
    ),
    "inverse": lambda solution, chaos, fits, material, k, **_: (
        solution.converged
        and abs(solution.unknowns["rate"] - 0.03) < 3 * solution.standard_errors["rate"] < 2e-3
        and all(each.converged for each in (chaos, *fits, material))
        and [*chaos.unknowns.values()] == pytest.approx([10, 28, 8 / 3], rel=0.01)
        and [*fits[0].unknowns.values()] == pytest.approx([0.4, 0.1], rel=0.02)
        and abs(k(0.2) - 0.09) < 3 * k.std(0.2) < 0.01
    ),
    "methods": lambda solution, **_: solution.history.stages[0].steps == 20 and fell(solution, 1),
    "models": lambda states, solution, **_: (
        states.shape == (5, 1, 16) and error_of(solution) < 0.01
    ),
    "patches": lambda solution, **_: solution.converged and error_of(solution) < 1e-6,
    "problems": lambda problem, rotation, **_: (
        meets_its_conditions(problem, problem.reference)
        and meets_its_conditions(rotation, lambda t: (t.cos(), t.sin()))
    ),
    "quantities": lambda variance, fredholm, volterra, found, **_: (
        variance == pytest.approx(quad(well, -3, 3, (2,))[0] / quad(well, -3, 3, (0,))[0])
        and fredholm(x=0)["u"] == pytest.approx(0.65741, abs=1e-5)  # as Love's tables have it
        and volterra(t=2)["u"] == pytest.approx(mittag_leffler(-gamma(1.5) * 2**1.5, 1.5))
        and found == pytest.approx({"load": 3, "place": 0.3})
    ),
    "reference": lambda burgers, **_: (
        abs(burgers(0.5, 1.0)[0] - fp.catalog.burgers_1d(0.1 / np.pi).reference(*SCALED)) < 1e-8
    ),
    "shapes": lambda plate, nozzle, **_: (
        plate.contains(torch.tensor([[4.0, 2.0], [4.5, 2.0]])).tolist() == [False, True]
        and {"axis", "outlet", "wall", "inlet"} < nozzle.boundaries.keys()
    ),
    "solutions": lambda grid, outflow, again, solution, **_: (
        grid.shape == (11, 101)
        and outflow == pytest.approx([0.1 * np.pi * np.exp(-0.05 * np.pi**2)] * 2, rel=0.01)
        and error_of(again) == error_of(solution) < 1e-3
    ),
    "stiff": lambda marched, weighted, flow, **_: (
        len(marched.model.parts) == 2 and error_of(weighted) < 0.01 and fell(flow, 1)
    ),
    "sweeps": lambda peaks, slope, of_total, **_: (
        peaks[0] == pytest.approx(0.14053921)
        and 1 < slope / ((peaks[3] - peaks[2]) / 0.1) < 1.1
        and 0.6 < of_total["heat"] / slope < 2 / 3
    ),
    "tutorial": does_what_the_tutorial_says,
    "uncertainty": lambda solution, bands, draws, **_: (
        abs(solution.unknowns["k"] - 0.3) < 3 * solution.standard_errors["k"] < 3e-3
        and draws["content"].std() == pytest.approx(bands["content"][0], rel=0.1)
        and bands["content"][1] == pytest.approx(2 / np.pi * bands["u"][1], rel=1e-4)
    ),
    "training": lambda solution, loss, **_: (
        error_of(solution) < 1e-4 and loss.solution().history.stages[0].steps == 20
    ),
}
# (t, x) = (0.5, 1) on the reference page, as a point of `burgers_1d`, whose start is -sin πx.
SCALED = torch.tensor([[0.5 / np.pi], [1 / np.pi - 1]], dtype=torch.float64)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_runs_and_does_what_it_says(page, capsys):
    names = run_blocks(page)
    assert CLAIMS[page.stem](**names | {"printed": capsys.readouterr().out})


def test_the_api_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = [resolved(path) for path in re.findall(r"(?m)^::: (\S+)", pages)]
    assert [name for name in fp.__all__ if getattr(fp, name) not in listed] == []
    # A module's entry shows its `__all__`, less what lacks a docstring or has a submodule's name.
    for module in filter(inspect.ismodule, listed):
        for name in module.__all__:
            value = getattr(module, name)
            assert value.__doc__ or not callable(value), name
            assert value in listed or f"{module.__name__}.{name}" not in sys.modules, name


def resolved(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_each_example_trains_and_draws_its_picture(script, monkeypatch):
    solve = fp.solve

    def solve_briefly(problem, model=None, stages=None, **options):
        return solve(problem, model, fp.GaussNewton(4, points=256), **options)

    monkeypatch.setattr(fp, "solve", solve_briefly)
    assert fell(runpy.run_path(str(script), run_name="__main__")["solution"], 1.2)
    assert is_coloured(f"{script.stem}.png")


@pytest.mark.parametrize(
    ("name", "hero"), [("residual_flows", "ResPINN"), ("hard_constraints", "HC-PINN")]
)
def test_a_headline_compares_at_equal_weights_and_ends_on_json(name, hero, monkeypatch, capsys):
    solve, sizes, seeds = fp.solve, [], []

    def solve_briefly(problem, model, stages, seed, **options):
        sizes.append(len(weights_of(model)))
        seeds.append(seed)
        return solve(problem, model, fp.Adam(1, points=64), seed=seed, **options)

    monkeypatch.setattr(fp, "solve", solve_briefly)
    sys.argv += ["--seed", "2", "--json"]
    errors = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["errors"]
    assert json.loads(capsys.readouterr().out.splitlines()[-1]) == errors
    assert (list(errors), seeds) == (["PINN", hero], [2, 2])
    assert sizes[1] <= sizes[0] < 1.05 * sizes[1]


RESULTS = {
    "allen_cahn": lambda solution, **_: solution.converged,
    "convection": lambda solutions, **_: all(
        s.converged and error_of(s) < 1e-4 for s in solutions.values()
    ),
    "cylinder_drag": lambda solution, **_: abs(solution.evaluate("drag") / 5.57953523 - 1) < 1e-4,
    "distributed": lambda solution, **_: error_of(solution) < 1e-3,
    "hard_constraints": lambda errors, **_: errors["HC-PINN"] < min(0.02, errors["PINN"] / 10),
    "inverse_diffusion": lambda solution, **_: (
        solution.converged and solution.unknowns["k"] == pytest.approx(0.1, rel=0.02)
    ),
    "kovasznay": lambda solution, **_: (
        solution.converged and abs(solution.unknowns["nu"] - 0.025) < 4e-4
    ),
    "obstacle": lambda solution, y, **_: abs(solution(x=3, y=y)["u"].sum() / 100 - 4 / 3) < 0.01,
    "own_loop": lambda solution, **_: error_of(solution) < 1e-4,
    "parametric": lambda efficiency, m, **_: efficiency == pytest.approx(np.tanh(m) / m, rel=1e-3),
    "plate_with_hole": lambda solution, **_: (
        solution.integrate("tx", on="x_min") == pytest.approx(-1e7, rel=1e-6)
    ),
    "residual_flows": lambda errors, **_: errors["ResPINN"] < min(0.05, errors["PINN"] / 10),
    "schrodinger": lambda mass, **_: mass[1] == pytest.approx(mass[0], rel=1e-5),
}


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_each_example_gets_its_answer(script):
    assert RESULTS[script.stem](**runpy.run_path(str(script), run_name="__main__"))


@pytest.mark.parametrize(
    "script",
    [
        "accuracy",
        "error_maps",
        "tasks",
        "time_to_accuracy",
        "large_network",
        "warps",
        "jobs",
        "fits",
        "calls",
        "kernels",
    ],
)
def test_the_benchmark_page_shows_the_recorded_results(script):
    table = runpy.run_path(str(ROOT / "benchmarks" / f"{script}.py"))["table"]()
    assert table in (ROOT / "docs" / "benchmarks.md").read_text("utf-8")


def test_the_gallery_has_a_picture_of_each_entry():
    page = runpy.run_path(str(ROOT / "benchmarks" / "gallery.py"))["page"]()
    assert page == (ROOT / "docs" / "gallery.md").read_text("utf-8")
    pictures = {path.stem for path in (ROOT / "docs" / "images" / "gallery").iterdir()}
    assert pictures == set(fp.catalog.ENTRIES)


def test_the_readme_repeats_the_benchmark_page():
    page, readme = (
        (ROOT / name).read_text("utf-8") for name in ("docs/benchmarks.md", "README.md")
    )
    rows = re.findall(r"(\| `\w+` \|)( \S+ \| \S+ s \|) (\S+) \|", readme)
    assert len(rows) == 5
    for name, figures, published in rows:
        assert published in page.partition("## The papers' figures")[2]
        assert name + figures in page
    tasks = re.findall(r"(?m)^\| (.*?) \|.* GB \| (yes|no) \|$", page)
    unconverged = sum(converged == "no" for _, converged in tasks)
    assert f"Of {len(tasks)} runs on" in readme
    missed = sum(MISSED in title for title, _ in tasks)
    assert f"{unconverged} are not converged, and {missed} miss" in readme
    assert f"{unconverged} of these {len(tasks)} runs are not converged" in page
    # A set has no mark after its title only if each of its problems met its target.
    (unseen,) = re.findall(r"\| Physical units, unseen \| (\d+) of \1 \|", page)
    assert f"{unseen} reach 1e-5" in readme


def test_the_readme_compares_allen_cahn_at_the_coefficient_that_was_published():
    assert "allen_cahn_case1" not in (ROOT / "README.md").read_text("utf-8")
    residual = fp.catalog.allen_cahn().conditions["phases"].residual
    assert residual(u=0, u_t=0, u_xx=-1) == 1e-4


def test_no_page_says_that_recipes_know_nothing_of_the_solution():
    recipes = (ROOT / "docs" / "catalog.md").read_text("utf-8").partition("## Recipes")[2]
    assert "never encodes" not in recipes + fp.catalog.entry.Entry.__doc__
    (caveat,) = (part for part in recipes.split("\n\n") if "known of the solution" in part)
    assert all(name in caveat for name in ("ginzburg_landau", "heat_2d_ms"))


@pytest.mark.parametrize("script", ["untuned", "patches", "step_cost"])
def test_the_benchmark_page_shows_each_table_of(script):
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks" / f"{script}.py"))["tables"]():
        assert table in page


@pytest.mark.parametrize("name", ["allen_cahn", "inverse_diffusion"])
def test_the_short_examples_take_at_most_fifteen_lines(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text("utf-8").splitlines()) <= 15
