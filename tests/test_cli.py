import json
import math
import sys

import pytest
from matplotlib import image

import flowpinn as fp
from flowpinn.catalog.entry import Entry
from flowpinn.cli import main


def test_list_names_every_entry(capsys):
    main(["list"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(fp.catalog.ENTRIES)


ONE_OF_EACH_KIND = ("heat", "gray_scott", "poisson_2d_ms", "poisson_nd")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n not in ONE_OF_EACH_KIND))
        for n in fp.catalog.ENTRIES
    ],
)
def test_a_starved_run_still_writes_files_that_load_against_the_entry(name, needs, tmp_path):
    settings = [f"--set={key}={value}" for key, value in needs(name).items()]
    options = ["--out", str(tmp_path), "--seconds", "0.001", "--seed", "2", *settings]
    main(["solve", name, *options])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["converged"], metrics["seed"]) == (False, 2)
    loaded = fp.load(tmp_path / "solution.safetensors", getattr(fp.catalog, name)(**needs(name)))
    assert loaded.errors()["u"].l2 == metrics["errors"]["u"]["l2"]
    assert image.imread(tmp_path / "solution.png").std() > 0.1


def test_a_second_run_does_not_overwrite_the_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        main(["solve", "heat", "--seconds", "0.001"])
    assert sorted(p.parent.name for p in tmp_path.glob("runs/*/metrics.json")) == ["heat", "heat-2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["haet"], "Did you mean 'heat'"),
        (["heat", "--seconds", "0"], "--seconds must be"),
        (["heat", "--out", __file__], "exists"),
        (["cavity", "--set", "reynold=5"], "Did you mean 'reynolds'"),
        (["cavity", "--set", "reynolds=1,000"], "must be a number"),
        (["cavity", "--set", "400"], "KEY=VALUE"),
        (["ns_2d_c", "--set", "nu=1"], "has no parameters"),
        (["poisson_2d_ms"], "github.com/i207M/PINNacle"),
        (["poisson_2d_ms", "--set", "folder=nowhere"], "Cannot read 25 numbers"),
    ],
)
def test_bad_arguments_end_with_a_message_before_training(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["solve", *arguments])


def test_every_parameter_reaches_the_problem(monkeypatch, tmp_path):
    monkeypatch.setattr("flowpinn.cli._try_reference", lambda problem: None)
    monkeypatch.setattr(Entry, "solve", lambda *_, **parameters: sys.exit(parameters))
    with pytest.raises(SystemExit) as stop:
        main(
            [
                "solve",
                "cavity",
                "--set",
                "reynolds=400",
                "--set",
                "sharpness=inf",
                "--out",
                str(tmp_path),
            ]
        )
    assert stop.value.code == {"reynolds": 400, "sharpness": math.inf}


def test_without_scikit_fem_it_says_so_before_training(monkeypatch, tmp_path):
    monkeypatch.setattr("flowpinn.reference.elements.find_spec", lambda _: None)
    monkeypatch.setenv("FLOWPINN_CACHE", str(tmp_path))
    with pytest.raises(SystemExit, match=r"pip install 'flowpinn\[fem\]'"):
        main(["solve", "poisson_2d_c"])
