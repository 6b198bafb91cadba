import dataclasses
import pickle
from functools import partial

import pytest
import torch
from support import PI, autograd_derivative, points_in, relative

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective, judge

FLOWS = {
    "plain": partial(fp.PlainFlow, 5, activation="tanh"),
    "euler": partial(fp.EulerFlow, 5, activation="wavelet"),
    "rk4": partial(fp.ODEFlow, 4),
    "dopri5": partial(fp.ODEFlow, 3, method="dopri5", rtol=1e-3),
}
HEAT = fp.Equation(lambda u_t, lap_u: u_t - lap_u)
SQUARE = fp.Box(t=(0, 1), x=(0, 1))


def problem_of(domain=SQUARE, fields="u", pde=HEAT, **conditions):
    return fp.Problem(domain, fields, {"pde": pde, **conditions})


def cooling_ends():
    return problem_of(
        start=fp.Initial(u=1),
        left=fp.Dirichlet("x_min", u=lambda t: torch.exp(-2 * t)),
        right=fp.Dirichlet("x_max", u=lambda t: torch.exp(-3 * t)),
    )


def shaken_membrane():
    def g(t, x, y):
        return 5 + torch.sin(t + x) * torch.cos(x * y - t)

    def g_t(t, x, y):
        return torch.cos(2 * t + x - x * y)

    return problem_of(
        fp.Box(x=(-1, 2), t=(1, 3), y=(0, 1)),
        pde=fp.Equation(lambda u_tt, lap_u: u_tt - lap_u),
        start=fp.Initial(u=g, u_t=g_t),
        rim=fp.Dirichlet(["x_min", "x_max", "y_max"], u=g),
    )


def steady_system():
    return problem_of(
        fp.Box(x=(0, 1), y=(0, 2)),
        ["u", "v"],
        fp.Equation(lambda lap_u, lap_v: (lap_u, lap_v)),
        walls=fp.Dirichlet("boundary", u=lambda x, y: torch.exp(x * y)),
        lid=fp.Dirichlet("y_max", v=lambda x: x),
    )


def cornered_sheet():
    return problem_of(
        fp.Box(t=(0, 1), x=(-1, 1), y=(0, 1)),
        start=fp.Initial(u=lambda x, y: x**2 * torch.exp(y * (1 - y))),
        wrap_x=fp.Periodic("x"),
        wrap_y=fp.Periodic("y"),
    )


def plucked_ring():
    return problem_of(
        pde=fp.Equation(lambda u_tt, u_xx: u_tt - u_xx),
        start=fp.Initial(u=lambda x: x * (1 - x), u_t=lambda x: (x * (1 - x)) ** 2),
        wrap=fp.Periodic("x"),
    )


def scrambled(model):
    network, generator = Network(model), torch.Generator().manual_seed(0)
    network.assign(0.5 * torch.randn(network.size, generator=generator, dtype=torch.float64))
    return model


def largest_misses(problem, model):
    objective = balanced_objective(problem, Network(fp.MLP(problem, width=2, embedding="raw")))
    sampler = fp.geometry.Sampler(fp.geometry.random_stream(fp.geometry.Stream.PROBE))
    samples = {c: s for c, s in objective.draw(4, 32, sampler).samples.items() if c.region}
    residuals = dataclasses.replace(objective, network=Network(model)).residuals(samples)
    return {term: residual.abs().max().item() for term, residual in residuals.items()}


@pytest.mark.parametrize("flow", FLOWS.values(), ids=FLOWS)
@pytest.mark.parametrize(
    "make",
    [cooling_ends, shaken_membrane, steady_system, fp.catalog.wave, fp.catalog.allen_cahn_case1],
)
def test_each_constraint_holds_for_random_weights_and_every_flow(make, flow):
    problem = make()
    assert max(largest_misses(problem, scrambled(fp.HCPINN(problem, flow=flow()))).values()) < 1e-12


