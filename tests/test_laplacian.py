"""A Laplacian takes one stream, and gives what its separate second derivatives do."""

from functools import partial

import pytest
import torch
from support import FIXED_STEP_MODELS, autograd_derivative, objective_and_batch, points_in, relative

import flowpinn as fp
from flowpinn.derivatives import unit_index
from flowpinn.geometry import Sample
from flowpinn.objective import Network

BOX = fp.Box(t=(0, 1), x=(0, 30), y=(-1, 0), z=(1, 1.01))
MODELS = FIXED_STEP_MODELS | {
    "gated": partial(fp.methods.ModifiedMLP, width=4, depth=2),
    "sharp": partial(fp.ResPINN, width=4, boundary_layers=[("y", 0, 0.1)]),
}


def posed(residual):
    start = fp.Initial(u=lambda x, y, z: torch.sin(x * y) * z**2)
    return fp.Problem(BOX, ["u"], {"pde": fp.Equation(residual), "start": start})


@pytest.mark.parametrize(
    ("residual", "streams"),
    [
        (lambda lap_u: lap_u, 1 + 3 + 1),
        (lambda u_t, u_xy, lap_u: u_t + u_xy + lap_u, 1 + 4 + 2),
        (lambda lap_u, u_yy: lap_u + u_yy, 1 + 3 + 3),
        (lambda lap_u, u_zzz: lap_u + u_zzz, 1 + 3 + 3 + 1),
    ],
)
def test_it_takes_one_stream_unless_a_part_is_needed(residual, streams):
    assert len(posed(residual).constraints[0].lean_derivative_set) == streams


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_the_pooled_stream_is_the_sum_by_nested_autograd(build):
    problem = posed(lambda u_t, lap_u: u_t * lap_u)
    model, points, equation = build(problem), points_in(problem, 8), problem.constraints[0]
    state = Network(model).state(Sample.inside(points), equation.lean_derivative_set)
    u_t = autograd_derivative(model, points, unit_index(4, 0))
    seconds = [autograd_derivative(model, points, unit_index(4, axis, 2)) for axis in (1, 2, 3)]
    assert relative(equation.residuals(state)["pde"], (u_t * sum(seconds))[:, 0]) < 1e-12


@pytest.mark.parametrize("name", ["res-tied", "hard", "ode-rk4"])
def test_the_jacobian_is_that_of_the_spelled_out_sum(name):
    pooled = posed(lambda u, u_t, lap_u: u_t + u * lap_u)
    spelled = posed(lambda u, u_t, u_xx, u_yy, u_zz: u_t + u * (u_xx + u_yy + u_zz))
    model = MODELS[name](pooled)
    (ours, batch), (theirs, same) = (objective_and_batch(p, model) for p in (pooled, spelled))
    for found, expected in zip(ours.linearise(batch), theirs.linearise(same), strict=True):
        assert relative(found, expected) < 1e-11
