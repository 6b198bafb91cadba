import json

import pytest
from matplotlib import image

import flowpinn as fp
from flowpinn.cli import main


def test_list_names_every_entry(capsys):
    main(["list"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(fp.catalog.ENTRIES)


@pytest.mark.parametrize("name", fp.catalog.ENTRIES)
def test_a_starved_run_still_writes_files_that_load_against_the_entry(name, tmp_path):
    main(["solve", name, "--out", str(tmp_path), "--seconds", "0.001", "--seed", "2"])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["converged"], metrics["seed"]) == (False, 2)
    loaded = fp.load(tmp_path / "solution.safetensors", getattr(fp.catalog, name)())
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
    ],
)
def test_bad_arguments_end_with_a_message_before_training(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["solve", *arguments])