@pytest.mark.parametrize("make", [cornered_sheet, plucked_ring, fp.catalog.allen_cahn_case2])
@pytest.mark.parametrize("options", [{}, {"ramp": "linear", "decay": 0, "scaled": False}])
def test_rough_starts_are_exact_and_smoothly_periodic(make, options):
    problem = make()
    model = scrambled(fp.HCPINN(problem, width=4, **options))
    assert max(largest_misses(problem, model).values()) < 1e-12
    assert not model.output.broken_seams


@pytest.mark.parametrize("make", [shaken_membrane, fp.catalog.allen_cahn_case1])
def test_the_carried_derivatives_of_the_composed_field_equal_autograd(make):
    problem = make()
    model, points = scrambled(fp.HCPINN(problem, width=4)), points_in(problem, 64)
    derivative_set = DerivativeSet(len(problem.axes), [(2, 2, 0)[: len(problem.axes)]])
    for carried, index in zip(
        model.derivatives(points, derivative_set), derivative_set.indices, strict=True
    ):
        assert relative(carried, autograd_derivative(model, points, index)) < 1e-11
    points[:, 1] *= 0.99  # the kept derivatives of ψ and φ must not outlive a change of the points
    assert relative(model.derivatives(points, derivative_set)[0], model(points)) < 1e-14


@pytest.mark.parametrize(
    ("options", "phi"),
    [
        ({"ramp": "linear"}, lambda t: t),
        ({"ramp": "saturating"}, lambda t: 1 - torch.exp(-0.1 * t)),
    ],
)
def test_unscaled_the_map_is_the_papers_formula(options, phi):
    problem = fp.catalog.kuramoto_sivashinsky()
    output, points = (
        fp.HardConstraints(problem, decay=0.1, scaled=False, **options),
        points_in(problem, 8),
    )
    t, x = points.split(1, dim=1)
    u0 = torch.cos(x / 16) * (1 + torch.sin((x - 1) / 16))
    assert relative(output(points, x), torch.exp(-0.1 * t) * u0 + phi(t) * x) < 1e-14


def test_without_decay_the_second_order_form_is_a_taylor_polynomial():
    problem = problem_of(pde=fp.Equation(lambda u_tt: u_tt), start=fp.Initial(u=lambda x: x, u_t=3))
    output = fp.HardConstraints(problem, decay=0, ramp="linear", scaled=False)
    t, x = (points := points_in(problem, 8)).split(1, dim=1)
    assert relative(output(points, x), x + 3 * t + t**2 * x) < 1e-14


def test_only_the_terms_that_are_built_in_are_dropped():
    problem = problem_of(
        start=fp.Initial(u=lambda x: torch.sin(PI * x / 2)),
        cold=fp.Dirichlet("x_min", u=0),
        insulated=fp.Neumann("x_max", u=0),
    )

    def terms(**options):
        return list(balanced_objective(problem, Network(fp.HCPINN(problem, **options))).weights)

    assert terms() == ["pde", "insulated"]
    assert terms(initial=False) == ["pde", "start", "insulated"]
    assert terms(dirichlet=False) == ["pde", "cold", "insulated"]
    solution = fp.solve(problem, fp.HCPINN(problem, width=12), fp.GaussNewton(25, points=384))
    assert solution(t=0.5, x=1)["u"] == pytest.approx(0.2912129, abs=1e-6)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (
            {"start": fp.Initial(u=1), "ends": fp.Dirichlet("boundary", u=0)},
            "'start' and 'ends'|'ends' and 'start'.*t=0, x=.*mismatch of 1",
        ),
        (
            {"start": fp.Initial(u=0, u_t=0), "ends": fp.Dirichlet("x_max", u=lambda t: 2 * t)},
            "t=0, x=1 they give u_t = 0 and 2",
        ),
        (
            {"start": fp.Initial(u=lambda x: 3 * x), "wrap": fp.Periodic("x")},
            "periodic.*mismatch of 3",
        ),
        ({"start": fp.Initial(u=0), "again": fp.Dirichlet("t_min", u=0.5)}, "mismatch of 0.5"),
    ],
)
def test_conflicting_values_are_refused_with_the_mismatch(conditions, message):
    with pytest.raises(fp.ProblemError, match=message):
        fp.HCPINN(problem_of(**conditions))


