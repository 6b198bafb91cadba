import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from support import (
    FIXED_STEP_MODELS,
    PI,
    Formula,
    Opaque,
    autograd_derivative,
    own_module,
    points_in,
    weights_of,
)

import flowpinn as fp
from flowpinn import diagnostics
from flowpinn.objective import Network

MODELS = FIXED_STEP_MODELS | {
    "dopri5": partial(fp.OPINN, width=3, method="dopri5", rtol=1e-6),
    "adjoint": partial(fp.OPINN, width=3, adjoint=True),
}
each_model = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
EVERY = [
    diagnostics.singular_values,
    diagnostics.decorrelation,
    diagnostics.update_sizes,
    diagnostics.alignment,
    diagnostics.readout,
    diagnostics.input_gradients,
    diagnostics.ntk,
    diagnostics.gauss_newton,
    diagnostics.hessian,
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@torch.no_grad()
def differences(function, inputs, step=1e-6):
    """The `(N, outputs, inputs)` Jacobian of a pointwise function."""
    shifts = step * torch.eye(inputs.shape[1], dtype=inputs.dtype)
    return torch.stack([function(inputs + s) - function(inputs - s) for s in shifts], -1) / (
        2 * step
    )


@each_model
def test_singular_values_are_those_of_finite_differences(heat, build):
    model, points = build(heat), points_in(heat, 4)
    found, start = diagnostics.singular_values(heat, model, points), model.encode(points).detach()
    path, maps = model.flow.path(start).detach(), model.flow.step_maps(start)
    for values, step, state in zip(found.per_step, maps, path, strict=False):
        np.testing.assert_allclose(
            values, torch.linalg.svdvals(differences(step, state)), atol=1e-8
        )
    whole = differences(model.flow, start)
    np.testing.assert_allclose(found.end_to_end[-1], torch.linalg.svdvals(whole), atol=1e-5)
    np.testing.assert_allclose(found.end_to_end_condition[-1], torch.linalg.cond(whole), rtol=1e-4)


def test_an_adaptive_flow_is_replayed_step_for_step(heat):
    model = fp.OPINN(heat, width=3, method="bosh3", rtol=1e-5)
    start = model.encode(points_in(heat, 8))
    path = model.flow.path(start)
    assert len(path) == len(model.flow.depths(start)) > 5
    torch.testing.assert_close(path[-1], model.flow(start), rtol=0, atol=1e-12)


@each_model
def test_jacobian_norms_are_those_of_finite_differences(heat, build):
    model, points = build(heat), points_in(heat, 8)
    found = diagnostics.decorrelation(heat, model, points, distance=1e-7)
    last = differences(lambda x: model.flow(model.encode(x)), points) * model.units
    assert found.squared_norm[-1] == pytest.approx(last.square().sum(dim=2).mean().item(), rel=1e-4)
    np.testing.assert_allclose(found.cosine, 1, atol=1e-9)


@pytest.mark.parametrize(
    "build",
    [
        partial(fp.MLP, depth=7, activation="tanh"),
        partial(fp.MLP, depth=7, activation="wavelet"),
        partial(fp.ResPINN, blocks=6, layers=2, alpha=0.7),
        partial(fp.ResPINN, blocks=6, alpha=0.4, tied=True, activation="tanh"),
        partial(fp.OPINN, steps=4, horizon=1.5, layers=1, activation="wavelet"),
    ],
    ids=["mlp", "wavelet", "residual", "tied", "ode"],
)
def test_a_wide_random_flow_follows_the_mean_field(heat, build):
    model = build(heat, width=800)
    for parameter in model.flow.parameters():
        parameter.data *= 1.6 if parameter.ndim == 2 else 1
    found = diagnostics.decorrelation(heat, model, 16, distance=0.15)
    assert found.cosine[-1] < found.cosine[0] - 0.02
    np.testing.assert_allclose(found.cosine, found.predicted_cosine, atol=0.06)
    np.testing.assert_allclose(
        np.log(found.squared_norm / found.predicted_squared_norm), 0, atol=0.3
    )


@each_model
def test_update_sizes_and_readouts_follow_the_path(heat, build):
    model, points = build(heat), points_in(heat, 32)
    path, exact = model.flow.path(model.encode(points)).detach(), heat.reference(*points.T).numpy()
    ratios = diagnostics.update_sizes(heat, model, points).ratios
    np.testing.assert_allclose(ratios[-1], (path[-1] - path[-2]).norm(dim=1) / path[-2].norm(dim=1))
    found = diagnostics.readout(heat, model, points)
    miss = model(points)[:, 0].detach().numpy() - exact
    assert found.head[-1, 0] == pytest.approx(np.linalg.norm(miss) / np.linalg.norm(exact))
    table = np.column_stack([np.ones(32), path[1]])
    miss = table @ np.linalg.lstsq(table, exact, rcond=None)[0] - exact
    assert found.best[1, 0] == pytest.approx(np.linalg.norm(miss) / np.linalg.norm(exact))


@pytest.mark.parametrize("loss", ["error", "readout"])
@pytest.mark.parametrize("name", ["res-sine", "ode-rk4", "hard"])
def test_alignment_is_the_cosine_with_the_named_gradient(heat, name, loss):
    model, points = MODELS[name](heat), points_in(heat, 6)
    first, *later = model.flow.step_maps()
    start = model.encode(points).detach()

    def squared_error(z):
        for step in [first, *later] if loss == "error" else []:
            z = step(z)
        return (model.decode(points, z) - heat.reference(*points.T)[:, None]) ** 2

    descent = -differences(squared_error, start)[:, 0]
    expected = torch.cosine_similarity(first(start).detach() - start, descent)
    found = diagnostics.alignment(heat, model, points, loss=loss)
    np.testing.assert_allclose(found.cosines[0], expected, atol=1e-6)


def test_for_an_equation_without_derivatives_the_residual_is_the_error():
    equation = fp.Equation(lambda x, u: u - torch.sin(x))
    problem = fp.Problem(fp.Box(x=(0, 3)), ["u"], {"fit": equation}, reference=lambda x: x.sin())
    found = [
        diagnostics.alignment(problem, fp.MLP(problem), 8, loss=name)
        for name in ("residual", "error")
    ]
    np.testing.assert_allclose(found[0].cosines, found[1].cosines, atol=1e-12)


def test_alignment_is_undefined_without_a_gradient(heat):
    model = fp.ResPINN(heat)
    model.head.weight.data.zero_()
    found = diagnostics.alignment(heat, model, 4)
    assert np.isnan(found.cosines).all()
    assert "residual" in found.plot().get_title()


def test_input_gradients_of_any_module_stand_beside_the_exact_ones(heat):
    t, x = (points := points_in(heat, 16).numpy()).T
    found = diagnostics.input_gradients(heat, Formula(lambda t, x: t * x**2), points)
    np.testing.assert_allclose(found.predicted["u"], np.column_stack([x**2, 2 * t * x]))
    slopes = np.exp(-0.1 * PI**2 * t) * [-0.1 * PI**2 * np.sin(PI * x), PI * np.cos(PI * x)]
    np.testing.assert_allclose(found.exact["u"], slopes.T, atol=1e-8)


def reaction_residuals(model, points):
    inside, start, ends = (torch.from_numpy(points[name]) for name in ("growth", "start", "wrap"))
    u, u_t = model(inside), autograd_derivative(model, inside, (1, 0))
    bump = fp.catalog.reaction().reference(*start.T)[:, None]
    return [u_t - 5 * u * (1 - u), model(start) - bump, torch.sub(*model(ends).chunk(2))]


@pytest.mark.parametrize(
    "build", [MODELS["res-sine"], MODELS["ode-midpoint"], lambda p: own_module()]
)
def test_the_kernel_and_gauss_newton_match_a_jacobian_built_row_by_row(build, monkeypatch):
    monkeypatch.setattr("flowpinn.diagnostics.curvature._MOST_ROWS", 4)
    problem = fp.catalog.reaction()
    model = build(problem)
    kernel = diagnostics.ntk(problem, model, 10, boundary_points=5)
    residuals = torch.cat(reaction_residuals(model, kernel.points))[:, 0]
    jacobian = torch.stack(
        [Network(model).gradient(r, retain_graph=True) for r in residuals]
    ).numpy()
    np.testing.assert_allclose(kernel.residuals, residuals.detach(), atol=1e-13)
    np.testing.assert_allclose(kernel.matrix, jacobian @ jacobian.T, atol=1e-11)
    np.testing.assert_allclose(
        kernel.block("wrap", "start"), jacobian[15:] @ jacobian[10:15].T, atol=1e-11
    )
    expected = np.linalg.eigvalsh(jacobian.T * np.repeat([0.1, 0.2], 10) @ jacobian)[::-1]
    found = diagnostics.gauss_newton(problem, model, 10, boundary_points=5)
    np.testing.assert_allclose(found.eigenvalues, expected[:20], atol=1e-11)


@pytest.mark.parametrize("name", ["res-sine", "adjoint"])
def test_the_hessian_matches_differences_of_the_loss(name):
    problem = fp.catalog.reaction()
    model = MODELS[name](problem)
    found = diagnostics.hessian(problem, model, 10, boundary_points=5)
    plain = fp.models.ode_flow.without_adjoint(model)
    network, start = Network(plain), weights_of(plain)
    direction = torch.from_numpy(np.random.default_rng(0).normal(size=network.size))

    def gradient(step):
        network.assign(start + step * direction)
        return network.gradient(
            sum(r.square().mean() for r in reaction_residuals(plain, found.points)) / 2
        )

    expected = (gradient(1e-6) - gradient(-1e-6)) / 2e-6
    np.testing.assert_allclose(found.matrix @ direction.numpy(), expected, atol=1e-7)


def test_gauss_newton_is_the_hessian_of_a_linear_model_on_either_side(heat):
    model = fp.MLP(heat, width=6).requires_grad_(False)
    model.head.requires_grad_()
    options = {"points": 32, "boundary_points": 8, "balanced": True}
    hessian = diagnostics.hessian(heat, model, **options)
    np.testing.assert_allclose(
        diagnostics.gauss_newton(heat, model, **options).matrix, hessian.matrix
    )
    np.testing.assert_allclose(
        diagnostics.ntk(heat, model, **options).rates[:7], hessian.eigenvalues
    )


def test_singular_values_lost_in_rounding_are_zero_in_either_precision(heat):
    single, double = (
        diagnostics.singular_values(heat, fp.MLP(heat, width=16, depth=25, dtype=dtype), 4)
        for dtype in (torch.float32, torch.float64)
    )
    np.testing.assert_allclose(
        single.end_to_end_condition[7], double.end_to_end_condition[7], rtol=0.01
    )
    assert np.isinf(double.end_to_end_condition[-1]).all()


def test_the_prediction_for_a_shared_field_does_not_depend_on_later_steps(heat):
    short, long = (
        diagnostics.decorrelation(heat, fp.ResPINN(heat, blocks=blocks, alpha=0.3, tied=True), 1)
        for blocks in (4, 40)
    )
    np.testing.assert_allclose(
        long.predicted_squared_norm[:5], short.predicted_squared_norm, rtol=1e-6
    )
    assert np.isfinite(long.predicted_cosine).tolist() == [True] * 25 + [False] * 16


def test_exact_gradients_on_an_edge_stay_inside_the_domain(heat):
    problem = dataclasses.replace(heat, reference=lambda t, x: t.clamp(0, 1) + 0 * x.sqrt())
    points = np.array([[0.0, 0], [1, 1]])[::-1]
    found = diagnostics.input_gradients(problem, fp.MLP(heat), points)
    np.testing.assert_allclose(found.exact["u"], [[1, 0], [1, 0]], atol=1e-9)


def test_a_hard_model_has_one_block(heat):
    assert list(diagnostics.ntk(heat, fp.HCPINN(heat), 8).rows) == ["diffusion"]


def arrays(result):
    return [v for v in dataclasses.astuple(result) if isinstance(v, np.ndarray)]


@pytest.mark.parametrize("diagnose", EVERY[:5], ids=lambda f: f.__name__)
def test_chunks_do_not_change_the_result(heat, diagnose, monkeypatch):
    model = MODELS["dopri5"](heat)
    whole = diagnose(heat, model, 9)
    monkeypatch.setattr("flowpinn.diagnostics.subject.CHUNK_ENTRIES", 40)
    for ours, expected in zip(arrays(diagnose(heat, model, 9)), arrays(whole), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("diagnose", EVERY, ids=lambda f: f.__name__)
def test_each_diagnostic_draws_and_leaves_the_model_alone(heat, diagnose, dtype):
    model = fp.OPINN(heat, width=3, method="euler", adjoint=True, dtype=dtype)
    before = weights_of(model)
    ax = np.ravel(diagnose(heat, model, 16).plot(label=r"_$\bad{$"))[0]
    ax.figure.canvas.draw()
    assert ax.has_data()
    assert r"_$\bad{$" in (
        ax.get_title() if ax.get_legend() is None else ax.get_legend().texts[0].get_text()
    )
    assert torch.equal(weights_of(model), before)
    assert model.flow.adjoint
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


@pytest.mark.parametrize("diagnose", EVERY, ids=lambda f: f.__name__)
def test_a_request_too_large_is_refused_with_its_size(heat, diagnose):
    with pytest.raises(ValueError, match=r"would take [\d.,e+]+ GB"):
        diagnose(heat, fp.ResPINN(heat), 10**10)


def test_the_hessian_of_the_papers_network_is_refused(heat):
    with pytest.raises(ValueError, match="125,057 weights would take 375 GB"):
        diagnostics.hessian(heat, fp.ResPINN(heat, width=64, blocks=10, layers=3))


def test_misuse_is_explained(heat):
    with pytest.raises(TypeError, match=r"Pass an fp\.Model"):
        diagnostics.singular_values(heat, Opaque(fp.MLP(heat)))
    with pytest.raises(ValueError, match="columns t, x"):
        diagnostics.update_sizes(heat, fp.MLP(heat), np.zeros((4, 3)))
    with pytest.raises(fp.ProblemError, match="no reference"):
        diagnostics.readout(dataclasses.replace(heat, reference=None), fp.MLP(heat))
