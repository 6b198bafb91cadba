"""The report says what the records say, and no more."""

import math

import numpy as np
import pytest

from build import build
from experiments import EXPERIMENTS, hc, rf
from report import hard_constraints, published, residual_flows
from report.claims import Claim, Finding, better, no_worse
from report.document import Document, spoken
from report.runs import Runs, number
from sweep.store import RECORDED, Store


def record(error, evaluations=100, ended="took all its steps", fields="u"):
    errors = {field: {"l2": error, "l1": error / 2} for field in fields}
    return {
        "commit": "c",
        "hardware": {"device": "#panic() $*_", "threads": 1, "torch": "2"},
        "weights": 10,
        "evaluations": evaluations,
        "core_seconds": 1,
        "idle_megabytes": 1,
        "peak_megabytes": 2,
        "ended": ended,
        "errors": dict.fromkeys(("on_grid", "off_grid", "at_t=0.5", "at_t=1"), errors),
    }


def made_up_maps(config, fields):
    nodes = dict.fromkeys("txy" if "2d" in config.problem else "tx", np.linspace(0, 1, 3))
    kinds = [f"{f}.{k}" for f in fields for k in ("reference", "predicted", "log_error")]
    return nodes | {kind: np.random.default_rng(0).random([3] * len(nodes)) for kind in kinds}


def runs(*errors, **options):
    return Runs(tuple(error and record(error, **options) for error in errors))


STARVED = {"evaluations": 10, "ended": "ran out of time"}


@pytest.mark.parametrize(
    ("first", "second", "is_better", "is_no_worse"),
    [
        (runs(1e-3), runs(1e-2), "for", "for"),
        (runs(1e-2), runs(1e-3), "against", "against"),
        (runs(2e-3), runs(1e-3), "undecided", "for"),
        (runs(0.25), runs(1.0), "undecided", "undecided"),
        (runs(math.nan), runs(1e-3), "against", "against"),
        (runs(1e-3), runs(1e-2, **STARVED), "undecided", "undecided"),
        (runs(1e-3, **STARVED), runs(1e-2), "for", "for"),
        (runs(1e-3), runs(2e-3), "leaning for", "for"),
        (runs(1e-3, 1e-3, 0.1), runs(1e-2, 1e-2, 1e-2), "leaning for", "for"),
        (runs(1e-3, None), runs(1e-2, 1e-2), "not run", "not run"),
        (Runs(({"failure": "no"},)), runs(1e-2), "failed", "failed"),
    ],
)
def test_what_decides_a_comparison(first, second, is_better, is_no_worse):
    assert better("", first, second).outcome == is_better
    assert no_worse("", first, second).outcome == is_no_worse


def test_at_equal_time_a_slow_method_has_no_excuse():
    assert better("", runs(1e-3), runs(1e-2, **STARVED), equal_time=True).outcome == "for"


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        (["for", "for", "leaning for"], "supported"),
        (["for", "leaning for"], "cannot tell"),
        (["for", "for", "undecided"], "cannot tell"),
        (["for", "for", "not run"], "cannot tell"),
        (["for", "for", "against", "not run"], "contradicted"),
        ([], "cannot tell"),
    ],
)
def test_what_decides_a_claim(outcomes, verdict):
    assert Claim.of("", (Finding(outcome, "") for outcome in outcomes)).verdict == verdict


def blocks(section, folder, kind):
    document = Document(folder)
    section.write(document, Store(folder), "laptop")
    return [block for block in document.blocks if block["kind"] == kind]


def test_a_record_lands_beside_its_published_figure_and_the_rest_is_not_run(tmp_path):
    Store(tmp_path).write(rf.cell("laptop", "reaction", "KAN").config, record(0.125, **STARVED))
    rows = blocks(residual_flows, tmp_path, "table")[1]["rows"]
    assert [row for row in rows if row[-1] != "not run"] == [
        ["reaction", "KAN", "1.66e-2", "3.43e-2", "6.25e-2", "1.25e-1", "1.25e-1", "10†", "1"]
    ]
    assert {claim["verdict"] for claim in blocks(residual_flows, tmp_path, "claim")} == {
        "cannot tell"
    }


def test_a_hard_start_is_judged_on_the_rows_that_differ_in_it_alone(tmp_path):
    for problem in ("allen_cahn_case1", "kuramoto_sivashinsky"):
        for row, (error, _) in zip(hc.SCALAR_ROWS, published.HC_ABLATIONS[problem], strict=True):
            config = hc.cell("laptop", problem, row).config
            Store(tmp_path).write(config, record(error))
            Store(tmp_path).write_maps(config, made_up_maps(config, "u"))
    tallies = {c["text"]: c["tally"] for c in blocks(hard_constraints, tmp_path, "claim")}
    assert tallies["A hard start is essential on Allen-Cahn I."] == "4 for"
    assert tallies["A hard start is essential on Kuramoto-Sivashinsky."] == "3 for, 1 against"


def fill(store):
    """Made-up records for every cell."""
    cells = [cell for experiment in EXPERIMENTS.values() for cell in experiment("laptop")]
    rng = np.random.default_rng(0)
    for config in dict.fromkeys(cell.config for cell in cells):
        fields = "uv" if config.problem in ("gray_scott", "schrodinger") else "u"
        store.write(config, record(10 ** rng.uniform(-4, 0), fields=fields))
        if config.pictured:
            store.write_maps(config, made_up_maps(config, fields))


@pytest.mark.parametrize(
    "source", ["recorded", "none", pytest.param("all", marks=pytest.mark.slow)]
)
def test_the_report_builds(source, tmp_path):
    if source == "all":
        fill(Store(tmp_path))
    build(tmp_path / "out", results=RECORDED if source == "recorded" else tmp_path)
    assert (tmp_path / "out" / "report.pdf").read_bytes().startswith(b"%PDF")


def test_no_recorded_file_is_left_over_from_another_configuration():
    cells = (c for e in EXPERIMENTS.values() for scale in ("laptop", "paper") for c in e(scale))
    current = {cell.config.name for cell in cells if Store().read(cell.config)}
    files = (path for path in RECORDED.rglob("*") if path.suffix in (".json", ".npz"))
    assert {path.relative_to(RECORDED).with_suffix("").as_posix() for path in files} == current


@pytest.mark.parametrize("problem", rf.PROBLEMS)
def test_the_readme_has_the_recorded_and_the_published_errors(problem):
    cells = [problem]
    for model in rf.HEADLINE:
        ours = Runs.of(Store(), rf.entry("laptop", problem, model)).error
        theirs = published.residual_flows(problem, model)
        cells.append(number(ours, 2) + (f" ({number(theirs, 2)})" if theirs else ""))
    assert f"| {' | '.join(cells)} |" in (RECORDED.parents[1] / "README.md").read_text("utf-8")


@pytest.mark.parametrize("problem", hc.HEADLINE)
def test_the_readme_has_those_of_hard_constraints_too(problem):
    ours, theirs = (
        Runs.of(Store(), hc.full_scheme("paper", problem)),
        published.hc_headline(problem),
    )
    row = f"| {spoken(problem)} | {ours.lack or number(ours.error, 2)} | {number(theirs, 2)} |"
    assert row in (RECORDED.parents[1] / "README.md").read_text("utf-8")