@pytest.mark.parametrize(
    "start",
    [
        lambda x: 0.5 - (x - 0.5).abs(),
        lambda x: torch.sin(PI * x) + 1e-3 * (0.3 - (x - 0.3).abs()).relu(),
        lambda x: (x - 0.5).abs() < 0.2,
        lambda x: torch.sin(PI * x.detach()),
        lambda x: (x * (1 - x)).sqrt(),
    ],
    ids=["corner", "small-corner", "step", "hidden", "infinite-slope"],
)
def test_rough_data_are_left_to_the_loss_and_a_rough_psi_is_refused(start):
    problem = problem_of(start=fp.Initial(u=start), ends=fp.Dirichlet("boundary", u=0))
    with pytest.warns(UserWarning, match="'start' is left to the loss"):
        model = fp.HCPINN(problem, width=4)
    assert list(balanced_objective(problem, Network(model)).weights) == ["pde", "start"]
    with pytest.raises(fp.ProblemError, match=r"psi: it must be smooth.*near t="):
        fp.HCPINN(problem, psi=lambda x: start(1.2 * x - 0.1), phi=lambda t: t)


@pytest.mark.parametrize(
    ("pde", "start"),
    [
        (HEAT, lambda x: torch.sin(400 * x) + torch.tanh(3000 * (x - 0.4))),
        (HEAT, lambda x: (x - 0.3).relu() ** 2),
        (fp.Equation(lambda u, u_t: u_t + u), lambda x: x > 0.5),
    ],
    ids=["steep", "jump-in-curvature", "no-derivative-in-x"],
)
def test_data_that_are_smooth_enough_are_built_in(pde, start):
    problem = problem_of(pde=pde, start=fp.Initial(u=start))
    assert largest_misses(problem, fp.HCPINN(problem, width=4))["start"] < 1e-12


def test_a_used_model_can_be_pickled():
    problem = problem_of(start=fp.Initial(u=1))
    model, points = fp.HCPINN(problem, width=4), points_in(problem, 4)
    stack = model.derivatives(points, DerivativeSet(2))
    assert torch.equal(
        pickle.loads(pickle.dumps(model)).derivatives(points, DerivativeSet(2)), stack
    )


PRINTED = {
    "psi": lambda t, x: torch.exp(-t) * x**2 * torch.cos(PI * x),
    "phi": lambda t: t,
    "scaled": False,
}


def test_the_seam_of_the_printed_ansatz_is_detected():
    problem = fp.catalog.allen_cahn_case1()
    ((corner,),) = fp.HardConstraints(problem).seam_jumps.values()
    assert corner.jumps[1] == pytest.approx(4)

    biased = fp.Model(
        problem, fp.PeriodicEmbedding(problem), output=fp.HardConstraints(problem, **PRINTED)
    )
    assert judge(problem, Network(biased)).residuals["wrap.u_x"] > 1
    with pytest.raises(fp.ProblemError, match=r"breaks 'wrap\.u_x' by up to 4,"):
        fp.solve(problem, biased)

    penalised = balanced_objective(problem, Network(fp.HCPINN(problem, **PRINTED)))
    assert list(penalised.weights) == ["phases", "wrap.u", "wrap.u_x"]


def test_the_default_passes_well_under_the_bias_of_the_printed_ansatz():
    problem = fp.catalog.allen_cahn_case1()
    solution = fp.solve(problem, fp.HCPINN(problem), fp.GaussNewton(60))
    assert solution.errors()["u"].l2 < 1.2e-3 / 4


