"""Files go where a user expects, and names and text keep their letters on the way."""

import io
import os
import stat
import sys
from functools import partial

import meshio
import numpy as np
import pytest
from support import Formula, growth

import flowpinn as fp
from flowpinn.cli import main

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
BRIEF = partial(fp.solve, growth(1), partial(fp.ResPINN, width=3), fp.Adam(1, points=8))
MICRO, MU = "\u00b5", "\u03bc"


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_tilde_is_the_home_folder(solved_heat, heat, tmp_path):
    solved_heat.save("~/a.safetensors")
    solved_heat.export("~/a.npz")
    BRIEF(checkpoint="~/run")
    assert fp.load("~/a.safetensors", heat).converged
    assert files_in(tmp_path) == {"home/a.safetensors", "home/a.npz", "home/run"}


def test_a_name_that_ends_in_a_slash_is_a_folder(solved_heat, tmp_path):
    BRIEF(checkpoint="new/")
    for write in (solved_heat.save, solved_heat.export):
        with pytest.raises(IsADirectoryError, match="Name a file in it"):
            write("other.npz/")
    assert files_in(tmp_path) == {"work/new/checkpoint.safetensors"}


@posix
@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "a.vtu"])
def test_a_link_is_followed_and_a_private_file_stays_private(solved_heat, name, tmp_path):
    target, link = tmp_path / "target", tmp_path / name
    target.touch(mode=0o600)
    link.symlink_to(target)
    (solved_heat.save if name.endswith("safetensors") else solved_heat.export)(link)
    assert link.is_symlink()
    assert link.read_bytes() == target.read_bytes() != b""
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@posix
def test_what_is_not_a_plain_file_is_never_replaced(solved_heat):
    os.mkfifo("pipe")
    with pytest.raises(PermissionError, match="'pipe'"):
        solved_heat.save("pipe")


def test_an_unwritable_place_is_named_as_it_was_given(solved_heat, monkeypatch):
    def denied(path, *arguments, **options):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(os, "open", denied)
    monkeypatch.setattr(io, "open", denied)
    with pytest.raises(PermissionError, match=r"denied: 'locked/a\.safetensors'$"):
        solved_heat.save("locked/a.safetensors")


@pytest.mark.parametrize("letter", [MICRO, MU])
def test_the_micro_sign_names_an_unknown_a_field_or_an_axis(letter):
    t = np.linspace(0, 1, 20)
    decay = fp.Equation(lambda u, u_t, μ: u_t + μ * u)
    conditions = {"decay": decay, "seen": fp.Data({"t": t, "u": np.exp(-2 * t)})}
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={letter: fp.Unknown(1.0)})
    found = fp.solve(problem, Formula(lambda t: (-2 * t).exp()), fp.GaussNewton(12)).unknowns
    assert found == {letter: pytest.approx(2)}

    seen = fp.Data({"t": t, MICRO: t}, noise={MICRO: 0.1})
    conditions = {"rise": fp.Equation(lambda μ_t: μ_t - 1), "start": fp.Initial(μ=0), "seen": seen}
    solution = fp.solve(fp.Problem(fp.Box(t=(0, 1)), [letter], conditions), Formula(lambda t: t))
    assert solution(t=0.5) == {letter: 0.5}

    conditions = {
        "rise": fp.Equation(lambda u_μ: u_μ - 1),
        "end": fp.Dirichlet(f"{MICRO}_min", u=0),
    }
    solution = fp.solve(fp.Problem(fp.Box(**{letter: (0, 1)}), ["u"], conditions), Formula(abs))
    assert solution(μ=0.5) == solution(**{MICRO: 0.5}) == {"u": 0.5}


def test_two_names_that_python_cannot_tell_apart_are_refused():
    with pytest.raises(fp.ProblemError, match="names two"):
        fp.Problem(fp.Box(t=(0, 1)), [MICRO, MU], {"both": fp.Equation(lambda μ: μ)})


def test_the_command_writes_utf8_whatever_the_default_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    main(["list"])
    sys.stdout.flush()
    assert "u_t + β u_x" in sys.stdout.buffer.getvalue().decode("utf-8")


def test_a_field_with_an_umlaut_gives_sound_vtk_files_under_cp1252(monkeypatch):
    monkeypatch.setattr("meshio._cxml.etree.open", partial(open, encoding="cp1252"), raising=False)
    problem = fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["höhe"], {"start": fp.Initial(höhe=1)})
    solution = fp.solve(problem, Formula(lambda t, x: 1 + t))
    for file, times in {"a.vtu": 1.0, "a.vtk": 1.0, "a.pvd": [0.0, 1.0]}.items():
        solution.export(file, t=times)
    for file in ("a.vtu", "a.vtk", "a_0001.vtu"):
        assert meshio.read(file).point_data["höhe"].tolist() == [2] * 101
