import math

import pytest
import torch
from support import relative

from flowpinn.optim import GuardedLBFGS, LevenbergMarquardt
from flowpinn.optim.gram import gram
from flowpinn.optim.lbfgs import Curvature


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def vector(*entries):
    return torch.tensor(entries, dtype=torch.float64)


def valley(x):
    return torch.stack([100 * (x[1] - x[0] ** 2), 1 - x[0]])


@pytest.mark.parametrize("size", [1, 128, 300])
def test_the_gram_matrix_in_strips_is_the_plain_product(size):
    matrix = random(17, size).T
    assert relative(gram(matrix), matrix @ matrix.T) < 1e-15


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_a_step_on_a_linear_residual_is_ridge_regression(shape):
    matrix, residual = random(*shape), random(shape[0])
    step, loss = LevenbergMarquardt(0.01).step(residual, matrix, lambda d: residual + matrix @ d)
    ridge = math.sqrt(0.01) * matrix.norm() * torch.eye(shape[1], dtype=torch.float64)
    target = torch.cat([-residual, residual.new_zeros(shape[1])])
    assert relative(step, torch.linalg.lstsq(torch.cat([matrix, ridge]), target).solution) < 1e-12
    assert loss == pytest.approx((residual + matrix @ step).square().sum().item())


def steps_down_the_valley(corrections):
    x, optimiser = vector(-1.2, 1), LevenbergMarquardt(corrections=corrections)
    for steps in range(1, 200):
        jacobian = torch.autograd.functional.jacobian(valley, x)
        x = x + optimiser.step(valley(x), jacobian, lambda d, x=x: valley(x + d))[0]
        if (x - 1).norm() < 1e-10:
            return steps
    return math.inf


def test_corrections_shorten_the_way_down_a_curved_valley():
    assert 2 * steps_down_the_valley(8) < steps_down_the_valley(0) < math.inf


def test_levenberg_marquardt_backs_off_from_nan_and_admits_a_minimum():
    one = vector(1)
    step, _ = LevenbergMarquardt().step(3 * one, one[None], lambda d: 3 + (1 + d).log())
    assert -1 < step < 0
    assert LevenbergMarquardt().step(one, one[None], lambda d: 1 + d.abs()) is None


def minimise(function, start, steps):
    calls = []

    def evaluate(x):
        calls.append(x)
        gradient, loss = torch.func.grad_and_value(function)(x)
        return loss.item(), gradient

    optimiser = GuardedLBFGS(start, evaluate)
    taken = next((step for step in range(steps) if not optimiser.step()), steps)
    assert optimiser.loss == function(optimiser.weights).item()
    return optimiser.weights, taken, len(calls)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_lbfgs_does_not_depend_on_the_size_of_the_loss(scale):
    curvatures = torch.logspace(0, 3, 20, dtype=torch.float64)
    found, taken, calls = minimise(lambda x: scale * (curvatures * x**2).sum(), random(20), 200)
    assert found.norm() < 1e-12
    assert calls < 1.3 * taken


@pytest.mark.parametrize("memory", [1, 3, 50])
def test_the_triangular_solves_give_the_inverse_of_the_bfgs_updates(memory):
    steps, eye = random(8, 6), torch.eye(6, dtype=torch.float64)
    changes = steps * torch.arange(1, 7) + steps.flip(1).sin() / 5  # no quadratic has these
    curvature = Curvature(steps[:0], changes[:0], steps.new_empty(0, 0))
    for step, change in zip(steps, changes, strict=True):
        curvature.add(step, change, memory)
    inverse = (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1]) * eye
    for s, y in zip(steps[-memory:], changes[-memory:], strict=True):
        projection = eye - s.outer(y) / (s @ y)
        inverse = projection @ inverse @ projection.T + s.outer(s) / (s @ y)
    assert relative(curvature.inverse_times(eye.sum(0)), inverse.sum(1)) < 1e-12


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_lbfgs_neither_underflows_nor_overflows_in_float32(scale):
    curvatures = torch.logspace(0, 2, 10)
    found, _, _ = minimise(lambda x: scale * (curvatures * x**2).sum(), random(10).float(), 40)
    assert found.norm() < 1e-3


def test_lbfgs_searches_along_its_direction():
    assert minimise(lambda x: (1 + x @ x).sqrt(), vector(5), 50)[0].abs() < 1e-6


def test_lbfgs_keeps_moving_one_iteration_at_a_time():
    assert (minimise(lambda x: valley(x).square().sum(), vector(-1.2, 1), 200)[0] - 1).norm() < 1e-9


def test_lbfgs_backs_off_from_nan_and_stops_at_the_minimum():
    found, taken, _ = minimise(lambda x: (x - x.log()).sum(), vector(5), 50)
    assert found.item() == pytest.approx(1, abs=1e-6)
    assert taken < 50


def test_lbfgs_crosses_a_plateau_on_which_float32_shows_no_gain():
    curvatures = torch.logspace(0, 2, 10)
    found, _, _ = minimise(lambda x: 1 + 1e-9 * (curvatures * x**2).sum(), random(10).float(), 100)
    assert found.norm() < 1e-3


def test_lbfgs_stops_where_its_slopes_are_noise_too():
    rng = torch.Generator().manual_seed(0)
    optimiser = GuardedLBFGS(
        torch.ones(10),
        lambda x: (1 + (x @ x).item(), 2 * x + 1e-4 * torch.randn(10, generator=rng)),
    )
    assert not all(optimiser.step() for _ in range(300))
    assert optimiser.weights.norm() < 1e-3
