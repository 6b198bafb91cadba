"""Term weights that a user states, as numbers and as functions of the coordinates."""

from dataclasses import replace

import pytest
import torch
from support import mixed_system, objective_and_batch, relative, weights_of
from torch import nn

import flowpinn as fp
from flowpinn.problem.windows import window_problem
from flowpinn.training.given_weights import GivenWeights


def test_stated_weights_go_by_term_then_by_condition_and_are_otherwise_one():
    wave = fp.catalog.wave()
    weights = {"start": 100, "start.u_t": 4}
    history = fp.solve(wave, fp.MLP(wave, width=4), fp.Adam(1), weights=weights).history
    assert history.weights == {"wave": 1, "start.u": 10, "start.u_t": 2, "ends": 1}
    terms = history.records[0].terms
    textbook = terms["wave"] + 100 * terms["start.u"] + 4 * terms["start.u_t"] + terms["ends"]
    assert history.loss[0] == pytest.approx(textbook)


def test_stated_weights_reach_every_window_and_problems_with_data(heat):
    solution = fp.solve(heat, stages=fp.Adam(1), windows=2, weights={"ends": 9})
    assert solution.history.weights == {"diffusion": 1, "start": 1, "ends": 3}
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "seen": fp.Data({"t": [0, 0.5, 1], "u": [1, 0.6, 0.4]}),
    }
    inverse = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})
    solution = fp.solve(inverse, stages=fp.GaussNewton(1, points=16), weights={"seen": 4})
    assert solution.history.weights == {"decay": 1, "seen": 2}


def test_under_stated_weights_a_noisy_table_still_counts_for_less():
    table = {"t": [0, 0.5, 1], "u": [1, 0.6, 0.4]}
    conditions = {
        "decay": fp.Equation(lambda u, u_t: u_t + u),
        "fine": fp.Data(table, noise=0.01),
        "rough": fp.Data(table, noise=1),
    }
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)
    history = fp.solve(problem, stages=fp.Adam(1), weights={"decay": 4}).history
    assert history.weights == pytest.approx({"decay": 2, "fine": 1, "rough": 0.01})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"end": 1}, "Did you mean 'ends'"),
        ({"ends": 0}, "positive"),
        ([1, 2], "must be a dict"),
        ({"diffusion": lambda x: x - 0.5}, "weights.'diffusion'.: .* not be negative"),
        ({"ends": lambda x: 1 / x}, "must be finite"),
        ({"start": lambda t: t}, "zero everywhere"),
        ({"diffusion": lambda u: u**2}, "only on t, x"),
        ({"diffusion": lambda y: y}, "weights.'diffusion'.: .*'y'"),
    ],
)
def test_bad_weights_are_refused_before_training(heat, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fp.solve(heat, weights=weights)


def test_a_checkpoint_resumes_only_under_its_own_weights(heat, tmp_path):
    def solve(steps, **options):
        return fp.solve(heat, fp.MLP(heat, width=4), fp.Adam(steps, points=16), **options)

    solve(2, weights={}, checkpoint=tmp_path)
    with pytest.raises(fp.SolutionFileError, match=r"it had weights=\{\}, not None"):
        solve(4, checkpoint=tmp_path)
    resumed, unbroken = solve(4, weights={}, checkpoint=tmp_path), solve(4, weights={})
    assert torch.equal(weights_of(resumed.model), weights_of(unbroken.model))


def test_a_checkpoint_knows_a_function_by_its_values(heat, tmp_path):
    def solve(steps, weight):
        stage = fp.Adam(steps, points=16)
        fp.solve(heat, fp.MLP(heat, width=4), stage, weights={"ends": weight}, checkpoint=tmp_path)

    solve(2, lambda t: 1 + t)
    solve(3, lambda t: t + 1)
    with pytest.raises(fp.SolutionFileError, match="it had weights="):
        solve(4, lambda t: 2 - t)


@pytest.mark.parametrize("stage", [fp.GaussNewton(3, points=2048), fp.LBFGS(10, points=2048)])
def test_a_function_weighs_each_point(stage):
    """The constant that is nearest to x under the weight x² is ∫x³ / ∫x² = 3/4."""
    problem = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"fit": fp.Equation(lambda x, u: u - x)})
    constant = nn.Linear(1, 1).double()
    constant.weight.requires_grad_(False).zero_()
    fp.solve(problem, constant, stage, weights={"fit": lambda x: x**2})
    assert constant.bias.item() == pytest.approx(0.75, abs=5e-3)


def test_the_jacobian_and_the_pieces_of_a_batch_follow_functions():
    problem = mixed_system()
    plain, batch = objective_and_batch(problem, fp.ResPINN(problem, width=3, blocks=1), 6)
    weights = {"system": lambda x: x**2, "start.v": lambda y: 1 + y, "wrap": lambda t: t}
    objective = GivenWeights(problem, weights).applied(plain)
    vector, jacobian = objective.linearise(batch)
    assert relative(vector, objective.vector(batch)) < 1e-12
    assert relative(vector, replace(objective, profiles={}).vector(batch)) > 0.01
    assert (
        relative(2 * vector @ jacobian, objective.network.gradient(objective.loss(batch))) < 1e-10
    )
    pieces = [objective.loss(piece).item() for *_, piece in objective.chunks(batch, 1)]
    assert sum(pieces) == pytest.approx(vector.square().sum().item())


def test_initial_values_keep_their_weights_in_a_later_window():
    conditions = {
        "swing": fp.Equation(lambda u, u_tt: u_tt + u),
        "place": fp.Initial(u=1),
        "kick": fp.Initial(u_t=2),
    }
    whole = fp.Problem(fp.Box(t=(0, 2)), ["u"], conditions)
    later = window_problem(whole, 1, 2, lambda points, index: points)
    given = GivenWeights(whole, {"place": 9, "kick": 25})
    objective = given.applied(objective_and_batch(later, fp.MLP(later, width=3))[0])
    assert objective.weights == {"swing": 1, "place.u": 3, "place.u_t": 5}


def test_a_weight_that_rounds_below_zero_is_zero(heat):
    weights = {"diffusion": lambda x: torch.sin(torch.pi * x)}
    stage = fp.Adam(2, points=16, sampler="grid")
    solution = fp.solve(heat, stages=stage, weights=weights, dtype=torch.float32)
    assert solution.history.stop_reason is fp.StopReason.STEPS


def test_a_seam_is_weighed_at_its_low_end():
    with pytest.raises(fp.ProblemError, match="zero everywhere"):
        fp.solve(fp.catalog.convection(), weights={"wrap": lambda x: x})


def test_a_constant_function_is_that_number_for_a_sequence_network(heat):
    def trained(weight):
        model = fp.methods.PINNMamba(heat, width=4, head=4)
        fp.solve(heat, model, fp.LBFGS(2, points=8), weights={"diffusion": weight})
        return weights_of(model)

    assert relative(trained(lambda t: 9 + 0 * t), trained(9)) < 1e-6
