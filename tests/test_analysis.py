"""Each script of analysis/ runs, reaches its verdict and draws its figure."""

import runpy
import sys
from pathlib import Path

import pytest
from support import is_coloured

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(ROOT.glob("analysis/[!_]*.py"))
STUDIES = {path.stem for path in SCRIPTS if path.stem.startswith("trained_")} | {"progressive"}
SLOW = {"seam_bias", "shattering", "hessians"}
STEPS = {"progressive": 1, "ramps": 1, "seam_bias": 70}


@pytest.fixture
def command_line(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "analysis")
    monkeypatch.setattr(sys, "argv", ["script", "--out", str(tmp_path)])
    return sys.argv


@pytest.mark.parametrize(
    "script",
    [pytest.param(s, id=s.stem, marks=[pytest.mark.slow] * (s.stem in SLOW)) for s in SCRIPTS],
)
def test_a_script_checks_its_claim_against_a_control_or_only_reports(
    script, command_line, tmp_path, capsys
):
    if script.stem in STEPS:
        command_line += ["--steps", str(STEPS[script.stem])]
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert (
        ("check passes" in printed)
        == ("control rejected" in printed)
        == (script.stem not in STUDIES)
    )
    assert is_coloured(tmp_path / f"{script.stem}.png")
    assert script.name in (ROOT / "docs" / "claims.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("test", "outcome", "text"),
    [("check", False, "1"), ("control", True, "1"), ("control", False, "nan")],
)
def test_a_failed_check_or_a_passing_control_fails_the_script(command_line, test, outcome, text):
    report = runpy.run_path(str(ROOT / "analysis" / "_report.py"))["Report"]("demo", "A claim.")
    report.check(True, "fine")
    getattr(report, test)(outcome, text)
    with pytest.raises(SystemExit, match="1"):
        report.finish()
