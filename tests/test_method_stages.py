"""SOAP, RoPINN and the self-scaled methods."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import objective_and_batch, relative, weights_of

import flowpinn as fp
from flowpinn import methods
from flowpinn.methods.ropinn import spread
from flowpinn.objective import Objective
from flowpinn.optim.broyden import SelfScaledQuasiNewton, self_scaled_update


def positive_definite(rng, size):
    root = torch.from_numpy(rng.normal(size=(size, size)))
    return root @ root.T + 0.1 * torch.eye(size)


def published_update(h_matrix, s, y, kind):
    """The formulas as printed, with B = H⁻¹ formed outright."""
    hy = h_matrix @ y
    b, h = s @ h_matrix.inverse() @ s / (y @ s), y @ hy / (y @ s)
    a = b * h - 1
    rho = min(1, h * (1 - math.sqrt(abs(a) / (1 + a))))
    theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b)) if kind == "broyden" else 0
    sigma = 1 + a * theta
    kappa, nu = min(1, 1 / b), abs(sigma) ** (1 / (1 - len(s)))
    tau = min(kappa * nu, sigma) if theta <= 0 else kappa * min(nu, 1 / theta)
    v = s / (y @ s) - hy / (y @ hy)
    inner = h_matrix - hy.outer(hy) / (y @ hy) + (1 - theta) / sigma * (y @ hy) * v.outer(v)
    return inner / tau + s.outer(s) / (y @ s)


@pytest.mark.parametrize("kind", ["broyden", "bfgs"])
def test_an_update_is_the_published_one_and_keeps_the_secant_equation(kind):
    rng = np.random.default_rng(0)
    for scale in np.logspace(-3, 2, 20):  # both signs of θ, and both sides of b = 1
        inverse, s = scale * positive_definite(rng, 5), torch.from_numpy(rng.normal(size=5))
        y = positive_definite(rng, 5) @ s
        expected = published_update(inverse, s, y, kind)
        self_scaled_update(inverse, s, y, (s @ inverse.inverse() @ s).item(), kind)
        assert relative(inverse, expected) < 1e-8
        assert relative(inverse @ y, s) < 1e-8
        assert torch.linalg.eigvalsh(inverse).min() > 0


def test_negative_curvature_leaves_the_matrix_alone():
    inverse, s = torch.eye(3).double(), torch.ones(3).double()
    self_scaled_update(inverse, s, -s, 3.0, "broyden")
    assert torch.equal(inverse, torch.eye(3).double())


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
@pytest.mark.parametrize("kind", ["broyden", "bfgs"])
def test_rosenbrock_is_solved_in_any_unit_and_beside_a_region_of_nan(kind, unit):
    def evaluate(weights):
        x, y = (weights := weights.clone().requires_grad_())
        loss = unit * ((1 - x) ** 2 + 100 * (y - x**2) ** 2 + 0 * (1.5 - y).sqrt())
        return loss.item(), torch.autograd.grad(loss, weights)[0]

    optimiser = SelfScaledQuasiNewton(kind)
    optimiser.begin(torch.tensor([-1.2, 1.0], dtype=torch.float64), evaluate)
    assert not all(optimiser.step() for _ in range(150))
    assert optimiser.weights.tolist() == pytest.approx([1, 1], abs=1e-8)


def test_the_self_scaled_stage_beats_lbfgs_and_keeps_its_matrix_across_draws(heat):
    def error(stage):
        return fp.solve(heat, fp.MLP(heat, width=6), stage).errors()["u"].l2

    redrawn = methods.SelfScaled(500, points=128, resample_every=100)
    assert error(redrawn) < error(fp.LBFGS(500, points=128)) / 5


def test_a_matrix_that_would_not_fit_is_refused(heat):
    with pytest.raises(ValueError, match=r"SelfScaled cannot run: .* GB, over max_gigabytes=4"):
        fp.solve(heat, fp.MLP(heat, width=100), methods.SelfScaled(1))


def test_soap_follows_its_formulas_with_no_weight_decay(heat):
    model = fp.MLP(heat, width=3, depth=2)
    objective, batch = objective_and_batch(heat, model, 16)
    objective = replace(objective, weights=dict.fromkeys(objective.weights, 100.0))
    stepper = methods.SOAP(lr=0.01, warmup=0, every=50).start(objective)
    weight = model.flow.fields[0].layers[0].weight
    stepper.step(batch)  # the first gradient only sets the bases
    left, _, right = torch.linalg.svd(weight.grad)
    mean = square = 0
    for n in (1, 2, 3):
        before = weight.detach().clone()
        stepper.step(batch)
        mean = 0.9 * mean + 0.1 * weight.grad
        square = 0.999 * square + 0.001 * (left.T @ weight.grad @ right.T) ** 2
        rate = 0.01 * math.sqrt(1 - 0.999**n) / (1 - 0.9**n)
        change = -rate * left @ ((left.T @ mean @ right.T) / (square.sqrt() + 1e-8)) @ right
        # Off the diagonal, the first update is rounding error over 1e-8.
        assert relative(weight.detach() - before, change) < 1e-3


def test_soaps_rate_rises_and_then_decays():
    stage = methods.SOAP(30, 1e-2, warmup=10, final_lr=1e-4)
    assert [stage._share(n) for n in (0, 5, 10, 20, 30)] == pytest.approx([0, 0.5, 1, 0.1, 0.01])


def test_soap_renews_its_bases_as_often_as_asked(heat):
    def weights(steps, every):
        model = fp.MLP(heat, width=3)
        fp.solve(heat, model, methods.SOAP(steps, warmup=0, every=every, points=16))
        return weights_of(model)

    assert torch.equal(weights(4, every=4), weights(4, every=50))
    assert not torch.equal(weights(4, every=2), weights(4, every=50))


def test_the_region_shrinks_as_gradients_disagree():
    gradients = [torch.tensor([1.0, 2.0]), torch.tensor([3.0, 2.0])]
    assert spread(gradients) == pytest.approx((1 / 2 + 0) / 2)
    stage = methods.RoPINN()
    assert stage.region([]) == stage.region(gradients[:1]) == 1e-4
    assert stage.region(gradients) == pytest.approx(4e-4)
    assert stage.region([gradients[0], 1.0001 * gradients[0]]) == 1e-2


def test_ropinn_shifts_the_equations_points_anew_at_every_evaluation(heat, monkeypatch):
    seen, loss = [], Objective.loss
    monkeypatch.setattr(Objective, "loss", lambda self, b: seen.append(b) or loss(self, b))
    stage = methods.RoPINN(2, points=64, sampler="grid", radius=0.005)
    history = fp.solve(heat, fp.MLP(heat, width=6), stage).history
    assert history.loss[-1] < history.loss[0] / 10
    fixed, *shifted = ([sample.points for sample in batch.samples.values()] for batch in seen)
    shifts = torch.stack([points[0] - fixed[0] for points in shifted[:20]])
    assert shifts.min() == 0
    assert 0.0049 < shifts.max() <= 0.005
    assert len(shifts.unique(dim=0)) == 20
    assert all(heat.domain.contains(points[0]).all() for points in shifted)
    assert all(all(map(torch.equal, points[1:], fixed[1:])) for points in shifted)


def test_soap_without_its_extra_says_what_to_install_before_any_stage(heat, monkeypatch):
    monkeypatch.setattr("flowpinn.methods.soap.find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pytorch-optimizer"):
        fp.solve(heat, stages=[fp.Adam(10**9), fp.methods.SOAP(1)])
