import math

import pytest
import torch
import torchdiffeq
from support import (
    FIXED_STEP_MODELS,
    mixed_system,
    objective_and_batch,
    points_in,
    relative,
    weights_of,
)

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet, Jet
from flowpinn.objective import Network, balanced_objective

STATE = torch.linspace(-1, 1, 20, dtype=torch.float64).reshape(5, 4)


def test_a_tied_residual_network_is_eulers_method(heat):
    residual = fp.ResPINN(heat, width=4, blocks=5, layers=2, alpha=0.3, tied=True)
    field, grid = residual.flow.fields[0], torch.linspace(0, 1.5, 6, dtype=torch.float64)
    path = torchdiffeq.odeint(lambda _, z: field(z), STATE, grid, method="euler")
    assert relative(residual.flow.path(STATE), path) < 1e-15
    continuous = fp.OPINN(heat, width=4, method="euler", steps=5, horizon=1.5, sees_depth=False)
    points = points_in(heat, 8)
    assert relative(continuous(points), residual(points)) < 1e-15


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_fixed_step_methods_converge_at_their_order(method, order):
    exact = fp.ODEFlow(4, method="dopri8", rtol=1e-13)(STATE)
    coarse, fine = (relative(fp.ODEFlow(4, method=method, steps=n)(STATE), exact) for n in (16, 32))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("sees_depth", [True, False])
def test_the_field_sees_depth_unless_told_not_to(sees_depth):
    flow, jet = fp.ODEFlow(4, sees_depth=sees_depth), Jet.of_values(STATE)
    early, late = (flow.velocity(jet, STATE.new_tensor(depth)).value for depth in (0, 1))
    assert torch.equal(early, late) != sees_depth


def test_the_plain_flow_is_an_ordinary_network(heat):
    model, points = fp.MLP(heat, width=4, activation="tanh"), points_in(heat, 8)
    *hidden, head = [m for m in model.modules() if hasattr(m, "weight")]
    state = 2 * points - 1
    for layer in hidden:
        state = torch.tanh(state @ layer.weight.T + layer.bias)
    expected = model.output.offsets + model.output.sizes * (state @ head.weight.T + head.bias)
    assert relative(model(points), expected) < 1e-15


def test_the_wavelet_starts_as_sine_plus_cosine():
    flow = fp.PlainFlow(4, layers=1, activation="wavelet")
    linear = flow.fields[0].layers[0](STATE)
    assert relative(flow(STATE), linear.sin() + linear.cos()) < 1e-15


@pytest.mark.parametrize("build", FIXED_STEP_MODELS.values(), ids=FIXED_STEP_MODELS)
def test_a_flows_path_joins_its_steps(heat, build):
    model = build(heat)
    start = model.encode(points_in(heat, 3))
    path, maps = model.flow.path(start), model.flow.step_maps()
    assert relative(path[-1], model.flow(start)) < 1e-15
    for step, before, after in zip(maps, path[:-1], path[1:], strict=True):
        assert relative(step(before), after) < 1e-15


def test_the_papers_sizes_are_arguments(heat):
    resnet = fp.ResPINN(heat, width=64, blocks=10, layers=3, activation="tanh")
    assert Network(resnet).size == 125_057
    assert Network(fp.MLP(heat, width=512, depth=3, activation="tanh")).size == 527_361


@pytest.mark.parametrize("preset", [fp.MLP, fp.ResPINN, fp.OPINN])
def test_a_presets_weights_depend_on_its_seed_alone(heat, preset):
    first, again, other = (weights_of(preset(heat, seed=seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    "embed", [lambda p: fp.PeriodicEmbedding(p, modes=3), fp.FourierEmbedding], ids=["3", "fourier"]
)
def test_periodic_embeddings_match_every_derivative_at_the_seam(embed):
    problem = mixed_system()
    model, derivative_set = (
        fp.Model(problem, embedding=embed(problem)),
        DerivativeSet(3, [(0, 0, 4)]),
    )
    low, high = points_in(problem, 8), points_in(problem, 8)
    low[:, 2], high[:, 2] = 0, 1
    assert (
        relative(model.derivatives(low, derivative_set), model.derivatives(high, derivative_set))
        < 1e-13
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_term_is_dropped_only_if_the_model_has_it_built_in(dtype):
    problem = mixed_system()

    def seam_terms(**parts):
        objective = balanced_objective(problem, Network(fp.Model(problem, dtype=dtype, **parts)))
        return [term for term in objective.weights if term.startswith("wrap")]

    def kinked(points, head):
        return head * (1 + (points[:, 2:] - 0.5) ** 2)

    assert seam_terms() == []
    assert seam_terms(embedding="raw") == ["wrap.u", "wrap.u_y", "wrap.v", "wrap.v_y"]
    assert seam_terms(output=kinked) == ["wrap.u_y", "wrap.v_y"]


def test_a_term_that_holds_by_chance_is_kept(heat):
    model = fp.Model(heat, output=lambda points, head: head)
    model.head.weight.data.zero_()
    assert "ends" in balanced_objective(heat, Network(model)).weights


def test_each_weight_is_the_inverse_norm_of_its_jacobian_block():
    problem = fp.catalog.wave()
    objective, batch = objective_and_batch(problem, fp.ResPINN(problem), count=256)
    norms = [block.norm().item() for block in objective.linearise(batch)[1].split(256)]
    assert norms == pytest.approx([1] * 4, rel=0.35)


def test_a_subclass_that_changes_forward_is_differentiated_as_written(heat):
    class Doubled(fp.Model):
        def forward(self, points):
            return 2 * super().forward(points)

    def slope(model):
        return fp.solve(heat, model.requires_grad_(False)).evaluate(lambda u_x: u_x, t=0.5, x=0.3)

    assert slope(Doubled(heat)) == pytest.approx(2 * slope(fp.Model(heat)), rel=1e-12)


def test_an_adaptive_solver_reports_a_state_that_is_not_finite():
    with pytest.raises(fp.IntegrationError, match="not finite"):
        fp.ODEFlow(4, method="dopri5")(STATE * math.nan)


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        (fp.OPINN, {"method": "rk45"}, "Did you mean 'rk4'"),
        (fp.OPINN, {"method": "implicit_adams"}, "method must be one of"),
        (fp.OPINN, {"method": "dopri5", "steps": 4}, "not steps"),
        (fp.OPINN, {"rtol": 1e-3}, "Give steps"),
        (fp.OPINN, {"steps": 0}, "steps must be"),
        (fp.ResPINN, {"alpha": math.nan}, "alpha must be"),
        (fp.ResPINN, {"width": 2.5}, "width must be"),
        (fp.ResPINN, {"width": 4096, "blocks": 100}, "weights"),
        (fp.MLP, {"activation": "sin"}, "Did you mean 'sine'"),
        (fp.MLP, {"embedding": "random"}, "embedding must be"),
        (fp.MLP, {"seed": -1}, "seed must be"),
    ],
)
def test_a_bad_option_is_named(heat, preset, options, message):
    with pytest.raises(ValueError, match=message):
        preset(heat, **options)
