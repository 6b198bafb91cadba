"""Gauss-Newton in chunks takes the steps that it takes with the whole Jacobian."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from support import mixed_system, objective_and_batch, relative, weights_of

import flowpinn as fp
from flowpinn.derivatives import Rows
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.models.hard import output
from flowpinn.objective import Batch, Network, Objective, balanced_objective, chunked, layered
from flowpinn.training import gauss_newton


@pytest.fixture
def chunk(monkeypatch):
    def switch_on(entries):
        monkeypatch.setattr(gauss_newton, "KEPT_ENTRIES", 0)
        monkeypatch.setattr(chunked, "CHUNK_ENTRIES", entries)

    return switch_on


def with_data_and_an_unknown():
    heat, (t, x) = fp.catalog.heat(), np.random.default_rng(0).random((2, 50))
    conditions = {
        **heat.conditions,
        "diffusion": fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
        "seen": fp.Data({"t": t, "x": x, "u": np.exp(-t) * np.sin(np.pi * x)}),
    }
    return dataclasses.replace(heat, conditions=conditions, unknowns={"k": fp.Unknown(1.0)})


@pytest.mark.parametrize("make", [mixed_system, with_data_and_an_unknown])
@pytest.mark.parametrize("width", [4, 24], ids=["tall", "wide"])
def test_the_steps_are_the_same(make, width, chunk, monkeypatch):
    def trained():
        stage = fp.GaussNewton(4, points=100, weighting=[fp.Huber(), fp.NTKBalance()])
        return fp.solve(make(), fp.ResPINN(make(), width=width), stage)

    monkeypatch.setattr("flowpinn.verdict.conclusion.TOLERANCE", 0)
    whole = trained()
    monkeypatch.setattr(layered, "_TILE_ROWS", 70)
    chunk(2000)
    parts = trained()
    assert relative(weights_of(parts.model), weights_of(whole.model)) < 1e-9
    assert parts.unknowns == pytest.approx(whole.unknowns)
    assert parts.history.stages[0].evaluations == whole.history.stages[0].evaluations > 8


@pytest.mark.parametrize(
    ("build", "pieces"), [(fp.ResPINN, 9), (partial(fp.methods.PINNMamba, head=4, states=2), 1)]
)
def test_a_gradient_in_pieces_is_the_whole_one(build, pieces, monkeypatch):
    problem = with_data_and_an_unknown()
    objective = balanced_objective(problem, Network.of(problem, build(problem, width=4)))
    batch = objective.draw(40, 9, Sampler(random_stream(Stream.PROBE)))
    batch = Batch(batch.samples, {"diffusion": torch.linspace(1, 2, 40, dtype=torch.float64)})
    whole = objective.loss(batch)
    monkeypatch.setattr("flowpinn.objective.objective._PIECE_ROWS", (16, 16))
    assert len(objective.pieces(batch)) == pieces
    loss, gradient = fp.LBFGS().start(objective).loss_and_gradient(batch)
    assert loss == pytest.approx(whole.item(), rel=1e-12)
    assert relative(gradient, objective.network.gradient(whole)) < 1e-12


def test_new_weights_on_old_points_do_not_differentiate_a_hard_constraint_again(heat, monkeypatch):
    objective = balanced_objective(heat, Network(fp.HCPINN(heat, width=4)))
    stepper, (term,) = fp.Adam().start(objective), objective.equation_terms
    old, new = (objective.draw(40, 9, Sampler(np.random.default_rng(s))).samples for s in (0, 1))
    factors = torch.linspace(1, 2, 40, dtype=torch.float64)
    batches = [Batch(old, {term: factors}), Batch(old, {term: factors**2}), Batch(new)]
    wholes = [objective.loss(batch).item() for batch in batches]
    calls, counts, differentiate = [], [], output.nested_derivatives
    monkeypatch.setattr("flowpinn.objective.objective._PIECE_ROWS", (16, 16))
    monkeypatch.setattr(
        output, "nested_derivatives", lambda *a: calls.append(1) or differentiate(*a)
    )
    for batch, whole in zip(batches, wholes, strict=True):
        assert stepper.loss_and_gradient(batch)[0] == pytest.approx(whole, rel=1e-12)
        counts.append(len(calls))
    assert counts == [3, 3, 6]


def test_no_digits_are_lost_and_no_large_jacobian_is_formed(solved_heat, chunk, monkeypatch):
    problem, sizes, linearise = solved_heat.problem, [], Objective.linearise

    def watched(self, *arguments):
        residual, jacobian = linearise(self, *arguments)
        sizes.append(jacobian.numel())
        return residual, jacobian

    chunk(100_000)
    with monkeypatch.context() as patch:
        patch.setattr(Objective, "linearise", watched)
        patch.setattr("flowpinn.verdict.conclusion.TOLERANCE", 0)  # its Jacobian has a fixed size
        solution = fp.solve(problem, fp.ResPINN(problem, width=12), fp.GaussNewton(30, points=512))
    assert max(sizes) <= 100_000
    assert solution.errors()["u"].l2 < 3 * solved_heat.errors()["u"].l2


def test_the_memory_that_is_asked_for_does_not_grow_with_the_points(heat):
    objective, _ = objective_and_batch(heat, fp.ResPINN(heat, width=40))
    assert fp.GaussNewton(points=2**22, max_gigabytes=0.5).obstacle(objective) is None


@pytest.mark.parametrize("rank", [1, 2, 9])
def test_factored_rows_act_as_the_matrix_that_they_stand_for(rank):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    ours, theirs = Rows(draw(rank, 6, 9), draw(rank, 6, 8)), Rows(draw(2, 5, 9), draw(2, 5, 8))
    a, b = (torch.einsum("rno,rni->noi", r.left, r.right).flatten(1) for r in (ours, theirs))
    step, vector = draw(72), draw(6)
    assert relative(ours.dense(), a) < 1e-14
    assert relative(ours.folded(3).dense(), a[:3] + a[3:]) < 1e-14
    assert relative(ours.times(step), a @ step) < 1e-14
    assert relative(ours.transposed(vector), a.T @ vector) < 1e-14
    assert relative(ours.inner(theirs), a @ b.T) < 1e-14


def test_a_network_of_the_papers_size_is_let_in_by_default(heat):
    objective, _ = objective_and_batch(heat, fp.ResPINN(heat, width=64, blocks=10, layers=3))
    assert objective.network.size > 125_000
    assert fp.GaussNewton().obstacle(objective) is None
    assert "fewer points" in fp.GaussNewton(points=20_000).obstacle(objective)


def test_a_layer_with_many_uses_takes_no_more_memory_than_its_jacobian(heat):
    objective, _ = objective_and_batch(heat, fp.OPINN(heat, width=80, steps=8))
    assert fp.GaussNewton(points=5000).obstacle(objective) is None
