"""Each weighting and resampling rule against its formula, and which of them combine."""

import numpy as np
import pytest
import torch
from support import Formula, objective_and_batch, relative, weights_of

import flowpinn as fp
from flowpinn.geometry import Sampler
from flowpinn.objective import Network, balanced_objective
from flowpinn.training.batch_sampler import BatchSampler


def sampler_for(problem, stage, model=None):
    objective = balanced_objective(problem, Network(model or fp.ResPINN(problem, width=4)))
    return objective, BatchSampler(objective, stage, np.random.default_rng(0), None)


def weighted_residuals(objective, batch):
    return {t: objective.weights[t] * r for t, r in objective.residuals(batch.samples).items()}


def test_row_weights_scale_the_loss_and_the_jacobian_alike():
    problem = fp.catalog.reaction()
    objective, plain = objective_and_batch(problem, fp.ResPINN(problem, width=4))
    factors = torch.arange(1.0, 13, dtype=torch.float64)
    batch = type(plain)(plain.samples, dict(zip(objective.weights, factors.split(4), strict=True)))
    assert relative(objective.vector(batch), factors * objective.vector(plain)) < 1e-15
    assert (
        relative(objective.linearise(batch)[1], factors[:, None] * objective.linearise(plain)[1])
        < 1e-14
    )


def test_self_adaptive_weights_climb_as_under_torchs_adam(heat):
    objective, batch_sampler = sampler_for(
        heat, fp.Adam(points=16, weighting=fp.SelfAdaptive(lr=0.1))
    )
    first = batch_sampler.batch(1)
    assert list(first.row_weights) == ["diffusion", "start"]
    weights = first.row_weights["diffusion"].clone().requires_grad_()
    assert 0 < weights.min() < weights.max() < 1
    ascent = torch.optim.Adam([weights], lr=0.1, eps=1e-15, maximize=True)
    for step in range(2, 6):
        ascent.zero_grad()
        (
            weights * weighted_residuals(objective, first)["diffusion"].detach()
        ).square().mean().backward()
        ascent.step()
        objective.network.assign(1.3 * objective.network.weights())
        assert relative(batch_sampler.batch(step).row_weights["diffusion"], weights) < 1e-12


def test_attention_follows_its_recurrence(heat):
    rule = fp.ResidualAttention(decay=0.9, rate=0.1, first_rate=0.1)
    objective, batch_sampler = sampler_for(heat, fp.Adam(points=16, weighting=rule))
    expected = 0
    for step in range(1, 60):
        batch = batch_sampler.batch(step)
        sizes = objective.residuals(batch.samples)["diffusion"].abs()
        expected = 0.9 * expected + 0.1 * sizes / sizes.max()
        assert list(batch.row_weights) == ["diffusion"]
        assert relative(batch.row_weights["diffusion"], expected) < 1e-14
        objective.network.assign(1.01 * objective.network.weights())
    assert 0.5 < expected.max() <= 1


def gradient_norm(network, residual):
    return network.gradient(residual.square().mean(), retain_graph=True).norm()


def kernel_diagonal(network, residual):
    return torch.stack(
        [network.gradient(r, retain_graph=True).square().sum() for r in residual]
    ).mean()


@pytest.mark.parametrize(
    ("rule", "size"), [(fp.GradientNormBalance, gradient_norm), (fp.NTKBalance, kernel_diagonal)]
)
def test_balancing_follows_its_formula_at_its_interval(rule, size, monkeypatch):
    monkeypatch.setattr("flowpinn.training.weighting.terms.CHUNK_ENTRIES", 300)
    stage = fp.Adam(points=12, boundary_points=7, weighting=rule(every=2))
    objective, batch_sampler = sampler_for(fp.catalog.reaction(), stage)
    expected = torch.ones(3, dtype=torch.float64)
    for step in (1, 2, 3):
        batch = batch_sampler.batch(step)
        if step != 2:
            q = torch.stack(
                [size(objective.network, r) for r in weighted_residuals(objective, batch).values()]
            )
            expected = 0.9 * expected + 0.1 * q.mean() / (q + 1e-5 * q.mean())
        assert relative(torch.stack([*batch.row_weights.values()]) ** 2, expected) < 1e-12


def test_causal_weights_are_the_smallest_of_a_systems():
    stage = fp.Adam(points=64, weighting=fp.Causal(epsilon=5, chunks=8))
    objective, batch_sampler = sampler_for(fp.catalog.schrodinger(), stage)
    batch = batch_sampler.batch(1)
    order = next(iter(batch.samples.values())).points[:, 0].argsort()
    residuals = objective.residuals(batch.samples)
    assert list(batch.row_weights) == ["dispersion.real", "dispersion.imaginary"]
    losses = [residuals[term][order].square().view(8, 8).mean(dim=1) for term in batch.row_weights]
    expected = [min(torch.exp(-5 * loss[:i].sum()) for loss in losses) for i in range(8)]
    for factor in batch.row_weights.values():
        assert relative(factor[order] ** 2, torch.stack(expected).repeat_interleave(8)) < 1e-13
    assert expected[0] == 1 > 0.9 > expected[-1]


def interior(batch):
    return next(iter(batch.samples.values())).points


def test_mini_batches_cover_the_pool_and_move_only_their_own_weights(heat):
    _, batch_sampler = sampler_for(
        heat, fp.Adam(points=22, batches=4, weighting=fp.SelfAdaptive(lr=0.01))
    )
    passes = [[batch_sampler.batch(step) for step in range(first, first + 4)] for first in (1, 5)]
    points = [torch.cat([interior(batch) for batch in each]) for each in passes]
    assert not torch.equal(*points)
    assert torch.equal(points[0].unique(dim=0), points[1].unique(dim=0))
    assert len(points[0].unique(dim=0)) == 22
    weights = [
        torch.cat([batch.row_weights["diffusion"] for batch in each])[at[:, 0].argsort()]
        for each, at in zip(passes, points, strict=True)
    ]
    np.testing.assert_allclose(weights[1] - weights[0], 0.01, rtol=0.01)


