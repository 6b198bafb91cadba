"""Each entry can be solved, and its reference solves the problem that it states."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from support import Formula, points_in

import flowpinn as fp
from flowpinn.catalog._random_medium import gaussian_field, two_materials
from flowpinn.derivatives.derivative_set import step_down
from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective, check_fit
from flowpinn.problem import State
from flowpinn.problem.constraints import Continuity
from flowpinn.reference.plane import OnPeriodicPlane
from flowpinn.training.given_weights import GivenWeights
from flowpinn.training.plan import plan

REFINEMENTS = {  # coarse enough to be quick
    "poisson_2d_c": 0.4,
    "poisson_2d_cg": 0.5,
    "poisson_2d_ms": 0.5,
    "heat_2d_cg": 0.5,
    "ns_2d_c": 0.4,
    "ns_2d_cg": 0.4,
    "cavity": 0.4,
    "ginzburg_landau": 0.5,
    "rayleigh_taylor": 0.5,
    "wave_2d_cg": 0.4,
    "poisson_3d_cg": 0.6,
    "burgers_2d": 0.3,
    "gray_scott_2d": 0.4,
}
INSULATED = ("poisson_3d_cg", "wave_2d_cg")


def coarse(name, **parameters):
    form = {"form": "strong"} if name == "poisson_2d_ms" else {}  # the reference has no ψ
    problem = getattr(fp.catalog, name)(**parameters, **form)
    reference = problem.reference.refined(REFINEMENTS[name])
    if name == "heat_2d_cg":  # quadratic elements have poor second derivatives
        solver = dataclasses.replace(reference.solver, degree=3)
        reference = dataclasses.replace(reference, solver=solver)
    return dataclasses.replace(problem, reference=reference)


WITH_RECIPES = [name for name, entry in fp.catalog.ENTRIES.items() if entry.model is not None]
# By entry, the error of the tuned flow that the default has replaced, as the median over seeds.
TO_BEAT = {
    "convection": 4.5e-7,
    "advection": 1.1e-7,
    "reaction": 1.3e-7,
    "wave": 3.3e-8,
    "wave_1d_c": 2.4e-8,
    "heat": 3.3e-10,
    "allen_cahn": 7.6e-6,
    "allen_cahn_case1": 6.8e-6,
    "allen_cahn_case2": 4.2e-6,
    "cahn_hilliard": 1.8e-5,
    "kuramoto_sivashinsky": 1.5e-6,
    "gray_scott": 5.2e-8,
    "schrodinger": 2.7e-8,
    "kdv": 6.4e-7,
    "burgers_1d": 4.9e-6,
    "poisson_2d_c": 6.3e-5,
    "poisson_2d_cg": 2.7e-4,
    "poisson_2d_ms": 5.8e-3,
    "ns_2d_c": 9.7e-4,
    "ns_2d_cg": 1.3e-3,
    "cavity": 1.5e-2,
    "heat_2d_cg": 5.4e-3,
}
QUICK = ("convection", "reaction", "wave", "heat")


def test_every_entry_has_a_recipe_or_an_error_to_beat():
    assert sorted([*WITH_RECIPES, *TO_BEAT]) == sorted(fp.catalog.ENTRIES)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in TO_BEAT]
)
def test_the_default_beats_the_recipe_that_it_replaced(name, needs):
    solution = fp.catalog.ENTRIES[name].solve(**needs(name))
    assert isinstance(solution.model, fp.Patches)
    assert solution.converged or name in ("poisson_2d_ms", "heat_2d_cg")  # nor were their recipes
    assert max(errors.l2 for errors in solution.errors().values()) < TO_BEAT[name]


@pytest.mark.parametrize("name", WITH_RECIPES)
def test_the_recipe_fits_its_problem_and_a_step_of_it_descends(name, needs):
    entry = fp.catalog.ENTRIES[name]
    problem = entry.problem(**needs(name))
    network = Network(entry.model(problem, seed=0))
    check_fit(problem, network)
    weights = entry.weights() if callable(entry.weights) else entry.weights or {}
    objective = GivenWeights(problem, weights).applied(balanced_objective(problem, network))
    assert plan(entry.stages, objective) == list(entry.stages)
    batch = objective.draw(32, 16, Sampler(random_stream(Stream.PROBE)))
    before = objective.loss(batch).item()
    dataclasses.replace(entry.stages[0], points=32).start(objective).step(batch)
    assert objective.loss(batch) < 0.9 * before


@pytest.mark.parametrize("name", ["burgers_1d", "heat_2d_ms", "heat_nd", "poisson_nd", "wave_1d_c"])
def test_a_closed_form_meets_every_condition(name):
    problem = getattr(fp.catalog, name)()
    network, sampler = Network(Formula(problem.reference)), Sampler(random_stream(Stream.PROBE))
    for constraint in problem.constraints:
        state = network.state(constraint.sample(64, sampler), constraint.derivative_set)
        assert all(r.abs().max() < 1e-10 for r in constraint.residuals(state).values())


@pytest.mark.parametrize("name", [name for name in REFINEMENTS if name not in INSULATED])
def test_a_computed_reference_meets_the_conditions_by_finite_differences(name, needs):
    """A wrong sign or coefficient leaves a residual as large as the parts that should cancel."""
    problem, sampler = coarse(name, **needs(name)), Sampler(random_stream(Stream.PROBE))
    steps, inside = 1e-3 * problem.domain.half_widths, points_in(problem, 256)
    sizes = {field: u.std() for field, u in problem.reference_values(inside).items()}

    def derivative(points, index):
        if not any(index):
            known = problem.reference_values(points)
            return torch.stack([known.get(f, 0 * points[:, 0]) for f in problem.fields], dim=1)
        lower, axis = step_down(index)
        shift = steps * torch.eye(len(index))[axis]
        ahead, behind = derivative(torch.cat([points + shift, points - shift]), lower).chunk(2)
        return (ahead - behind) / (2 * steps[axis])

    for constraint in problem.constraints:
        if isinstance(constraint, Continuity) or any(
            problem.fields[s.field] not in sizes for s in constraint.symbols
        ):
            continue
        sample = constraint.sample(128, sampler)
        stack = torch.stack(
            [derivative(sample.points, i) for i in constraint.derivative_set.indices]
        )
        for term, (residual, partials) in constraint.linearise(
            State(sample, constraint.derivative_set, stack)
        ).items():
            parts = (partials * stack).abs().sum(dim=(0, 2)) + bool(constraint.region) * min(
                sizes.values()
            )
            shares = (residual.abs() / parts)[parts > parts.mean() / 3]
            # Differences across a corner or a front of the reference spoil a few points inside.
            assert shares.median() < 0.025, term
            assert shares.quantile(0.9) < 0.15 if constraint.is_equation else shares.max() < 0.1, (
                term
            )


def test_an_insulated_cube_absorbs_what_its_source_gives():
    problem = coarse("poisson_3d_cg")
    equation, points = problem.constraints[0], points_in(problem, 2**14)
    stack = points.new_zeros(len(equation.derivative_set), len(points), 1)
    state = State(Sample.inside(points), equation.derivative_set, stack)
    supplied = equation.residuals(state)["screened"].mean()
    stack[0, :, 0] = problem.reference_values(points)["u"]
    assert abs(equation.residuals(state)["screened"].mean() / supplied) < 0.02


def test_a_wave_in_a_closed_square_keeps_its_mass():
    problem = coarse("wave_2d_cg")
    _, x, y = points_in(problem, 2**14).T
    density = problem.conditions["wave"].residual(x, y, u_tt=1, lap_u=0)
    first, last = (problem.reference(t, x, y)[0] for t in (0, 5))
    assert np.average(last, weights=density) == pytest.approx(
        np.average(first, weights=density), rel=0.02
    )
    assert last.mean() != pytest.approx(first.mean(), rel=0.1)


def slope(function, at, axis, step):
    ahead, behind = (
        function(*(x + s * (a == axis) for a, x in enumerate(at))) for s in (step, -step)
    )
    return (ahead - behind) / (2 * step)


def test_the_plumes_momentum_lacks_only_a_gradient():
    """The reference has no pressure, so the residuals without one must have no curl."""
    problem = coarse("rayleigh_taylor")

    def residuals(*at):
        names = {"p_x": 0, "p_y": 0, "theta": problem.reference(*at)["theta"]}
        for field in "uv":
            value = partial(lambda field, *x: problem.reference(*x)[field], field)
            slopes = [partial(lambda a, f, *x: slope(f, x, a, 1e-3), a, value) for a in range(3)]
            names |= {f"{field}_{axis}": f(*at) for axis, f in zip("txy", slopes, strict=True)}
            names |= {
                field: value(*at),
                f"lap_{field}": sum(slope(slopes[a], at, a, 1e-3) for a in (1, 2)),
            }
        return problem.conditions["momentum"].residual(**names)

    at = [np.full(32, 5.0), *points_in(problem, 32).numpy().T[1:]]
    v_x = slope(lambda *x: residuals(*x)["v"], at, 1, 1e-3)
    u_y = slope(lambda *x: residuals(*x)["u"], at, 2, 1e-3)
    assert np.linalg.norm(v_x - u_y) < 0.05 * np.linalg.norm(v_x)


def test_the_blocks_reference_has_one_flux_on_both_sides_of_each_joint(needs):
    problem = coarse("poisson_2d_ms", **needs("poisson_2d_ms"))
    for joint in problem.interfaces:
        sample = joint.sample(32, Sampler(random_stream(Stream.PROBE)))
        at = (
            sample.points
            + 2e-5 * sample.normals * torch.tensor([-1, 1]).repeat_interleave(32)[:, None]
        ).T
        u_n = sum(
            sample.normals[:, a].numpy() * slope(lambda *x: problem.reference(*x)[0], at, a, 1e-5)
            for a in range(2)
        )
        flux = problem.conditions[joint.name].quantities["flux"](
            *sample.points.T, torch.tensor(u_n)
        )
        assert torch.sub(*flux.chunk(2)).abs().mean() < 0.02 * flux.abs().mean()


def test_the_blocks_energy_form_has_the_solution_of_the_strong_one(needs):
    problem = fp.catalog.poisson_2d_ms(**needs("poisson_2d_ms"))
    problem = dataclasses.replace(problem, reference=problem.reference.refined(0.3))
    model = fp.ResPINN(problem, width=12, blocks=1, breaks=problem.breaks)
    assert fp.solve(problem, model, fp.GaussNewton(25, points=768)).errors()["u"].l2 < 0.1


def test_the_random_medium_has_its_check_values():
    g = gaussian_field()
    assert [g[0, 0], g[100, 200], g[200, 100]] == pytest.approx(
        [0.972631, -0.996417, 1.2709], abs=1e-6
    )
    assert (g > 0).sum() == 34075
    x = torch.tensor([200, 100], dtype=torch.float64) / 255 * 2 - 1
    assert two_materials(12, (-1, 1))(x, x.flip(0)).tolist() == [1, 12]


def test_burgers_has_its_check_values():
    t, x = torch.tensor([[0.5, 1], [0.5, 0.02]], dtype=torch.float64)
    assert fp.catalog.burgers_1d().reference(t, x) == pytest.approx([-0.59277, -0.706082], abs=1e-6)
    start = fp.catalog.burgers_2d().conditions["start"].values
    assert [start[f](0 * x, 0 * x)[0] for f in "uv"] == pytest.approx(
        [0.609343, 1.394456], abs=1e-6
    )


def test_smoothing_reaches_burgers_equation_and_not_its_reference():
    smoothed, viscous = fp.catalog.burgers_2d(smoothing=0.004), fp.catalog.burgers_2d(0.005)
    ours, theirs = (p.conditions["momentum"].residual(*range(10)) for p in (smoothed, viscous))
    assert ours == pytest.approx(theirs)
    assert smoothed.reference.solver.diffusivities == [1e-3, 1e-3]


def test_the_spectral_references_have_their_check_values():
    (kdv,) = fp.catalog.kdv().reference(1, [-0.5, 0, 0.5])
    assert kdv == pytest.approx([-0.221982, -0.65159, -0.441631], abs=1e-6)
    u, v = coarse("ginzburg_landau").reference(1, [0.25, 0.5], 0)
    assert u + 1j * v == pytest.approx([-0.02953 + 0.93752j, 0.77251 + 0.44631j], abs=2e-3)
    x = np.linspace(-1, 1, 200, endpoint=False)
    means = np.mean(coarse("gray_scott_2d").reference(200, x[:, None], x), axis=(1, 2))
    assert means == pytest.approx([0.988457, 0.004774], abs=2e-4)


def test_the_plume_rises_as_in_a_coarse_solution_by_another_method():
    reference = coarse("rayleigh_taylor").reference
    tips = [
        brentq(lambda y, t=t: reference(t, 0.5, y)["theta"] - 0.5, 0.9, 1.9)
        for t in (1.25, 3.25, 5.25)
    ]
    assert tips == pytest.approx([1.04, 1.25, 1.67], abs=0.02)


def test_a_drifting_plane_gives_burgers_own_solution():
    """Along x alone, it is the equation of `burgers_1d`, carried off at speed 3."""
    plane = OnPeriodicPlane(
        space=[(-1, 1), (0, 1)],
        initial=lambda x, y: [3 - np.sin(np.pi * x), 0 * y],
        diffusivities=[0.1, 0.1],
        drift=(3, 0),
        points=64,
        spans=[(0.25, 12), (1, 12)],
        stride=3,
    )
    t, x = points_in(fp.catalog.burgers_1d(), 256).T
    exact = 3 + fp.catalog.burgers_1d(0.1).reference(t, x - 3 * t)
    assert plane(t, x, 0.3)[0] == pytest.approx(exact.numpy(), abs=5e-4)


def test_the_random_mediums_reference_keeps_the_balance_of_its_problem():
    """In weak form: against a test function w, the divergence of q becomes -q·∇w."""
    problem = fp.catalog.heat_2d_vc()
    reference, (_, x, y) = problem.reference.refined(0.25), points_in(problem, 4096).T
    at = [torch.full_like(x, 0.15), x, y]

    def w(t, x, y):
        return torch.sin(np.pi * x) * torch.sin(5 * np.pi * y)

    u_t, u_x, u_y = (
        slope(lambda *x: torch.tensor(reference(*x)["u"]), at, a, 1e-4) for a in range(3)
    )
    fourier, balance = (problem.conditions[name].residual for name in ("fourier", "balance"))
    at_zero, at_one = (fourier(x, y, q, q, u_x, u_y) for q in (0, 1))
    qx, qy = (at_zero[axis] / (at_zero[axis] - at_one[axis]) for axis in "xy")
    source = balance(*at, 0, 0, 0)
    weak = balance(*at, u_t, 0, 0) * w(*at) + sum(
        (source - balance(*at, 0, 2 - a, a - 1)) * q * slope(w, at, a, 1e-4)
        for a, q in ((1, qx), (2, qy))
    )
    assert abs(weak.mean() / (source * w(*at)).mean()) < 0.02