def test_a_psi_and_phi_of_ones_own_train_and_come_back_through_the_argument(heat, tmp_path):
    build = partial(
        fp.HCPINN, width=10, psi=lambda x: torch.sin(PI * x), phi=lambda t, x: t * x * (1 - x)
    )
    solution = fp.solve(heat, build, fp.GaussNewton(15, points=256))
    assert list(solution.history.losses) == ["diffusion"]
    solution.save(tmp_path / "own")
    with pytest.raises(fp.SolutionFileError, match="code of your own"):
        fp.load(tmp_path / "own", heat)
    assert fp.load(tmp_path / "own", heat, build(heat)).errors()["u"].l2 < 1e-5


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_model_for_other_data_is_refused(heat, dtype):
    other = dataclasses.replace(heat, conditions={**heat.conditions, "start": fp.Initial(u=0)})
    with pytest.raises(fp.ProblemError, match="breaks 'start'"):
        fp.solve(heat, fp.HCPINN(other, dtype=dtype))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decay": 0}, "decay must be"),
        ({"decay": -1, "ramp": "linear"}, "decay must be"),
        ({"ramp": "t"}, "ramp must be"),
        ({"psi": 0}, "give both"),
        ({"psi": lambda u: u, "phi": 1}, "psi: it may depend only on t, x"),
        ({"psi": {"v": 0}, "phi": {"v": 1}}, "key of psi"),
    ],
)
def test_a_bad_option_is_named(heat, options, message):
    with pytest.raises(ValueError, match=message):
        fp.HCPINN(heat, **options)


def exact_pieces(problem):
    """The boundaries on which a hard model with random weights matches the reference."""
    model, domain = fp.HCPINN(problem, width=4), problem.domain
    assert model(points_in(problem, 64)).isfinite().all()
    sampler, exact = Sampler(random_stream(Stream.PROBE)), set()
    for name, region in domain.boundaries.items():
        points = domain.sample(region, 32, sampler).points
        if (model(points)[:, 0] - problem.reference_values(points)["u"]).abs().max() < 1e-12:
            exact.add(name)
    return {name for name in exact if "." not in name}


PLATE = fp.Box(x=(-1, 1), y=(-1, 1))
SIDES = {"x_min", "x_max", "y_min", "y_max"}


@pytest.mark.parametrize(
    ("shape", "on", "built_in"),
    [
        (PLATE - fp.Ball(x=0, y=0, radius=0.8), "boundary", {"box", *SIDES}),
        (PLATE - fp.Box(x=(-0.8, 0.8), y=(-0.8, 0.8), name="hole"), "hole.x_max", set()),
        (PLATE - fp.Box(x=(-0.5, 1), y=(-0.5, 1)), "boundary", {"x_min", "y_min"}),
        (fp.Ball(x=2, y=0, name="r_max"), "r_max", set()),
        (fp.Ball(x=2, y=0) * fp.Box(z=(0, 1)), "boundary", {"box", "z_min", "z_max"}),
        (
            fp.Box(x=(1, 2), y=(0, 1), name="left") | fp.Box(x=(2, 3), y=(0, 1)),
            "left",
            {"x_min"},
        ),
    ],
    ids=["hole", "face of a hole", "bracket", "disc", "cylinder", "half of a face"],
)
def test_on_a_shape_only_the_start_and_whole_flat_faces_are_built_in(shape, on, built_in):
    def undefined_near_the_origin(t, x, y):
        return torch.log(x**2 + y**2 - 0.2) + t

    conditions = {
        "pde": HEAT,
        "start": fp.Initial(u=undefined_near_the_origin),
        "walls": fp.Dirichlet(on, u=undefined_near_the_origin),
    }
    domain = shape * fp.Box(t=(0, 1))
    problem = fp.Problem(domain, "u", conditions, reference=undefined_near_the_origin)
    assert exact_pieces(problem) == {"t_min", *built_in}