@pytest.fixture
def ramp():
    """An objective whose residual is x on [0, 1]."""
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"zero": fp.Equation(lambda u: u)})
    return balanced_objective(problem, Network(Formula(lambda x: x))), problem.constraints[0]


@pytest.mark.parametrize(("k", "c"), [(1, 1), (2, 0), (1, 0.2)])
def test_rad_draws_with_its_density(ramp, k, c):
    sampler = Sampler(np.random.default_rng(0))
    x = fp.RAD(k, c, 200_000).redraw(*ramp, ramp[1].sample(4000, sampler), sampler).points[:, 0]
    assert len(x.unique()) == 4000
    x = x.sort().values
    assert ((x ** (k + 1) + c * x) / (1 + c) - torch.linspace(0, 1, 4000)).abs().max() < 0.03


def test_r3_retains_exactly_the_points_above_the_mean(ramp):
    sampler = Sampler(np.random.default_rng(0), "uniform")
    old = ramp[1].sample(100, sampler)
    new = fp.R3().redraw(*ramp, old, sampler).points
    assert len(new) == 100
    assert torch.equal(torch.isin(old.points, new), old.points > old.points.mean())


def test_lbfgs_freezes_the_points_and_weights_that_it_inherits(heat):
    options = {"points": 16, "weighting": fp.SelfAdaptive(lr=0.01)}
    objective, adam = sampler_for(heat, fp.Adam(**options))
    last = [adam.batch(step) for step in (1, 2)][-1]
    lbfgs = BatchSampler(objective, fp.LBFGS(**options), np.random.default_rng(1), adam)
    frozen = lbfgs.batch(1)
    assert torch.equal(interior(frozen), interior(last))
    np.testing.assert_allclose(
        frozen.row_weights["start"] - last.row_weights["start"], 0.01, rtol=0.01
    )
    assert lbfgs.batch(2) is frozen


CAUSAL = fp.Causal(chunks=8)
OPTIONS = {
    "self-adaptive": {"weighting": [fp.SelfAdaptive(), fp.NTKBalance(50)]},
    "attention": {"weighting": [fp.ResidualAttention(), fp.GradientNormBalance()]},
    "rad": {"resampling": fp.RAD(), "resample_every": 10, "weighting": CAUSAL},
    "r3": {"resampling": fp.R3(), "sampler": "uniform", "weighting": fp.NTKBalance()},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("model", [fp.ResPINN, fp.HCPINN])
def test_options_combine_with_each_other_and_with_every_stage(heat, model, options):
    options = options | {"points": 384}
    stages = [
        fp.Adam(40, 1e-2, batches=3, **options),
        fp.LBFGS(30, **options),
        fp.GaussNewton(20, batches=2, **options),
    ]
    solution = fp.solve(heat, model(heat, width=8), stages)
    assert solution.errors()["u"].l2 < 1e-4
    history = solution.history
    assert all(np.diff([history.loss[history.steps <= end].min() for end in (0, 40, 70, 90)]) < 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: fp.Adam(weighting=[fp.SelfAdaptive(), fp.ResidualAttention()]),
            "both weight points",
        ),
        (
            lambda: fp.Adam(weighting=[fp.NTKBalance(), fp.GradientNormBalance()]),
            "both weight terms",
        ),
        (lambda: fp.Adam(weighting=fp.SelfAdaptive(), resampling=fp.RAD()), "must stay fixed"),
        (lambda: fp.GaussNewton(weighting=fp.ResidualAttention(), resample_every=5), "stay fixed"),
        (lambda: fp.Adam(resampling=fp.R3(), resample_every=None), "no effect"),
        (lambda: fp.LBFGS(batches=5), "mini-batches"),
        (lambda: fp.LBFGS(weighting=CAUSAL), "stay frozen"),
        (lambda: fp.Adam(points=4, batches=5), "batches must be"),
        (lambda: fp.Adam(weighting="ntk"), "weighting must be"),
        (lambda: fp.Adam(resampling=fp.RAD), "resampling must be"),
        (lambda: fp.ResidualAttention(decay=1), "under 1"),
    ],
)
def test_an_unsound_combination_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_stage_that_has_nothing_to_go_on_is_refused_before_training(heat):
    model, rule = fp.ResPINN(heat, width=4), fp.SelfAdaptive()
    before = weights_of(model)
    with pytest.raises(ValueError, match="same `points`"):
        fp.solve(heat, model, [fp.Adam(5, weighting=rule), fp.LBFGS(5, weighting=rule)])
    assert torch.equal(weights_of(model), before)
    steady = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"zero": fp.Equation(lambda u: u)})
    with pytest.raises(ValueError, match="forward in time"):
        fp.solve(steady, stages=fp.Adam(5, weighting=CAUSAL))


def test_adam_takes_the_same_steps_on_the_residuals_that_a_rule_has_read(heat, monkeypatch):
    def trained():
        stage = fp.Adam(5, points=32, batches=2, weighting=fp.SelfAdaptive())
        return weights_of(fp.solve(heat, fp.ResPINN(heat, width=3), stage).model)

    reusing = trained()
    monkeypatch.setattr(fp.Adam, "evaluates_once", False)
    assert relative(reusing, trained()) < 1e-13
