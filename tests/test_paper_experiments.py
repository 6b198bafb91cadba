"""Every experiment runs, follows its protocol, and leaves a record that a sweep can resume from."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import objective_and_batch, points_in, relative, weights_of

import flowpinn as fp
from experiments import EXPERIMENTS, hc, ours, rf, tasks
from experiments.cell import Cell, Setup
from experiments.printed import with_printed_losses
from flowpinn.geometry import Sampler
from flowpinn.objective import Objective
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.loop import Loop
from sweep import machine
from sweep.measure import run_cell
from sweep.scoring import score
from sweep.store import Store

QUICK = rf.cell("tiny", "reaction", "PINN")


def set_up(cell):
    return cell.set_up(cell.config)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_one_tiny_cell_of_each_experiment_runs_and_is_recorded(name, tmp_path):
    cells, store = EXPERIMENTS[name]("tiny"), Store(tmp_path)
    cell = cells[7 * list(EXPERIMENTS).index(name) % len(cells)]  # a different kind in each
    run_cell(cell, store)
    record = json.loads((tmp_path / f"{cell.config.name}.json").read_text("utf-8"))
    assert "failure" not in record
    assert record["config"]["seed"] == cell.config.seed
    assert record["evaluations"] >= record["steps"] > 0
    assert record["peak_megabytes"] >= record["idle_megabytes"] > 0
    assert {"commit", "hardware", "seconds"} <= record.keys()
    for where in ["on_grid"] * cell.config.gridded + ["off_grid"]:
        assert all(0 < errors["l2"] < 1e3 for errors in record["errors"][where].values())
    assert (tmp_path / f"{cell.config.name}.npz").exists() == cell.config.pictured


@pytest.mark.parametrize("scale", ["laptop", "paper", "tiny"])
def test_two_configurations_never_share_a_file(scale):
    configs = {cell.config for experiment in EXPERIMENTS.values() for cell in experiment(scale)}
    assert len({config.name.lower() for config in configs}) == len(configs)


@pytest.mark.parametrize("scale", ["laptop", "paper"])
def test_our_three_models_have_equal_weights(scale):
    cells = (ours.cell(scale, "convection", model, "soft", "L-BFGS", 0) for model in ours.MODELS)
    counts = [len(weights_of(set_up(cell).model)) for cell in cells]
    assert max(counts) < 1.03 * min(counts)


@pytest.mark.parametrize(("problem", "rival"), [("ns_2d_cg", "MLP"), ("kdv", "PirateNet")])
def test_respinn_and_its_rival_have_equal_weights_on_the_harder_problems(problem, rival):
    cells = (tasks.cell("laptop", problem, model) for model in ("ResPINN", rival))
    counts = [len(weights_of(set_up(cell).model)) for cell in cells]
    assert max(counts) < 1.03 * min(counts)


def test_paper_scale_has_the_published_networks_and_grid():
    def weights(model):
        return len(weights_of(set_up(rf.cell("paper", "wave", model)).model))

    assert [
        weights(m) for m in ("PINN", "ResPINN-tanh", "PINNsFormer", "PINNMamba", "PirateNet")
    ] == [
        527_361,
        125_057,
        453_561,
        285_763,
        724_228,
    ]
    (stage,) = set_up(rf.cell("paper", "wave", "PINN")).stages
    assert (stage.points, stage.sampler, stage.redraw_every) == (101**2, "grid", None)


def test_the_printed_losses_match_values_alone_and_give_each_wall_a_term():
    def terms(problem):
        model = fp.methods.PINN(problem, width=3)
        return list(objective_and_batch(problem, model)[0].weights)

    flame = fp.catalog.kuramoto_sivashinsky()
    assert len(terms(flame)) == 6
    assert terms(with_printed_losses(flame)) == ["flame", "start", "wrap"]
    assert terms(with_printed_losses(fp.catalog.heat()))[2:] == ["x_min", "x_max"]


@pytest.mark.parametrize("periodic", [True, False])
def test_a_hard_start_is_the_printed_ansatz(periodic):
    problem, model, *_ = set_up(hc.cell("tiny", "allen_cahn_case1", hc.Switches(periodic, hc.IC2)))
    points, model = points_in(problem, 64), model.double()
    (t, x), network = points.T, model.head(model.flow(model.encode(points)))[:, 0]
    printed = torch.exp(-0.1 * t) * x**2 * torch.cos(torch.pi * x) + t * network
    assert relative(model(points)[:, 0], printed) < 1e-7
    assert ("wrap" in objective_and_batch(problem, model)[0].weights) != periodic


@pytest.mark.parametrize("adaptive", [True, False])
def test_adam_and_lbfgs_share_their_points_and_adaptive_weights_reach_the_seam(
    adaptive, monkeypatch
):
    seen, loss = [], Objective.loss
    monkeypatch.setattr(Objective, "loss", lambda self, b: seen.append(b) or loss(self, b))
    fp.solve(**set_up(hc.cell("tiny", "advection60", hc.Switches(adaptive=adaptive)))._asdict())
    assert len(seen) > 2
    assert all(
        batch.samples[c] is sample for batch in seen for c, sample in seen[0].samples.items()
    )
    assert set(seen[-1].row_weights) == ({"transport", "start", "wrap"} if adaptive else set())


def test_a_second_try_asks_for_the_equation_on_the_start_and_the_seam():
    first, second = (
        set_up(hc.full_scheme("tiny", "cahn_hilliard", closer=c, first_layer=factor))
        for c, factor in ((False, 1.0), (True, 0.25))
    )
    for setup, expected in ((first, [25, 0, 0]), (second, [35, 5, 6])):
        sampler = Sampler(np.random.default_rng(0), "latin")
        t, x = setup.problem.domain.sample((), 25, sampler).points.T
        assert [len(t), (t == 0).sum(), (x == -1).sum()] == expected
    assert torch.equal(
        *(f * s.model.encoder.layers[0].weight for f, s in ((1, first), (4, second)))
    )


def test_the_second_tries_weights_climb_as_under_torchs_adam():
    rule = set_up(hc.full_scheme("tiny", "cahn_hilliard")).stages[0].point_rule
    residual = torch.logspace(-6, 0, 7, dtype=torch.float64)
    weights = torch.ones_like(residual, requires_grad=True)
    adam, state = torch.optim.Adam([weights], 5e-3, maximize=True), residual.new_zeros(4, 7)
    state[0] = 1
    for _ in range(5):
        adam.zero_grad()
        (weights * residual).square().mean().backward()
        adam.step()
        state = rule._ascend(state, residual)
    assert relative(state[0], weights.detach()) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_tiny_cell_trains(name):
    for cell in EXPERIMENTS[name]("tiny"):
        if cell.config.seed == 0:
            assert fp.solve(**set_up(cell)._asdict()).history.stages[0].steps > 0


def test_errors_are_those_of_a_known_miss():
    heat = fp.catalog.heat()

    class Offset(torch.nn.Module):
        def forward(self, points):
            return 1.25 * heat.reference(*points.T)[:, None]

    errors, maps = score(fp.solve(heat, Offset()))
    assert errors == {
        w: {"u": dict.fromkeys(("l2", "l1", "max"), 0.25)} for w in ("on_grid", "off_grid")
    }
    assert maps["u.predicted"][0, 50] == 1.25


def test_processor_time_stops_a_run_but_a_users_interrupt_leaves_no_record(tmp_path):
    class Impatient(fp.Adam):
        def start(self, objective):
            raise KeyboardInterrupt

    store, heat = Store(tmp_path), fp.catalog.heat()
    config = replace(QUICK.config, problem="heat", core_seconds=3)
    with pytest.raises(KeyboardInterrupt):
        run_cell(Cell(lambda _: Setup(heat, fp.MLP(heat, width=2), [Impatient(1)]), config), store)
    assert store.read(config) is None
    run_cell(Cell(lambda _: Setup(heat, fp.MLP(heat, width=2), [fp.Adam(10**9)]), config), store)
    assert store.read(config)["ended"] == fp.StopReason.SECONDS


@pytest.mark.parametrize("cut", [15, 31], ids=["adam", "lbfgs"])
def test_a_run_that_was_cut_off_goes_on_to_the_same_record(cut, tmp_path, monkeypatch):
    def counted(self, *arguments):
        steps.append(len(steps))
        if len(steps) == last:
            raise KeyboardInterrupt
        return step(self, *arguments)

    cell, step = hc.full_scheme("tiny", "advection60", steps=29), Loop._step
    whole, broken = Store(tmp_path / "whole"), Store(tmp_path / "broken")
    run_cell(cell, whole)
    monkeypatch.setattr(Checkpoint, "is_due", True)
    monkeypatch.setattr(Loop, "_step", counted)
    steps, last = [], cut
    with pytest.raises(KeyboardInterrupt):
        run_cell(cell, broken)
    other = replace(cell.config, points=36)
    assert [broken.checkpoint_path(c).exists() for c in (cell.config, other)] == [True, False]
    steps, last = [], None
    run_cell(cell, broken)
    assert len(steps) == 31 - (cut - 1)
    for key in ("errors", "steps", "evaluations", "best_step"):
        assert broken.read(cell.config)[key] == whole.read(cell.config)[key]
    assert not broken.checkpoint_path(cell.config).exists()


def test_a_record_is_marked_when_the_package_differs_from_its_commit(tmp_path, monkeypatch):
    package = tmp_path / Path(fp.__file__).relative_to(Path(machine.__file__).parents[2])
    package.parent.mkdir(parents=True)
    package.write_text("")
    for command in ("init", "add .", "-c user.name=a -c user.email=a@b commit -m first"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setattr(fp, "__file__", str(package))
    monkeypatch.setattr(machine, "__file__", str(tmp_path / "paper" / "sweep" / "machine.py"))
    clean = machine.commit()
    package.write_text("changed = True")
    assert (len(clean), machine.commit()) == (10, f"{clean}+changes")


@pytest.mark.parametrize(("name", "nodes"), [("convection", [101, 26]), ("wave", [51, 51])])
def test_the_laptops_grid_is_finer_in_time_where_the_solution_is(name, nodes):
    problem, _, (stage,), _ = set_up(rf.cell("laptop", name, "O-PINN"))
    points = problem.domain.sample((), stage.points, Sampler(None, stage.sampler)).points
    assert [len(axis.unique()) for axis in points.T] == nodes
    assert points.amax(dim=0).tolist() == [high for _, high in problem.domain.bounds.values()]
