"""A linear operator takes one stream, and gives what its separate derivatives do."""

from functools import partial

import numpy as np
import pytest
import torch
from support import FIXED_STEP_MODELS, mixed_system, objective_and_batch, points_in, relative
from torch import nn

import flowpinn as fp
from flowpinn.geometry import Sample
from flowpinn.objective import Network
from flowpinn.problem.operators import lean_derivative_set

BOX = fp.Box(t=(0, 1), x=(0, 30), y=(-1, 0), z=(1, 1.01))
MODELS = FIXED_STEP_MODELS | {
    "gated": partial(fp.methods.ModifiedMLP, width=4, depth=2),
    "quadratic": partial(fp.methods.QRes, width=4, depth=2),
    "attention": partial(fp.methods.PINNsFormer, width=4, hidden=4, head=4),
    "sharp": partial(fp.ResPINN, width=4, boundary_layers=[("y", 0, 0.1)]),
}


def in_place(u_t, u_x):
    u_t *= u_t
    return u_t + u_x


def in_a_corner(t, x, u_t, u_x):
    corner = (t > 0.99) & (x > 29)
    return u_t + u_x + (corner * u_x if corner.any() else 0)


def by_a_count(u, u_t, u_x):
    return u_t + (2 * u_x if len(u[u > 100]) else u_x)


STREAMS = {
    "direction": (lambda u_t, u_x: u_t + 50 * u_x, 2),
    "within a function": (lambda x, u, u_t, u_x: (u - u_x / 3 + x + u_t).sin() * u, 2),
    "signs": (lambda u_t, u_x, u_y: 1 - (-u_t - np.float64(2) * u_x) + u_y * 3, 2),
    "heat": (lambda u, u_t, u_xx: u_t - 1e-4 * u_xx + u**3, 3),
    "slow heat": (lambda u_t, u_xx: u_t - 1e5 * u_xx, 3),
    "flame": (lambda u, u_t, u_x, u_xx, u_xxxx: u_t + u * u_x + u_xx + u_xxxx, 5),
    "spelled out": (lambda u, u_t, u_xx, u_yy, u_zz: u_t + u * (u_xx + u_yy + u_zz), 6),
    "laplacian": (lambda u_t, lap_u: u_t * lap_u, 6),
    "mixed": (lambda u_t, u_xy, lap_u: u_t + u_xy + lap_u, 5),
    "a part apart": (lambda u_t, lap_u, u_yy: u_t * (lap_u + u_yy.square()), 7),
    "a part below": (lambda u_t, lap_u, u_zzz: u_t * lap_u * u_zzz, 8),
    "varying speed": (lambda x, u_t, u_x: u_t + x * u_x, 3),
    "upwind": (lambda u, u_t, u_x: u_t + torch.where(u > 100, 2 * u_x, u_x), 3),
    "used twice": (lambda u_t, u_x: u_t + u_x + (u_x > 100), 3),
    "two directions": (lambda u_t, u_x: (u_t + u_x) * (u_t - u_x), 3),
    "keyword": (lambda u_t, u_x: torch.add(u_t, u_x, alpha=2), 3),
    "in place": (in_place, 3),
    "a branch": (in_a_corner, 3),
    "a branch by a count": (by_a_count, 3),
    "out of sight": (lambda u_t, u_x: u_t + torch.func.grad(lambda p: p.square().sum())(u_x), 3),
    "partly so": (lambda u_t, u_x: u_t + u_x + torch.func.grad(lambda p: p.sin().sum())(u_x), 3),
}
POOLED = ["direction", "signs", "heat", "slow heat", "flame", "laplacian", "mixed", "a part apart"]


def posed(residual):
    start = fp.Initial(u=lambda x, y, z: torch.sin(x * y) * z**2)
    return fp.Problem(BOX, ["u"], {"pde": fp.Equation(residual), "start": start})


@pytest.mark.parametrize(("residual", "streams"), STREAMS.values(), ids=STREAMS)
def test_derivatives_share_a_stream_only_if_they_are_never_read_apart(residual, streams):
    assert len(lean_derivative_set(posed(residual).constraints[0])) == streams


@pytest.mark.parametrize(("other", "streams"), [(1, 2), (2, 3)])
def test_a_system_shares_a_direction_only_if_all_its_fields_do(other, streams):
    def transport(u_t, u_x, v_t, v_x):
        return {"u": u_t + u_x, "v": 3 * (v_t + other * v_x) + u_t + u_x}

    conditions = {"pde": fp.Equation(transport), "start": fp.Initial(u=0, v=0)}
    equation = fp.Problem(BOX, ["u", "v"], conditions).constraints[0]
    assert len(lean_derivative_set(equation)) == streams


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_the_residuals_are_those_of_nested_autograd(build):
    for name in POOLED:
        problem = posed(STREAMS[name][0])
        model, equation = build(problem), problem.constraints[0]
        sample = Sample.inside(points_in(problem, 8))
        ours = Network(model).state(sample, lean_derivative_set(equation))
        nested = Network(nn.Sequential(model)).state(sample, equation.derivative_set)
        assert relative(*(equation.residuals(s)["pde"] for s in (ours, nested))) < 1e-11, name


@pytest.mark.parametrize("model", ["res-tied", "hard", "ode-rk4"])
@pytest.mark.parametrize("name", ["direction", "heat", "spelled out"])
def test_the_jacobian_is_that_of_the_separate_derivatives(model, name):
    problem = posed(STREAMS[name][0])
    objective, batch = objective_and_batch(problem, MODELS[model](problem))
    pooled = objective.linearise(batch)
    objective.network.lean_sets |= {c: c.derivative_set for c in problem.constraints}
    for found, expected in zip(pooled, objective.linearise(batch), strict=True):
        assert relative(found, expected) < 1e-11


def test_patches_are_asked_for_every_part_of_an_operator():
    problem = fp.catalog.heat()
    network, equation = Network(fp.solve(problem).model), problem.constraints[0]
    state = network.state(Sample.inside(points_in(problem, 8)), network.derivatives_for(equation))
    assert all(residual.abs().max() < 1e-6 for residual in equation.residuals(state).values())


@pytest.mark.parametrize("build", FIXED_STEP_MODELS.values(), ids=FIXED_STEP_MODELS)
def test_conditions_that_share_a_pass_have_the_residuals_of_their_own(build):
    problem = mixed_system()
    objective, batch = objective_and_batch(problem, build(problem))
    joint = objective.network.joint_states(batch.samples)
    assert [c.name for c in joint] in (["system", "start", "left"], ["system", "left"])
    together = objective.residuals(batch.samples)
    for constraint, sample in batch.samples.items():
        for term, alone in objective.residuals({constraint: sample}).items():
            assert torch.allclose(together[term], alone, rtol=1e-11, atol=1e-13)


def test_each_term_of_a_loop_of_ones_own_has_its_own_backward_pass():
    problem = fp.catalog.heat()
    model = fp.ResPINN(problem, width=4)
    for term in fp.Loss(problem, model, points=16).terms().values():
        model.zero_grad()
        term.backward()
        assert model.head.weight.grad.any()


def test_a_loop_of_ones_own_may_change_a_coefficient():
    speeds = [1.0]
    problem = posed(lambda u_t, u_x: u_t + speeds[-1] * u_x)
    model = fp.ResPINN(problem, width=4)
    losses = [fp.Loss(problem, each, points=16) for each in (model, nn.Sequential(model))]
    for speed in (1.0, 700.0):
        speeds.append(speed)
        ours, nested = (loss.terms()["pde"].item() for loss in losses)
        assert ours == pytest.approx(nested, rel=1e-9)
