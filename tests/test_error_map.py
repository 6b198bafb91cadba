"""Patches give any model its error, without a reference."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from samples import coated_plate, cooling, family, loose_end, small
from support import Formula, own_module, stated

import error_maps
import flowpinn as fp
from flowpinn.diagnostics import error_map


def bump(t, x):
    return torch.exp(-20 * ((t - 0.6) ** 2 + (x - 0.3) ** 2))


def spoilt(heat, size):
    return Formula(lambda t, x: heat.reference(t, x) + size * bump(t, x))


@pytest.mark.parametrize("size", [1, 1e-3, 1e-8])
def test_a_planted_error_is_found_at_every_point_and_the_reference_is_never_read(heat, size):
    asked = []
    problem = dataclasses.replace(heat, reference=lambda t, x: asked.append(t) or 0 * t)
    asked.clear()
    found = error_map(problem, spoilt(heat, size))
    assert not asked
    t, x = torch.from_numpy(found.points).T
    np.testing.assert_allclose(found.errors["u"], size * bump(t, x), atol=0.05 * size)
    true = size * bump(t, x).norm() / heat.reference(t, x).norm()
    assert found.l2["u"] == pytest.approx(true.item(), rel=0.05)
    assert found.converged
    assert found.uncertainty["u"] <= 0.1 * found.l2["u"]
    assert str(found) == f"The relative L2 error is {found.l2['u']:.1e} in u"


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (fp.catalog.reaction, {"model": small, "stages": fp.GaussNewton(25, points=256)}),
        (fp.catalog.schrodinger, {"model": small, "stages": fp.GaussNewton(3, points=128)}),
        (coated_plate, {"model": small, "stages": fp.GaussNewton(5, points=128)}),
        (fp.catalog.heat, {"model": small, "stages": fp.GaussNewton(8, points=128), "windows": 2}),
        (fp.catalog.heat, {"model": lambda _: own_module().float(), "stages": fp.Adam(3)}),
        (fp.catalog.heat, {"model": lambda p: fp.Patches(p, degree=5), "tolerance": 1e-3}),
    ],
    ids=["nonlinear", "system", "shape", "windows", "own float32", "patches"],
)
def test_a_trained_model_gets_its_true_error_and_stays_as_it_was(build, options):
    solution = fp.solve(build(), **options)
    before = [(p.clone(), p.requires_grad) for p in solution.model.parameters()]
    found = error_map(solution.problem, solution)
    assert found.converged
    assert found.l2 == pytest.approx({f: e.l2 for f, e in solution.errors().items()}, rel=0.1)
    for parameter, (value, is_trained) in zip(solution.model.parameters(), before, strict=True):
        assert (torch.equal(parameter, value), parameter.requires_grad) == (True, is_trained)


def test_the_unknowns_of_a_solution_are_corrected_too():
    t = np.linspace(0, 1, 20)
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "readings": fp.Data({"t": t, "u": np.exp(-3 * t)}),
    }
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})
    solution = fp.solve(problem, small, fp.GaussNewton(5, points=64))
    found = error_map(problem, solution)
    assert found.converged
    assert found.unknowns["k"] == pytest.approx(solution.unknowns["k"] - 3, rel=0.05)
    assert error_map(problem, solution.model).unknowns == {}


@pytest.mark.parametrize("root", [1.517164599, 10.938702772])
def test_of_two_solutions_it_measures_from_the_one_near_the_model(root):
    """Bratu's problem at λ = 1 has a solution for each root of θ = √2 cosh(θ/4)."""
    conditions = {
        "bratu": fp.Equation(lambda u, u_xx: u_xx + u.exp()),
        "ends": fp.Dirichlet("boundary", u=0),
    }
    model = Formula(
        lambda x: -2.02 * torch.log(torch.cosh((x - 0.5) * root / 2) / math.cosh(root / 4))
    )
    found = error_map(fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions), model)
    assert found.l2["u"] == pytest.approx(0.01, rel=0.05)


