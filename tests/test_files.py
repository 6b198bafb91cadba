import dataclasses
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import FIXED_STEP_MODELS, mixed_system, own_module, points_in, weights_of
from torch import nn

import flowpinn as fp
from flowpinn.solution import archive

BRIEF = fp.Adam(2, points=16)
MODELS = FIXED_STEP_MODELS | {
    "adaptive": partial(fp.OPINN, width=3, method="bosh3", rtol=1e-2),
    "adjoint": partial(fp.OPINN, width=3, method="euler", adjoint=True),
    "float32": partial(fp.ResPINN, width=3, dtype=torch.float32, seed=4),
    "modes": lambda p: fp.Model(p, fp.PeriodicEmbedding(p, modes=2), fp.PlainFlow(3, layers=0)),
    "features": lambda p: fp.Model(p, fp.FourierEmbedding(p, 3, scale=2, seed=5)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "solution.safetensors"


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_built_in_model_comes_back_whole(build, path):
    problem = mixed_system()
    solution = fp.solve(problem, build(problem), BRIEF)
    solution.save(str(path))
    loaded = fp.load(path, mixed_system())
    points = dict(zip(problem.axes, points_in(problem, 8).T, strict=True))
    torch.testing.assert_close(loaded(**points), solution(**points), rtol=0, atol=0)
    np.testing.assert_equal(
        dataclasses.asdict(loaded.history), dataclasses.asdict(solution.history)
    )
    assert loaded.verdict == solution.verdict
    assert str(loaded) == str(solution)


@pytest.mark.parametrize("name", ["heat-format-1", "heat-hard-windows-format-1", "heat-format-2"])
def test_a_file_of_each_released_format_still_opens(heat, name):
    solution = fp.load(Path(__file__).parent / "data" / f"{name}.safetensors", heat)
    assert solution.converged
    assert solution.errors()["u"].l2 < 1e-4
    assert solution.history.stop_reason is fp.StopReason.STEPS


def test_a_module_of_ones_own_comes_back_through_the_argument_in_its_precision(heat, path):
    solution = fp.solve(heat, own_module(), BRIEF)
    solution.save(path)
    with pytest.raises(fp.SolutionFileError, match=r"fp\.load\(path, problem, model\)"):
        fp.load(path, heat)
    loaded = fp.load(path, heat, own_module(seed=1).float())
    assert torch.equal(weights_of(loaded.model), weights_of(solution.model))


@pytest.mark.parametrize(
    ("other", "message"),
    [(own_module(outputs=2), "'4.bias' is"), (own_module(activation=nn.SiLU), "other values")],
)
def test_another_model_is_refused_and_left_as_it_was(heat, path, other, message):
    fp.solve(heat, own_module(seed=2), BRIEF).save(path)
    before = weights_of(other)
    with pytest.raises(fp.SolutionFileError, match=f"another model.*{message}"):
        fp.load(path, heat, other)
    assert torch.equal(weights_of(other), before)


def test_a_term_that_matters_only_near_the_solution_tells_problems_apart(path):
    def burning(rate):
        equation = fp.Equation(lambda T, T_t: T_t - rate * torch.exp(-1000 / T))
        return fp.Problem(fp.Box(t=(0, 1)), ["T"], {"burn": equation, "start": fp.Initial(T=400)})

    fp.solve(burning(100), stages=BRIEF).save(path)
    with pytest.raises(fp.SolutionFileError, match="'burn'"):
        fp.load(path, burning(900))


def with_ends(condition):
    heat = fp.catalog.heat()
    return dataclasses.replace(heat, conditions={**heat.conditions, "ends": condition})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (fp.catalog.heat(alpha=0.1001), "condition 'diffusion'"),
        (fp.catalog.wave(), "conditions were"),
        (fp.catalog.convection(), "axes were"),
        (with_ends(fp.Dirichlet("x_min", u=0)), "condition 'ends'"),
        (with_ends(fp.Neumann("boundary", u=0)), "condition 'ends'"),
    ],
)
def test_a_file_saved_for_another_problem_says_what_differs(solved_heat, path, other, message):
    solved_heat.save(path)
    with pytest.raises(fp.SolutionFileError, match=f"another problem.*{message}"):
        fp.load(path, other)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b"t,x,u\n0,0,1\n", "not a safetensors file"),
        (lambda data: data[:-2000] + bytes([data[-2000] ^ 1]) + data[-1999:], "checksum"),
        (lambda data: data.replace(b'\\"sine\\"', b'\\"tanh\\"'), "checksum"),
        (lambda data: data.replace(b'_format":"5"', b'_format":"9"'), "version 9.*Upgrade"),
        (lambda data: safetensors.torch.save({"a": torch.ones(1)}), "not a flowpinn solution"),
    ],
)
def test_a_damaged_file_says_what_is_wrong(solved_heat, heat, path, spoil, message):
    solved_heat.save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(fp.SolutionFileError, match=message):
        fp.load(path, heat)


def test_a_single_number_with_a_stride_can_be_written(path):
    corner = torch.from_numpy(np.array([[1.0, 2.0]]).T[:, None][0])
    archive.write_archive(path, archive.SOLUTION, {}, {"corner": corner})
    assert archive.read_archive(path, archive.SOLUTION)[2]["corner"].tolist() == [[1.0]]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(solved_heat, path, monkeypatch):
    old = {"old": True}, {"weights": torch.ones(1)}
    archive.write_archive(path, archive.SOLUTION, *old)

    def disk_full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        solved_heat.save(path)
    assert archive.read_archive(path, archive.SOLUTION) == (5, *old)
    assert list(path.parent.iterdir()) == [path]
