"""The theory of flows, on drawn vector fields and through the library's own classes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import func

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet, Jet

WIDTH = 4
ORDERS = {"euler": 1, "midpoint": 2, "rk4": 4}
STEPS = np.array([16, 32, 64])
BASIS = DerivativeSet(2, [(1, 0), (0, 2)])

fields = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10**6),
        "layers": st.integers(1, 2),
        "activation": st.sampled_from(["tanh", "sine"]),
        "sees_depth": st.booleans(),
    }
)
several_fields = st.lists(fields, min_size=5, max_size=5, unique_by=lambda field: field["seed"])


def start(seed):
    """Some states, with derivatives by two inputs."""
    stack = np.random.default_rng(seed).normal(size=(len(BASIS), 3, WIDTH))
    return Jet(torch.from_numpy(stack), BASIS)


@torch.no_grad()
def end(field, **solver):
    return fp.ODEFlow(WIDTH, **field, **solver).carry(start(field["seed"])).stack


def fitted_orders(field, method):
    """One for the values and one for each carried derivative."""
    exact = end(field, method="dopri8", rtol=1e-14)
    errors = [
        (end(field, method=method, steps=int(n)) - exact).flatten(1).norm(dim=1) for n in STEPS
    ]
    return -np.polyfit(np.log(STEPS), np.log(torch.stack(errors).numpy()), 1)[0]


def has_order(fitted, order):
    """A draw may cancel its leading error, so only the median is bounded from above."""
    return fitted.min() > order - 0.2 and abs(np.median(fitted, axis=0) - order).max() < 0.2


@pytest.mark.parametrize("method", ORDERS)
@settings(max_examples=4)
@given(drawn=several_fields)
def test_values_and_carried_derivatives_converge_at_the_order_of_the_method_and_no_other(
    method, drawn
):
    fitted = np.array([fitted_orders(field, method) for field in drawn])
    assert [order for order in range(1, 6) if has_order(fitted, order)] == [ORDERS[method]]


@pytest.mark.parametrize("method", ["dopri5", "bosh3"])
@settings(max_examples=8)
@given(field=fields)
def test_the_error_of_an_adaptive_solver_follows_its_tolerance(method, field):
    exact = end(field, method="dopri8", rtol=1e-14)
    tolerances = np.array([1e-4, 1e-6, 1e-8])
    errors = np.array([(end(field, method=method, rtol=t) - exact).abs().max() for t in tolerances])
    assert (errors < 30 * tolerances * (1 + exact.abs().max().item())).all()
    assert errors[-1] < errors[0] / 10


@given(
    seed=st.integers(0, 10**6),
    layers=st.integers(1, 3),
    activation=st.sampled_from(["tanh", "sine", "wavelet"]),
    a=st.floats(0.01, 0.99),
)
def test_a_blocks_singular_values_are_within_its_deviation_from_one(seed, layers, activation, a):
    options = {"layers": layers, "activation": activation, "seed": seed, "blocks": 1}
    z = start(seed).value[:1]
    slope = func.jacrev(fp.EulerFlow(WIDTH, **options).fields[0])(z).squeeze()
    block = fp.EulerFlow(WIDTH, alpha=a / torch.linalg.matrix_norm(slope, 2).item(), **options)
    largest, *_, smallest = torch.linalg.svdvals(func.jacrev(block)(z).squeeze())
    assert 1 - a - 1e-12 <= smallest <= largest <= 1 + a + 1e-12
    assert largest / smallest <= (1 + a) / (1 - a) + 1e-9


@settings(max_examples=10)
@given(field=fields, blocks=st.sampled_from([2, 8, 32]), horizon=st.floats(0.1, 2))
def test_tied_blocks_stay_within_eulers_bound_of_their_flow(field, blocks, horizon):
    del field["sees_depth"]
    flow = fp.ODEFlow(WIDTH, steps=64, horizon=horizon, sees_depth=False, **field)
    tied = fp.EulerFlow(WIDTH, blocks, alpha=horizon / blocks, tied=True, **field)
    exact = flow.requires_grad_(False).path(start(field["seed"]).value)
    error = (tied.path(exact[0]) - exact[:: 64 // blocks]).norm(dim=-1).max()
    states = exact.flatten(0, 1)
    curvature = func.jvp(flow.field, (states,), (flow.field(states),))[1].norm(dim=1).max()
    lipschitz = np.prod([torch.linalg.matrix_norm(m.weight, 2) for m in flow.field.layers[::2]])
    assert 0 < error <= curvature / 2 * np.expm1(lipschitz * horizon) / lipschitz * horizon / blocks
