"""The derivative stack and the per-point Jacobian against nested autograd."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FIXED_STEP_MODELS,
    Opaque,
    autograd_derivative,
    mixed_system,
    objective_and_batch,
    points_in,
    relative,
)

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet, Jet, PooledDerivativeSet
from flowpinn.models.ode_flow import ADAPTIVE_METHODS
from flowpinn.objective import Batch, Network

PROBLEM = mixed_system()
FOURTH_ORDER = DerivativeSet(3, [(0, 4, 0), (1, 1, 2)])
ADAPTIVE = partial(fp.OPINN, width=4, method="dopri5", rtol=1e-4)
each_fixed_step_model = pytest.mark.parametrize(
    "build", FIXED_STEP_MODELS.values(), ids=FIXED_STEP_MODELS
)


def test_the_chain_rule_has_a_term_for_each_partition_of_a_set():
    counts = [sum(m.multiplicity for m in terms) for terms in DerivativeSet(1, [(8,)]).chain_rule]
    assert counts == [1, 1, 2, 5, 15, 52, 203, 877, 4140]  # the Bell numbers


@given(
    index=st.lists(st.integers(0, 2), min_size=1, max_size=3).map(tuple),
    outer=st.sampled_from(["sin", "sigmoid", "tanh"]),
    inner=st.sampled_from(["sin", "sigmoid", "tanh"]),
    seed=st.integers(0, 1000),
)
def test_jets_of_drawn_compositions_equal_autograd(index, outer, inner, seed):
    draw = partial(torch.randn, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    points, first, second = draw(5, len(index)), draw(3, len(index)), draw(2, 3)
    derivative_set = DerivativeSet(len(index), [index])
    jet = Jet.of_points(points, derivative_set, torch.ones(len(index))).linear(first)
    jet = getattr(getattr(jet, inner)().linear(second), outer)()

    def function(x):
        return getattr(torch, outer)(getattr(torch, inner)(x @ first.T) @ second.T)

    assert relative(jet.stack[-1], autograd_derivative(function, points, index)) < 1e-10


@pytest.mark.parametrize(
    "derivative_set",
    [
        DerivativeSet(2, [(1, 0), (0, 3)]),
        PooledDerivativeSet(DerivativeSet(2, [(2, 0), (0, 2)]), {(2, 0): 1, (0, 2): -4}, (1, 1)),
        PooledDerivativeSet(DerivativeSet(2, [(1, 0), (0, 3)]), {(1, 0): 1, (0, 3): 0.1}, (1, 1)),
        PooledDerivativeSet(DerivativeSet(2, [(1, 0), (0, 1)]), {(1, 0): 1, (0, 1): 5}, (1, 1)),
    ],
    ids=["third-order", "wave", "dispersion", "direction"],
)
@pytest.mark.parametrize(
    "rule",
    [
        lambda jet, w: jet.tanh(),
        lambda jet, w: jet.sin(),
        lambda jet, w: jet.circle(),
        lambda jet, w: jet.wave(*jet.per_point(w).split(1, dim=1)),
        lambda jet, w: jet.linear(w.diag(), w).tanh(),
    ],
    ids=["tanh", "sin", "circle", "wave", "linear"],
)
def test_fused_rules_have_the_first_and_second_derivatives_of_finite_differences(
    rule, derivative_set
):
    draw = partial(torch.randn, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = draw(len(derivative_set), 2, 2).requires_grad_(), draw(2).requires_grad_()

    def function(stack, weights):
        return rule(Jet(stack, derivative_set), weights).stack

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@each_fixed_step_model
def test_the_stack_and_its_weight_gradients_equal_nested_autograd(build):
    model, points = build(PROBLEM), points_in(PROBLEM, 6)
    stack, network = model.derivatives(points, FOURTH_ORDER), Network(model)
    for carried, index in zip(stack, FOURTH_ORDER.indices, strict=True):
        nested = autograd_derivative(model, points, index)
        assert relative(carried, nested) < 1e-12
        gradients = [network.gradient(v.square().sum(), True) for v in (carried, nested)]
        assert relative(*gradients) < 1e-12


@pytest.mark.parametrize("method", ADAPTIVE_METHODS)
def test_adaptive_solvers_carry_the_derivatives_of_the_true_flow(method):
    points, derivative_set = points_in(PROBLEM, 4), DerivativeSet(3, [(1, 2, 0)])
    stack = fp.OPINN(PROBLEM, width=4, method=method, rtol=1e-6).derivatives(points, derivative_set)
    fine = fp.OPINN(PROBLEM, width=4, method="rk4", steps=32)
    for carried, index in zip(stack, derivative_set.indices, strict=True):
        assert relative(carried, autograd_derivative(fine, points, index)) < 3e-4


@pytest.mark.parametrize(
    "build", [*FIXED_STEP_MODELS.values(), ADAPTIVE], ids=[*FIXED_STEP_MODELS, "dopri5"]
)
def test_jacobian_rows_equal_one_backward_pass_for_each_residual(build):
    model = build(PROBLEM)
    objective, batch = objective_and_batch(PROBLEM, model)
    residuals, jacobian = objective.linearise(batch)
    # An adaptive solver picks other steps without the stack, so it is its own oracle.
    oracle = model if build is ADAPTIVE else Opaque(model)
    slow = type(objective)(PROBLEM, Network(oracle), objective.terms, objective.weights)
    vector = slow.vector(batch)
    rows = torch.stack([slow.network.gradient(entry, retain_graph=True) for entry in vector])
    assert relative(residuals, vector) < 1e-12
    assert relative(jacobian, rows) < 1e-12


def test_a_module_of_ones_own_has_the_same_jacobian():
    model = FIXED_STEP_MODELS["mlp-tanh"](PROBLEM)
    model.encoder.layers[0].weight.requires_grad_(False)
    fast, batch = objective_and_batch(PROBLEM, model)
    slow = type(fast)(PROBLEM, Network(Opaque(model)), fast.terms, fast.weights)
    assert relative(slow.linearise(batch)[1], fast.linearise(batch)[1]) < 1e-12


def test_the_adjoint_does_not_change_the_jacobian():
    plain, adjoint = (
        objective_and_batch(PROBLEM, fp.OPINN(PROBLEM, width=4, adjoint=flag))
        for flag in (False, True)
    )
    same_weights = type(plain[0])(PROBLEM, adjoint[0].network, plain[0].terms, plain[0].weights)
    assert torch.equal(same_weights.linearise(plain[1])[1], plain[0].linearise(plain[1])[1])


@pytest.mark.parametrize(
    ("build", "tolerance"),
    [
        *((build, 1e-7) for build in FIXED_STEP_MODELS.values()),
        (partial(fp.OPINN, width=3, method="dopri5", rtol=1e-9), 1e-6),
        (partial(fp.OPINN, width=3, method="dopri5", rtol=1e-9, adjoint=True), 1e-6),
        (partial(fp.OPINN, width=3, method="rk4", steps=16, adjoint=True), 1e-5),
    ],
    ids=[*FIXED_STEP_MODELS, "dopri5", "dopri5-adjoint", "rk4-adjoint"],
)
def test_the_gradient_of_the_whole_loss_equals_finite_differences(heat, build, tolerance):
    objective, batch = objective_and_batch(heat, build(heat), count=8)
    network, step = objective.network, 1e-5
    start = network.weights()
    gradient = network.gradient(objective.loss(batch))

    def loss_at(weights):
        network.assign(weights)
        return objective.loss(batch).item()

    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(4, network.size, dtype=torch.float64, generator=generator)
    slopes = [
        (loss_at(start + step * d) - loss_at(start - step * d)) / (2 * step) for d in directions
    ]
    assert relative(directions @ gradient, start.new_tensor(slopes)) < tolerance


@pytest.mark.parametrize(
    ("build", "tolerance"),
    [*((b, 1e-13) for b in FIXED_STEP_MODELS.values()), (partial(ADAPTIVE, rtol=1e-8), 1e-6)],
    ids=[*FIXED_STEP_MODELS, "dopri5"],
)
def test_a_point_is_independent_of_its_batch(build, tolerance):
    model, points = build(PROBLEM), points_in(PROBLEM, 32)
    together = model.derivatives(points, FOURTH_ORDER)[:, 5:6]
    assert relative(model.derivatives(points[5:6], FOURTH_ORDER), together) < tolerance


def test_no_gradient_leaks_between_points_through_an_adaptive_step_size():
    points = points_in(PROBLEM, 4).requires_grad_()
    (gradient,) = torch.autograd.grad(ADAPTIVE(PROBLEM)(points)[0].sum(), points)
    assert gradient[0].all()
    assert not gradient[1:].any()


def test_nested_autograd_through_the_adjoint_is_refused():
    model = fp.OPINN(PROBLEM, width=4, adjoint=True)
    with pytest.raises(ValueError, match="adjoint"):
        model(points_in(PROBLEM, 4).requires_grad_())
    with pytest.raises(ValueError, match="adjoint"):
        fp.solve(PROBLEM, Opaque(model), fp.Adam(1))


@pytest.mark.parametrize("name", ["mlp-wavelet", "res-sine"])
def test_no_tensor_of_a_step_stays_behind_on_the_cpu(name):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    objective, batch = objective_and_batch(PROBLEM, FIXED_STEP_MODELS[name](PROBLEM))
    objective.network.module.to("meta")
    moved = type(objective)(
        PROBLEM, Network(objective.network.module), objective.terms, objective.weights
    )
    batch = Batch({c: sample.to(moved.network.like) for c, sample in batch.samples.items()})
    assert moved.linearise(batch)[1].device.type == "meta"