def test_a_correction_that_did_not_converge_says_so():
    with pytest.warns(fp.ConvergenceWarning, match="did not converge.*condition"):
        found = error_map(loose_end(), Formula(lambda x: x))
    assert not found.converged
    assert found.uncertainty == {"u": math.inf}
    assert str(found).startswith("NOT converged: the correction on patches did not converge")
    assert "NOT converged" in found.plot().get_legend().texts[0].get_text()
    pyplot.close("all")


def test_a_correction_that_ran_out_of_time_says_so():
    problem = fp.catalog.burgers_1d()
    with pytest.warns(fp.ConvergenceWarning, match="ran out of time"):
        assert not error_map(problem, small(problem), seconds=1e-3).converged


def test_an_error_under_what_patches_can_resolve_is_not_claimed(heat):
    with pytest.warns(fp.ConvergenceWarning, match="own error in u.*not well under"):
        found = error_map(heat, spoilt(heat, 0))
    assert not found.converged
    assert max(found.l2["u"], found.uncertainty["u"]) < 1e-9


def test_an_error_under_the_noise_of_the_data_is_not_claimed():
    solution = fp.solve(cooling(), small, fp.GaussNewton(30, points=128))
    with pytest.warns(fp.ConvergenceWarning, match="noise in the data leaves T uncertain"):
        found = error_map(cooling(), solution)
    assert found.l2["T"] < found.uncertainty["T"] < 0.01


def test_given_points_are_used_and_must_lie_in_the_domain(heat):
    found = error_map(heat, spoilt(heat, 0.1), np.array([[0.6, 0.3], [0.6, 0.4]]))
    assert found.errors["u"] == pytest.approx([0.1, 0.1 * math.exp(-0.2)], rel=1e-3)
    with pytest.raises(ValueError, match="t=2"):
        error_map(heat, spoilt(heat, 0.1), np.array([[2, 0.3]]))


def test_what_cannot_be_mapped_is_refused(heat):
    ball = stated(fp.Ball(x=0, y=0, z=0), ["u"], [fp.Equation(lambda u, lap_u: lap_u - u)])
    with pytest.raises(ValueError, match=r"a box of three.*verdict\.error"):
        error_map(ball, small(ball))
    with pytest.raises(ValueError, match="Build the model from this problem"):
        error_map(heat, small(family()))
    with pytest.raises(TypeError, match="a problem and a model"):
        error_map(heat, "heat.safetensors")
    with pytest.raises(ValueError, match="seconds"):
        error_map(heat, small(heat), seconds=0)


def test_the_plot_shows_the_signed_error_on_a_scale_centred_on_zero(heat):
    ax = error_map(heat, spoilt(heat, -0.1), 64).plot(label="flow")
    t, x = map(torch.from_numpy, np.meshgrid(*[np.linspace(0, 1, 256)] * 2))
    np.testing.assert_allclose(ax.collections[0].get_array(), -0.1 * bump(t, x), atol=1e-3)
    assert ax.collections[0].get_clim() == pytest.approx((-0.1, 0.1), rel=0.01)
    assert ax.get_title().startswith("flow, error of u, relative L2")
    pyplot.close("all")


def test_the_benchmark_measures_a_ratio_and_covers_the_catalogue(needs):
    run = error_maps.measure("heat", 3)
    assert error_maps.is_met(run)
    assert not error_maps.is_met(run | {"ratios": {"u": 2.1}})
    assert "`heat`" in error_maps.table([run])
    others = set(fp.catalog.ENTRIES) - {
        *error_maps.NAMES,
        "advection",
        "wave_1d_c",
        "poisson_2d_ms",
    }
    others -= {"rayleigh_taylor"}  # of three axes, and slow to build
    assert all(len(fp.catalog.ENTRIES[name].problem().axes) > 2 for name in others)
