"""The documentation's code runs as printed, and its figures are the recorded ones."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import flowpinn as fp

ROOT = Path(__file__).parent.parent
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text("utf-8")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_blocks(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, str(page), "exec"), names)
    return names


def test_the_readme_solves_convection_untuned_and_stops_by_itself():
    solution = run_blocks(ROOT / "README.md")["solution"]
    t, x = np.random.default_rng(0).random((2, 1000)) * [[1], [2 * np.pi]]
    assert abs(solution(t=t, x=x)["u"] - np.sin(x - 50 * t)).max() < 1e-4
    assert solution.converged
    assert solution.history.stop_reason in (fp.StopReason.TOLERANCE, fp.StopReason.STALLED)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_runs(page):
    assert isinstance(run_blocks(page)["problem"], fp.Problem)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_each_example_runs_and_draws_its_picture(script, monkeypatch):
    solve = fp.solve

    def solve_briefly(problem, model=None, stages=None, **options):
        return solve(problem, model, stages, **options | {"seconds": 2})

    monkeypatch.setattr(fp, "solve", solve_briefly)
    runpy.run_path(str(script))
    assert Path(f"{script.stem}.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    "script", ["accuracy.py", "tasks.py", "step_cost.py", "time_to_accuracy.py", "large_network.py"]
)
def test_the_benchmark_page_shows_the_recorded_results(script):
    table = runpy.run_path(str(ROOT / "benchmarks" / script))["table"]()
    assert table in (ROOT / "docs" / "benchmarks.md").read_text("utf-8")


def test_the_gallery_has_a_picture_of_each_entry():
    page = runpy.run_path(str(ROOT / "benchmarks" / "gallery.py"))["page"]()
    assert page == (ROOT / "docs" / "gallery.md").read_text("utf-8")
    pictures = {path.stem for path in (ROOT / "docs" / "images" / "gallery").iterdir()}
    assert pictures == set(fp.catalog.ENTRIES)


def test_the_readme_repeats_the_benchmark_page():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    rows = re.findall(r"\| (`\w+`) \| (\S+) \| (\d+ s) \|", (ROOT / "README.md").read_text("utf-8"))
    assert rows
    for name, error, seconds in rows:
        assert re.search(rf"\| {name} \|.*\*\*{error}\*\*.*\| {seconds} \|", page)


def test_the_benchmark_page_shows_the_recorded_untuned_results():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks" / "untuned.py"))["tables"]():
        assert table in page


@pytest.mark.parametrize("name", ["allen_cahn", "inverse_diffusion"])
def test_the_short_examples_take_at_most_fifteen_lines(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text("utf-8").splitlines()) <= 15
