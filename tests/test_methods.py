"""The comparison networks, against their published counts and restatements of their formulas."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from support import (
    Opaque,
    autograd_derivative,
    objective_and_batch,
    points_in,
    relative,
    weights_of,
)
from torch import nn

import flowpinn as fp
from flowpinn import methods
from flowpinn.derivatives import DerivativeSet, Jet
from flowpinn.methods.kan import splines
from flowpinn.objective import Network

WAVE, CONVECTION = fp.catalog.wave(), fp.catalog.convection(3)
BARE = {"periodic": False, "factorised": False, "fit_start": False}
SMALL = {
    "PINN": partial(methods.PINN, width=6),
    "FLS": partial(methods.FLS, width=6),
    "QRes": partial(methods.QRes, width=6, depth=2),
    "KAN": partial(methods.KAN, widths=(3,)),
    "ModifiedMLP": partial(methods.ModifiedMLP, width=6, depth=2, modes=2),
    "PirateNet": partial(methods.PirateNet, width=6, blocks=2),
    "CINN": partial(methods.CINN, velocity={"x": 2}, width=6, depth=2),
    "PINNsFormer": partial(methods.PINNsFormer, width=4, hidden=5, head=6, spacing=0.05),
    "PINNMamba": partial(methods.PINNMamba, width=4, states=3, head=6, members=3),
}


def shaken(model):
    """Away from its start, where many weights are 0 or 1."""
    noise = torch.randn(len(weights_of(model)), generator=torch.Generator().manual_seed(0))
    Network(model).assign(weights_of(model) + 0.2 * noise)
    return model


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (methods.ResPINN, 125_117),
        (methods.OPINN, 12_807),
        (methods.HCPINN, 7489),
        (methods.PINN, 527_361),
        (methods.FLS, 527_361),
        (methods.QRes, 396_545),
        (partial(methods.QRes, width=512, depth=2), 528_897),
        (methods.KAN, 411),
        (partial(methods.KAN, widths=(5,)), 156),
        (methods.PINNsFormer, 453_561),
        (partial(methods.PINNsFormer, variant="encoder"), 366_863),
        (partial(methods.PINNsFormer, variant="linear"), 363_695),
        (partial(methods.PINNsFormer, variant="mlp"), 366_833),
        (methods.PINNMamba, 285_763),
        (partial(methods.PINNMamba, variant="none"), 284_395),
        (partial(methods.PINNMamba, variant="mlp"), 285_794),
        (methods.PirateNet, 727_171),
        (partial(methods.PirateNet, periodic=False), 727_043),
        (partial(methods.PirateNet, **BARE), 724_228),
        (lambda problem: methods.causal_training(problem)["model"], 52_609),
        (lambda problem: methods.enhanced_rba(problem)["model"], 91_521),
    ],
)
def test_the_default_sizes_are_the_published_ones(build, count):
    assert len(weights_of(build(CONVECTION))) == count


@pytest.mark.parametrize("name", [name for name in SMALL if name != "KAN"])
def test_carried_derivatives_equal_nested_autograd(name):
    model, points = shaken(SMALL[name](CONVECTION)), points_in(CONVECTION, 5)
    derivative_set = DerivativeSet(2, [(2, 0), (1, 1), (0, 4)])
    for carried, index in zip(
        model.derivatives(points, derivative_set), derivative_set.indices, strict=True
    ):
        assert relative(carried, autograd_derivative(model, points, index)) < 1e-11


@pytest.mark.parametrize("name", SMALL)
def test_jacobian_rows_equal_one_backward_pass_for_each_residual(name):
    model = shaken(SMALL[name](CONVECTION))
    objective, batch = objective_and_batch(CONVECTION, model, 2)
    slow = type(objective)(CONVECTION, Network(Opaque(model)), objective.terms, objective.weights)
    rows = torch.stack([slow.network.gradient(r, retain_graph=True) for r in slow.vector(batch)])
    assert relative(objective.linearise(batch)[1], rows) < 1e-11


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", SMALL)
def test_each_trains_through_solve_and_is_read_back(name, dtype, tmp_path):
    solution = fp.solve(CONVECTION, SMALL[name], fp.LBFGS(4, points=32), dtype=dtype)
    assert solution.history.loss.min() < solution.history.loss[0]
    solution.save(tmp_path / "saved")
    loaded = fp.load(tmp_path / "saved", CONVECTION, SMALL[name](CONVECTION, seed=1))
    assert torch.equal(weights_of(loaded.model), weights_of(solution.model))


@pytest.mark.parametrize("name", SMALL)
def test_the_seed_alone_decides_the_weights(name):
    first, again, other = (weights_of(SMALL[name](CONVECTION, seed=seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def affine(layer, values):
    return values @ layer.weight.T + layer.bias


@pytest.mark.parametrize(("build", "first"), [(methods.PINN, torch.tanh), (methods.FLS, torch.sin)])
def test_the_baseline_reads_raw_coordinates_and_starts_from_glorot(build, first):
    model, points = build(CONVECTION, width=200, depth=2), points_in(CONVECTION, 5)
    inner, hidden = model.encoder.layers[0], model.flow.fields[0].layers[0]
    expected = affine(model.head, affine(hidden, first(affine(inner, points))).tanh())
    assert relative(model(points), expected) < 1e-13
    assert hidden.weight.abs().max().item() == pytest.approx(math.sqrt(6 / 400), rel=1e-3)
    assert hidden.bias.eq(0.01).all()


def test_a_quadratic_layer_is_the_sigmoid_of_pq_plus_p():
    model, points = methods.QRes(WAVE, width=4, depth=1), points_in(WAVE, 5)
    p, q = (affine(part, points) for part in model.layers.layers[0].children())
    assert relative(model(points), affine(model.head, torch.sigmoid(p * q + p))) < 1e-13


def test_the_splines_and_their_derivatives_are_scipys_even_on_the_knots():
    knots = np.linspace(-2.2, 2.2, 12)
    x = torch.cat([torch.linspace(-3, 3, 41), torch.tensor([0.2, 1.0])]).double()
    x[-2:] = torch.tensor([0.2, 1.0], dtype=torch.float64)
    for order in range(3):
        ours = autograd_derivative(lambda p: splines(p[:, 0]), x[:, None], (order,)).detach()
        for m in range(8):
            theirs = BSpline.basis_element(knots[m : m + 5], extrapolate=False)(x, nu=order)
            assert ours[:, m].numpy() == pytest.approx(np.nan_to_num(theirs), abs=1e-12)


def test_kan_starts_with_small_curves_and_refuses_higher_orders():
    layer = methods.KAN(WAVE).layers[0]
    at_knots = layer.coefficients @ splines(torch.linspace(-1, 1, 6).double()).T
    assert 0.005 < at_knots.abs().max() <= 0.01
    with pytest.raises(ValueError, match="two continuous derivatives, but the problem needs 4"):
        methods.KAN(fp.catalog.kuramoto_sivashinsky())


def test_the_modified_mlp_mixes_two_encodings_of_exact_harmonics():
    model, points = shaken(SMALL["ModifiedMLP"](CONVECTION)), points_in(CONVECTION, 5)
    t, x = points.T
    waves = [torch.cos(x), torch.cos(2 * x), torch.sin(x), torch.sin(2 * x)]
    state = torch.stack([t, torch.ones_like(t), *waves], dim=1)
    u, v = (affine(part, state).tanh() for part in (model.gate.u, model.gate.v))
    for layer in model.layers:
        f = affine(layer, state).tanh()
        state = f * u + (1 - f) * v
    assert relative(model(points), affine(model.head, state)) < 1e-13


def test_a_pirate_block_follows_its_formula():
    model, points = shaken(methods.PirateNet(WAVE, width=6, blocks=1)), points_in(WAVE, 5)

    def layer(part, values):
        return (part.scales * (values @ part.weight.T) + part.bias).tanh()

    angles, (block,) = points @ model.frequencies.T, model.blocks
    h = f = torch.cat([angles.cos(), angles.sin()], dim=1)
    u, v = layer(model.gate.u, h), layer(model.gate.v, h)
    for part in (block.first, block.second):
        f = layer(part, f) * u + (1 - layer(part, f)) * v
    h = block.alpha * layer(block.third, f) + (1 - block.alpha) * h
    assert relative(model(points), h @ model.head.weight.T) < 1e-13


@pytest.mark.parametrize("blocks", [1, 4])
def test_a_piratenet_starts_linear_in_its_features_and_at_the_initial_values(blocks):
    model, points = methods.PirateNet(CONVECTION, blocks=blocks), points_in(CONVECTION, 50, seed=1)
    assert torch.equal(model(points), model.head(model.features(Jet.of_values(points)).value))
    assert relative(model(points)[:, 0], points[:, 1].sin()) < 1e-3


def test_cinn_meets_the_equation_whatever_its_weights_but_only_at_its_own_speed():
    def kept_terms(speed):
        model = shaken(methods.CINN(CONVECTION, {"x": speed}, width=6, depth=2))
        return list(objective_and_batch(CONVECTION, model)[0].weights)

    assert kept_terms(3) == ["start", "wrap"]
    assert kept_terms(-3) == ["transport", "start", "wrap"]


def test_attention_equals_torchs():
    attention = shaken(SMALL["PINNsFormer"](WAVE)).decoder.mixer
    theirs = nn.MultiheadAttention(4, 2, dtype=torch.float64)
    inputs = (attention.query, attention.key, attention.value)
    theirs.load_state_dict(
        {f"in_proj_{n}": torch.cat([getattr(p, n) for p in inputs]) for n in ("weight", "bias")}
        | {f"out_proj.{n}": getattr(attention.output, n) for n in ("weight", "bias")}
    )
    asking, memory = 3 * torch.from_numpy(np.random.default_rng(0).normal(size=(2, 5, 7, 4)))
    ours = attention(Jet.of_values(asking.flatten(0, 1)), Jet.of_values(memory.flatten(0, 1)))
    assert relative(ours.value, theirs(asking, memory, memory)[0].flatten(0, 1)) < 1e-13


def test_the_state_space_model_equals_its_recurrence_entry_by_entry():
    mixer = shaken(SMALL["PINNMamba"](WAVE)).mixer
    v = torch.from_numpy(np.random.default_rng(0).normal(size=(3, 2, 4)))
    p, b, c = affine(mixer.selection, v).chunk(3, dim=-1)
    delta = affine(mixer.duration, p).exp().log1p()
    expected = mixer.skip * v
    for point, channel, n in np.ndindex(2, 4, 3):
        state = 0
        for j in range(3):
            d = delta[j, point, channel]
            state = torch.exp(-d * mixer.log_rates[channel, n].exp()) * state
            state = state + d * b[j, point, n] * v[j, point, channel]
            expected[j, point, channel] += c[j, point, n] * state
    assert relative(mixer(v.flatten(0, 1)), expected.flatten(0, 1)) < 1e-13


def member_jacobian(model, point):
    """J_ij = ∂u_i/∂t_j within the sequence of one point."""
    rows = model.member_points(point)[:, 0]
    outputs = lambda z: model.carry_members(Jet.of_values(z)).value[:, 0]  # noqa: E731
    return torch.autograd.functional.jacobian(outputs, rows)[..., 0]


@pytest.mark.parametrize("name", ["PINNsFormer", "PINNMamba"])
def test_exact_derivatives_are_row_sums_and_the_authors_are_column_sums(name):
    point, derivative_set = points_in(WAVE, 1), DerivativeSet(2, [(1, 0)])
    exact, summed = (shaken(SMALL[name](WAVE, derivatives=d)) for d in ("exact", "summed"))
    jacobian = member_jacobian(exact, point)
    assert (
        relative(exact.member_derivatives(point, derivative_set)[1].ravel(), jacobian.sum(1))
        < 1e-12
    )
    assert (
        relative(summed.member_derivatives(point, derivative_set)[1].ravel(), jacobian.sum(0))
        < 1e-12
    )
    assert relative(jacobian.sum(0), jacobian.sum(1)) > 1e-6
    # Scores and verdicts are of the predicted field, whatever trained it.
    assert torch.equal(
        summed.derivatives(point, derivative_set), exact.derivatives(point, derivative_set)
    )


@pytest.mark.parametrize(
    ("name", "variant", "above", "below"),
    [
        ("PINNsFormer", "encoder", True, True),
        ("PINNsFormer", "linear", False, False),
        ("PINNsFormer", "mlp", False, False),
        ("PINNMamba", "full", False, True),
        ("PINNMamba", "none", False, False),
        ("PINNMamba", "mlp", False, False),
    ],
)
def test_which_members_each_output_sees(name, variant, above, below):
    jacobian = member_jacobian(shaken(SMALL[name](WAVE, variant=variant)), points_in(WAVE, 1))
    assert (jacobian.triu(1).any().item(), jacobian.tril(-1).any().item()) == (above, below)


def test_the_loss_averages_over_members_but_the_start_binds_the_first_alone():
    problem = fp.Problem(
        fp.Box(t=(0, 2), x=(0, 1)),
        ["u"],
        {
            "pde": fp.Equation(lambda t, u_t, u_xx: u_t - u_xx - t),
            "start": fp.Initial(u=1),
            "ends": fp.Dirichlet("boundary", u=lambda t: 1 + t),
        },
    )
    model = shaken(SMALL["PINNMamba"](problem, variant="none", spacing=0.1))
    objective, batch = objective_and_batch(problem, model)
    expected = dict.fromkeys(objective.weights, 0)
    for constraint, sample in batch.samples.items():
        delays = [0] if constraint.name == "start" else [0, 0.2, 0.4]
        for delay in delays:  # this variant is pointwise, so member j is the field at a later time
            later = type(sample)(
                sample.points + torch.tensor([1, 0.0]).double() * delay, sample.normals
            )
            ((term, r),) = objective.residuals({constraint: later}).items()
            expected[term] += (objective.weights[term] * r).square().mean().item() / len(delays)
    assert {t: x.item() for t, x in objective.losses(batch).items()} == pytest.approx(expected)
    assert objective.loss(batch).item() == pytest.approx(sum(expected.values()))


def test_on_the_published_grid_the_alignment_compares_neighbouring_sequences():
    model = shaken(SMALL["PINNMamba"](WAVE, spacing=0.1, alignment=7))
    objective, _ = objective_and_batch(WAVE, model)
    batch = objective.draw(11**2, 4, fp.geometry.Sampler(np.random.default_rng(0), "grid"))
    points = batch.samples[WAVE.constraints[0]].points
    u = model.member_derivatives(points, DerivativeSet(2)).view(3, 11, 11)
    expected = 7 * objective.weights["wave"] ** 2 * (u[:-1, 1:] - u[1:, :-1]).square().mean()
    assert relative(objective.losses(batch)["wave (alignment)"], expected) < 1e-9


@pytest.mark.parametrize("recipe", [methods.causal_training, methods.enhanced_rba])
def test_a_recipe_is_exactly_periodic_with_a_heavy_soft_start(recipe):
    arguments = recipe(CONVECTION, steps=30, width=8, points=64)
    history = fp.solve(CONVECTION, **arguments).history
    assert history.weights == {"transport": 1, "start": 10}
    assert history.loss[-1] < history.loss[0]
    assert recipe(CONVECTION, width=2)["stages"][0].final_lr == pytest.approx(1e-3 * 0.9**60)


@pytest.mark.parametrize("recipe", [methods.causal_training, methods.enhanced_rba])
def test_rounding_in_high_harmonics_is_not_taken_for_a_broken_seam(recipe):
    flame = fp.catalog.kuramoto_sivashinsky()
    model = recipe(flame, width=48)["model"].float()
    assert list(objective_and_batch(flame, model)[0].weights) == ["flame", "start"]


STEADY = fp.Problem(
    fp.Box(x=(0, 1)),
    ["u"],
    {"a": fp.Equation(lambda u_xx: u_xx), "b": fp.Dirichlet("boundary", u=1)},
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: methods.PINNsFormer(STEADY), "has no axis 't'"),
        (lambda: methods.PINNsFormer(WAVE, variant="encoders"), "Did you mean 'encoder'"),
        (lambda: methods.PINNsFormer(WAVE, width=5), "must be even"),
        (lambda: methods.PINNMamba(WAVE, derivatives="sum"), "Did you mean 'summed'"),
        (lambda: methods.PINNMamba(WAVE, members=1), "members must be"),
        (lambda: methods.PirateNet(WAVE, width=10**6), "over the limit"),
        (lambda: methods.CINN(WAVE, 50), r"dict such as \{'x': 50\}"),
        (lambda: methods.CINN(WAVE, {"y": 1}), "one of 'x'"),
        (lambda: methods.KAN(WAVE, widths=5), r"as in \(5, 5\)"),
        (lambda: fp.solve(WAVE, SMALL["PINNMamba"], fp.GaussNewton(1)), "sequence network"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_papers_hard_start_is_its_ansatz_where_the_start_is_smooth():
    model, points = methods.HCPINN(CONVECTION, width=4, decay=0.3), points_in(CONVECTION, 16)
    (t, x), network = points.T, model.head(model.flow(model.encode(points)))[:, 0]
    assert relative(model(points)[:, 0], torch.exp(-0.3 * t) * x.sin() + t * network) < 1e-12
