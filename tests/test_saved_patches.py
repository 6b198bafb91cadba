"""Patches as a module and in a file: whatever is done with a model after its solve."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from samples import coated_plate, cooling, layered_rod, small, thin_layer, with_flow
from support import own_module, points_in
from torch import nn

import flowpinn as fp

CASES = {
    "marched": (fp.catalog.heat, {}),
    "curved": (coated_plate, {"tolerance": 1e-5}),
    "inverse": (cooling, {}),
    "with a flow": (fp.catalog.heat, {"model": with_flow, "tolerance": 1e-5}),
}


@pytest.fixture(scope="module")
def solutions():
    """Shared between tests, so never to be changed."""
    return {name: fp.solve(build(), **options) for name, (build, options) in CASES.items()}


@pytest.fixture(params=CASES)
def solved(request, solutions):
    return solutions[request.param]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "solution.safetensors"


def assert_same_function(found, solution):
    points = points_in(solution.problem, 256)
    assert torch.equal(found(points), solution.model(points))


@pytest.mark.parametrize("name", CASES)
def test_patches_come_back_whole_without_code(solutions, name, path):
    solutions[name].save(path)
    loaded = fp.load(path, CASES[name][0]())
    assert_same_function(loaded.model, solutions[name])
    assert loaded.verdict == solutions[name].verdict
    assert str(loaded) == str(solutions[name])


def test_patches_that_are_passed_receive_the_saved_cells_and_features(solved, path):
    solved.save(path)
    for model in (fp.Patches(solved.problem, degree=5), with_flow(solved.problem).float()):
        assert fp.load(path, solved.problem, model).model is model
        assert_same_function(model, solved)
    assert_same_function(fp.load(path, solved.problem, fp.Patches).model, solved)


@pytest.mark.parametrize("other", [fp.ResPINN, lambda problem: own_module()])
def test_a_network_cannot_receive_patches(solutions, heat, path, other):
    solutions["marched"].save(path)
    for model in (other, other(heat)):
        with pytest.raises(fp.SolutionFileError, match=r"holds patches.*fp\.load\(path, problem\)"):
            fp.load(path, heat, model)


def test_patches_cannot_receive_a_flow_or_the_cells_of_other_axes(solutions, solved_heat, path):
    heat = solved_heat.problem
    solved_heat.save(path)
    with pytest.raises(fp.SolutionFileError, match="holds a flow"):
        fp.load(path, heat, fp.Patches(heat))
    solutions["marched"].save(path)
    with pytest.raises(fp.SolutionFileError, match="another model"):
        fp.load(path, heat, fp.Patches(thin_layer()))


def test_copies_are_the_same_function_and_share_no_heads(solved):
    for twin in (copy.deepcopy(solved), pickle.loads(pickle.dumps(solved))):
        assert_same_function(twin.model, solved)
        assert twin.verdict == solved.verdict
        twin.model.heads.mul_(2)
        assert not twin.converged
    assert solved.converged


def test_a_state_dict_carries_the_cells_through_torchs_own_files(solved):
    file, fresh = io.BytesIO(), nn.Sequential(fp.Patches(solved.problem))
    torch.save(nn.Sequential(solved.model).state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_same_function(fresh, solved)
    assert not fresh[0].heads.requires_grad


def test_a_state_that_does_not_fit_leaves_patches_as_they_were(solutions, heat):
    model = copy.deepcopy(solutions["marched"].model)
    with pytest.raises(RuntimeError, match="Build the model from the problem"):
        model.load_state_dict(solutions["inverse"].model.state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*heads"):
        model.load_state_dict(fp.ResPINN(heat).state_dict())
    assert_same_function(model, solutions["marched"])


def test_float32_patches_are_evaluated_judged_and_saved(solved, path):
    solution, points = copy.deepcopy(solved), points_in(solved.problem, 256)
    values, exact = solution.model.to(torch.float32)(points.float()), solved.model(points)
    assert values.dtype == torch.float32
    assert (values - exact).abs().max() < 2e-6 * exact.abs().max()
    assert solution.verdict != solved.verdict
    assert solution.verdict.residual < 1e-3
    solution.save(path)
    assert torch.equal(fp.load(path, solved.problem).model(points.float()), values)


def test_changed_heads_get_a_verdict_that_sees_their_error(solutions):
    solution = copy.deepcopy(solutions["marched"])
    solution.model.heads.mul_(1 + 1e-5)
    values = solution.model(points_in(solution.problem, 4096))
    over_spread = 1e-5 * values.square().mean().sqrt() / values.std()
    assert solution.verdict.error == pytest.approx(over_spread.item(), rel=0.3)


def test_a_later_solve_in_place_changes_the_verdict_of_an_earlier_one():
    problem = thin_layer()
    first = fp.solve(problem, fp.Patches(problem, degree=6), tolerance=1e-3)
    cells, error = len(first.model.cells), first.verdict.error
    fp.solve(problem, first.model, tolerance=1e-9)
    assert len(first.model.cells) > cells
    assert first.converged
    assert first.verdict.error < min(1e-8, error / 10)
    assert first.verdict.tolerance == 1e-3


@pytest.mark.parametrize("end", [0.5, 2])
def test_patches_solved_anew_on_another_domain_say_so(end):
    def rod(end):
        conditions = {
            "bend": fp.Equation(lambda u_xx: u_xx - 1),
            "ends": fp.Dirichlet("boundary", u=0),
        }
        return fp.Problem(fp.Box(x=(0, end)), ["u"], conditions)

    first = fp.solve(rod(1))
    fp.solve(rod(end), first.model)
    assert not first.converged
    assert "another shape" in str(first.verdict)


def test_patches_that_ask_a_switch_for_its_side_notice_when_it_has_moved():
    centre = [0.0]
    source = fp.Equation(
        lambda x, y, lap_u: lap_u + torch.where((x - centre[0]) ** 2 + y**2 < 0.25, 1.0, 0.0)
    )
    conditions = {"heat": source, "rim": fp.Dirichlet("boundary", u=0)}
    solution = fp.solve(fp.Problem(fp.Ball(x=0, y=0, radius=1), ["u"], conditions), tolerance=1e-3)
    assert solution.model.calls_back
    before, centre[0] = solution(x=0.6, y=0)["u"], 0.2
    with pytest.raises(fp.ProblemError, match="'heat'"):
        solution(x=0.6, y=0)
    centre[0] = 0.0
    assert solution(x=0.6, y=0)["u"] == before


def test_derivatives_by_name_and_by_autograd_agree_to_any_order(solutions):
    solution = solutions["marched"]
    x = torch.linspace(0.05, 0.95, 7, dtype=torch.float64, requires_grad=True)
    slope = solution(t=0.3, x=x)["u"]
    for name in (lambda u_x: u_x, lambda u_xx: u_xx, lambda u_xxx: u_xxx, lambda u_xxxx: u_xxxx):
        (slope,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        torch.testing.assert_close(slope, solution.evaluate(name, t=0.3, x=x))


def test_a_normal_derivative_is_right_on_a_curved_wall(solutions):
    angles = np.linspace(0, 6, 9)
    rim = {"x": 0.3 * np.cos(angles), "y": 0.3 * np.sin(angles)}
    assert solutions["curved"].evaluate(lambda u_n: u_n, **rim) == pytest.approx(-1 / 3, rel=1e-3)


def test_points_in_a_hole_are_nan_and_leave_the_others_as_they_were(solutions, tmp_path):
    solution = solutions["curved"]
    x = torch.tensor([0.1, 0.5, torch.nan, 0.9, 3], dtype=torch.float64, requires_grad=True)
    u = solution(x=x, y=0)["u"]
    (slope,) = torch.autograd.grad(u.sum(), x)
    assert u.isnan().tolist() == slope.isnan().tolist() == [True, False, True, False, True]
    assert slope[[1, 3]].tolist() == pytest.approx([0.1 / 0.5, 1 / 0.9], rel=1e-3)
    assert np.isfinite(solution(x=0.29, y=0, extrapolate=True)["u"])
    assert solution(x=[], y=[])["u"].shape == (0,)
    solution.export(tmp_path / "u.npz", x=21, y=21)
    with np.load(tmp_path / "u.npz") as file:
        np.testing.assert_equal(file["u"], solution.grid(x=21, y=21)["u"])
        assert np.isnan(file["u"][10, 10])


def thawed(problem):
    return nn.Sequential(fp.Patches(problem)).requires_grad_(True)


@pytest.mark.parametrize(
    "train",
    [
        lambda p: fp.solve(p, fp.Patches, windows=2),
        lambda p: fp.solve(p, thawed(p), fp.Adam(1)),
        lambda p: fp.solve(p, nn.Sequential(fp.Patches(p))),
        lambda p: fp.Loss(p, fp.Patches(p)),
        lambda p: fp.solve_progressively(p, fp.Patches),
        lambda p: fp.solve_progressively(p, fp.Patches(p)),
        lambda p: fp.solve_progressively(p, lambda p, **_: fp.Patches(p)),
        lambda p: fp.Patches(p).encode(points_in(p, 2)),
    ],
)
def test_whatever_needs_a_flow_says_so(heat, train):
    with pytest.raises((TypeError, ValueError, AttributeError), match=r"pass a flow: fp\.solve"):
        train(heat)


@pytest.mark.parametrize(
    "name",
    [
        "ntk",
        "hessian",
        "gauss_newton",
        "readout",
        "alignment",
        "update_sizes",
        "decorrelation",
        "singular_values",
    ],
)
def test_a_diagnostic_of_layers_or_weights_asks_for_a_flow(solutions, heat, name):
    with pytest.raises(TypeError, match=r"patches do not have.*fp\.ResPINN"):
        getattr(fp.diagnostics, name)(heat, solutions["marched"].model)


def test_the_input_gradients_of_patches_are_the_exact_ones(solutions, heat):
    found = fp.diagnostics.input_gradients(heat, solutions["marched"].model, 64)
    np.testing.assert_allclose(found.predicted["u"], found.exact["u"], atol=1e-5)


def test_a_flow_can_start_from_patches():
    problem = layered_rod()
    start = fp.solve(problem)
    start.model.requires_grad_(True)
    assert type(fp.solve(problem, stages=fp.GaussNewton(2), start=start).model) is fp.Model


class Corrected(nn.Module):
    """Frozen patches under a network that is trained."""

    def __init__(self, patches, network):
        super().__init__()
        self.patches, self.network = patches, network

    def forward(self, points):
        return self.patches(points) + 1e-3 * self.network(points)


def test_frozen_patches_can_be_part_of_a_module_of_ones_own(solutions, heat, path):
    model = Corrected(copy.deepcopy(solutions["marched"].model), small(heat))
    solution = fp.solve(heat, model, fp.Adam(2, points=16))
    assert_same_function(model.patches, solutions["marched"])
    solution.save(path)
    loaded = fp.load(path, heat, Corrected(fp.Patches(heat), small(heat)))
    assert_same_function(loaded.model, solution)
