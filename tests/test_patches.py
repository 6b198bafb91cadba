"""The default solve on one or two axes, for every kind of problem, against closed forms."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import optimize, special
from support import PI, Formula, growth, points_in, readings, stated, true_error
from torch import cos, exp, sin, where

import flowpinn as fp
from flowpinn.problem.expression import by_names

LINE, SPAN = fp.Box(x=(0, 1)), fp.Box(t=(0, 1))
SQUARE, STRIP = fp.Box(x=(0, 1), y=(0, 1)), fp.Box(t=(0, 1), x=(0, 1))
DISC = fp.Ball(x=0, y=0, radius=1)
HEAT, LAPLACE = fp.Equation(lambda u_t, u_xx: u_t - 0.1 * u_xx), fp.Equation(lambda lap_u: lap_u)


def assert_solved(problem, *model, tolerance=1e-6, **options):
    solution = fp.solve(problem, *model, tolerance=tolerance, **options)
    assert isinstance(solution.model, fp.Patches)
    assert solution.converged, solution
    assert true_error(solution) < 3 * tolerance
    return solution


def harmonic(x, y):
    return exp(2 * x) * sin(2 * y + 1)


def walled(domain, equation, exact, *others, fields=("u",)):
    """With the exact values on the whole boundary."""
    walls = fp.Dirichlet("boundary", u=exact)
    return stated(domain, fields, [equation, walls, *others], exact)


def orbit():
    def gravity(p, q, p_tt, q_tt):
        return p_tt + p / (p**2 + q**2) ** 1.5, q_tt + q / (p**2 + q**2) ** 1.5

    conditions = [fp.Equation(gravity), fp.Initial(p=1, q=0, p_t=0, q_t=1)]
    return stated(fp.Box(t=(0, 20)), ["p", "q"], conditions, lambda t: (cos(t), sin(t)))


def algebraic():
    """One field has no derivative, and so no initial value."""
    system = fp.Equation(lambda u, v, u_t: (u_t + v, v - u**2))
    return stated(
        SPAN, ["u", "v"], [system, fp.Initial(u=1)], lambda t: (1 / (1 + t), (1 + t) ** -2)
    )


def acoustics():
    def exact(t, x):
        return cos(PI * t) * sin(PI * x), -sin(PI * t) * cos(PI * x)

    conditions = [
        fp.Equation(lambda u_t, u_x, p_t, p_x: (u_t + p_x, p_t + u_x)),
        fp.Initial(u=lambda x: sin(PI * x), p=0),
        fp.Dirichlet("boundary", u=0),
    ]
    return stated(STRIP, ["u", "p"], conditions, exact)


def kovasznay(reynolds=40):
    """Steady Navier-Stokes, whose pressure is fixed at one point."""
    rate = reynolds / 2 - math.hypot(reynolds / 2, 2 * PI)

    def exact(x, y):
        wake = exp(rate * x)
        return 1 - wake * cos(2 * PI * y), rate / 2 / PI * wake * sin(2 * PI * y), -(wake**2) / 2

    def flow(u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
        along = u * u_x + v * u_y + p_x - lap_u / reynolds
        return along, u * v_x + v * v_y + p_y - lap_v / reynolds, u_x + v_y

    walls = fp.Dirichlet("boundary", u=lambda x, y: exact(x, y)[0], v=lambda x, y: exact(x, y)[1])
    level = fp.Pin({"x": 0.5, "y": 0.5}, p=-math.exp(rate) / 2)
    return stated(SQUARE, ["u", "v", "p"], [fp.Equation(flow), walls, level], exact)


def of_order(order):
    """The derivative of that order is given, with the lower half of the others at both ends."""

    def derivative(k):
        return lambda x: 5**k * sin(5 * x + k * PI / 2)

    def name(k):
        return f"u_{'x' * k}" if k else "u"

    equation = by_names(["x", name(order)], lambda x, highest: highest - derivative(order)(x))
    ends = [
        fp.Dirichlet(end, **{name(k): derivative(k) for k in range(count)})
        for end, count in (("x_min", (order + 1) // 2), ("x_max", order // 2))
        if count
    ]
    return stated(LINE, ["u"], [fp.Equation(equation), *ends], derivative(0))


def clamped_plate():
    def bending(u_xxxx, u_xxyy, u_yyyy):
        return u_xxxx + 2 * u_xxyy + u_yyyy

    def exact(x, y):
        return x * harmonic(x, y)

    slopes = [
        fp.Dirichlet(["x_min", "x_max"], u_x=lambda x, y: (1 + 2 * x) * harmonic(x, y)),
        fp.Dirichlet(["y_min", "y_max"], u_y=lambda x, y: 2 * x * harmonic(x, y + PI / 4)),
    ]
    return walled(SQUARE, fp.Equation(bending), exact, *slopes)


def dispersion():
    conditions = [
        fp.Equation(lambda u_t, u_xxx: u_t + 0.01 * u_xxx),
        fp.Initial(u=lambda x: sin(2 * PI * x)),
        fp.Periodic("x"),
    ]
    return stated(STRIP, ["u"], conditions, lambda t, x: sin(2 * PI * x + 0.08 * PI**3 * t))


def exchange():
    conditions = [
        LAPLACE,
        fp.Robin("x_max", u=(3, 1, lambda x, y: 5 * harmonic(x, y))),
        fp.Neumann("x_min", u=lambda x, y: -2 * harmonic(x, y)),
        fp.Neumann("y_max", u=lambda x, y: 2 * harmonic(x, y + PI / 4)),
        fp.Neumann("y_min", u=lambda x, y: -2 * harmonic(x, y + PI / 4)),
    ]
    return stated(SQUARE, ["u"], conditions, harmonic)


def quench():
    """A uniform slab meets a Robin wall, so its start and its wall disagree."""
    roots = torch.tensor(
        [
            optimize.brentq(lambda b: b * math.sin(b) - 5 * math.cos(b), k * PI, (k + 0.5) * PI)
            for k in range(1000)
        ],
        dtype=torch.float64,
    )[:, None]

    def exact(t, x):
        sizes = 4 * sin(roots) / (2 * roots + sin(2 * roots))
        return (sizes * exp(-0.1 * roots**2 * t) * cos(roots * x)).sum(dim=0)

    walls = [fp.Neumann("x_min", u=0), fp.Robin("x_max", u=(5, 1, 0))]
    return stated(STRIP, ["u"], [HEAT, fp.Initial(u=1), *walls], exact)


def curved_exchange():
    def exact(x, y):
        return x**3 - 3 * x * y**2

    rim = fp.Robin("boundary", u=(2, 1, lambda x, y: 5 * exact(x, y)))
    return stated(DISC, ["u"], [LAPLACE, rim], exact)


def periodic_in_space():
    def exact(x, y):
        return sin(2 * PI * x + 1) * exp(-2 * PI * y)

    return stated(SQUARE, ["u"], [LAPLACE, fp.Periodic("x"), *ends_of("y", exact)], exact)


def ends_of(axis, exact):
    return [fp.Dirichlet([f"{axis}_min", f"{axis}_max"], u=exact)]


def periodic_in_time():
    """The ground under a daily cycle, which has no start."""
    k = (PI / 0.1) ** 0.5

    def exact(t, x):
        return exp(-k * x) * cos(2 * PI * t - k * x)

    return walled(STRIP, HEAT, exact, fp.Periodic("t"))


def pinned_on_a_line():
    conditions = [
        fp.Equation(lambda u, u_x, y: u_x - y * u),
        fp.Pin({"x": 0.37}, u=lambda y: cos(3 * y)),
    ]
    return stated(SQUARE, ["u"], conditions, lambda x, y: cos(3 * y) * exp(y * (x - 0.37)))


def pinned_at_a_point():
    def exact(x, y):
        return cos(PI * x) * cos(2 * PI * y)

    conditions = [
        fp.Equation(lambda x, y, lap_u: lap_u + 5 * PI**2 * exact(x, y)),
        fp.Neumann("boundary", u=0),
        fp.Pin({"x": 0.3, "y": 0.6}, u=exact),
    ]
    return stated(SQUARE, ["u"], conditions, exact)


def radiating():
    conditions = [
        fp.Equation(lambda u_xx: u_xx),
        fp.Dirichlet("x_min", u=18),
        fp.Equation(lambda u, u_n: u_n + u**4, on="x_max"),
    ]
    return stated(LINE, ["u"], conditions, lambda x: 18 - 16 * x)


def storing_wall():
    """A wall with a heat capacity of its own."""

    def exact(t, x):
        return exp(-0.4 * t) * sin(2 * x)

    conditions = [
        HEAT,
        fp.Initial(u=exact),
        fp.Dirichlet("x_min", u=0),
        fp.Equation(lambda u_t, u_x: u_t + 0.2 * math.tan(2) * u_x, on="x_max"),
    ]
    return stated(STRIP, ["u"], conditions, exact)


def inclusion(k=100.0, radius=0.4):
    """A disc that conducts better, in a uniform gradient."""

    def level(x, y):
        return x**2 + y**2 - radius**2

    def exact(x, y):
        outside = 1 - (k - 1) / (k + 1) * radius**2 / (x**2 + y**2)
        return x * where(level(x, y) < 0, 2 / (k + 1), outside)

    joint = fp.Interface(level, flux=lambda x, y, u_n: where(level(x, y) < 0, k, 1.0) * u_n)
    equation = fp.Equation(lambda x, y, lap_u: where(level(x, y) < 0, k, 1.0) * lap_u)
    return walled(fp.Box(x=(-1, 1), y=(-1, 1)), equation, exact, joint)


def moving_interface():
    """A profile that travels with the joint of two materials."""

    def level(t, x):
        return x - 0.3 - 0.4 * t

    def k(t, x):
        return where(level(t, x) < 0, 1.0, 0.25).to(x)

    def exact(t, x):
        return exp(-0.4 * level(t, x) / k(t, x))

    equation = fp.Equation(lambda t, x, u_t, u_xx: u_t - k(t, x) * u_xx)
    joint = fp.Interface(level, flux=lambda t, x, u_x: k(t, x) * u_x)
    return walled(STRIP, equation, exact, joint, fp.Initial(u=exact))


def disc_source():
    def squared(x, y):
        return ((x - 0.45) ** 2 + (y - 0.55) ** 2) / 0.2**2

    def exact(x, y):
        return where(squared(x, y) < 1, 1 - squared(x, y), -squared(x, y).log())

    source = fp.Equation(lambda x, y, lap_u: lap_u + where(squared(x, y) < 1, 100.0, 0.0))
    return walled(SQUARE, source, exact)


def family_in_time():
    conditions = [fp.Equation(lambda k, u, u_t: u_t + k * u), fp.Initial(u=1)]
    return stated(SPAN * fp.Parameters(k=(1, 20)), ["u"], conditions, lambda t, k: exp(-k * t))


def family_in_space():
    equation = fp.Equation(lambda k, u, u_xx: u_xx - k**2 * u)
    return walled(LINE * fp.Parameters(k=(1, 20)), equation, lambda x, k: exp(-k * x))


def in_physical_units():
    """Nanometres, microseconds, and a millikelvin on top of room temperature."""

    def exact(t, x):
        return 293 + 1e-3 * exp(-1e-10 * (PI / 5e-8) ** 2 * t) * sin(PI * x / 5e-8)

    equation = fp.Equation(lambda u_t, u_xx: 2e6 * u_t - 2e-4 * u_xx)
    return walled(fp.Box(t=(0, 5e-6), x=(0, 5e-8)), equation, exact, fp.Initial(u=exact))


def long_strip(insulated):
    """A thousand times as long as it is wide, with all that happens across it at one end."""

    def exact(x, y):
        return x / 1000 + exp(-PI * x) * (cos(PI * y) if insulated else sin(PI * y))

    kind = partial(fp.Neumann, u=0) if insulated else partial(fp.Dirichlet, u=lambda x: x / 1000)
    conditions = [LAPLACE, *ends_of("x", exact), kind(["y_min", "y_max"])]
    return stated(fp.Box(x=(0, 1000), y=(0, 1)), ["u"], conditions, exact)


def bratu(load=3.0, upper=False):
    """It has two solutions up to a load of 3.51, and none past that."""
    conditions = [fp.Equation(lambda u, u_xx: u_xx + load * u.exp()), fp.Dirichlet("boundary", u=0)]
    bracket = (4.8, 30) if upper else (0, 4.8)
    root = optimize.brentq(lambda a: a - (2 * load) ** 0.5 * math.cosh(a / 4), *bracket)

    def exact(x):
        return 2 * (math.cosh(root / 4) / torch.cosh(root * (x - 0.5) / 2)).log()

    return stated(LINE, ["u"], conditions, exact)


def standing_front():
    """Burgers' equation, with ends that hold its front at a known place."""
    conditions = [
        fp.Equation(lambda u, u_x, u_xx: u * u_x - 0.01 * u_xx),
        fp.Dirichlet("x_min", u=0),
        fp.Dirichlet("x_max", u=-math.tanh(50)),
    ]
    return stated(LINE, ["u"], conditions, lambda x: -torch.tanh(50 * x))


def minimal_surface():
    def curvature(u_x, u_y, u_xx, u_xy, u_yy):
        return (1 + u_y**2) * u_xx - 2 * u_x * u_y * u_xy + (1 + u_x**2) * u_yy

    domain = fp.Box(x=(-1.3, 1.3), y=(-1.3, 1.3))
    return walled(domain, fp.Equation(curvature), lambda x, y: (cos(x) / cos(y)).log())


def steep_conductivity():
    """It grows four hundred times from one end to the other."""
    equation = fp.Equation(lambda u, u_x, u_xx: exp(u) * (u_xx + u_x**2))
    return walled(LINE, equation, lambda x: (1 + 400 * x).log())


PROBLEMS = [
    *(orbit, algebraic, acoustics, kovasznay, clamped_plate, dispersion),
    *(exchange, quench, curved_exchange, periodic_in_space, periodic_in_time),
    *(pinned_on_a_line, pinned_at_a_point, radiating, storing_wall),
    *(inclusion, moving_interface, disc_source, family_in_time, family_in_space),
    *(in_physical_units, bratu, standing_front, minimal_surface, steep_conductivity),
]


@pytest.mark.parametrize("make", PROBLEMS)
def test_each_kind_of_problem_is_solved_to_its_tolerance(make):
    assert_solved(make())


@pytest.mark.parametrize("order", range(1, 9))
def test_each_order_is_solved(order):
    assert_solved(of_order(order))


SHAPES = {
    "disc": DISC,
    "hole": SQUARE - fp.Ball(x=0.4, y=0.55, radius=0.2),
    "pinhole": SQUARE - fp.Ball(x=0.4, y=0.55, radius=1e-3),
    "slivers at the walls": SQUARE - fp.Ball(x=0.5, y=0.5, radius=0.4999),
    "slivers at the faces": SQUARE - fp.Ball(x=0.5, y=0.5, radius=0.2500001),
    "thin ring": DISC - fp.Ball(x=0, y=0, radius=0.98),
    "two discs": DISC | fp.Ball(x=1.2, y=0.3, radius=0.5),
    "apart": SQUARE | fp.Ball(x=-1, y=0.3, radius=0.5),
    "needle": fp.Polygon(x=[0, 1, 1], y=[0, 0.99, 1]),
    "ell": SQUARE - fp.Box(x=(0.3, 2), y=(0.6, 2)),
}


@pytest.mark.parametrize("domain", SHAPES.values(), ids=SHAPES)
def test_each_shape_is_solved(domain):
    assert_solved(walled(domain, LAPLACE, harmonic))


def test_the_singularity_of_a_corner_is_resolved_with_little_work(monkeypatch):
    monkeypatch.setattr("flowpinn.adaptive.budget._MOST_WORK", 5.0)

    def exact(x, y):
        angle = torch.atan2(x - y, -x - y)
        return (x**2 + y**2) ** (1 / 3) * cos(2 / 3 * angle)

    ell = fp.Box(x=(-1, 1), y=(-1, 1)) - fp.Box(x=(0, 2), y=(0, 2))
    assert_solved(walled(ell, LAPLACE, exact), tolerance=1e-5)


@pytest.mark.parametrize("insulated", [False, True], ids=["held", "insulated"])
def test_an_aspect_ratio_of_a_thousand_is_right_at_its_end_too(insulated):
    problem = long_strip(insulated)
    x, y = torch.tensor([[0.1, 0.5, 2], [0.2, 0.9, 0.3]], dtype=torch.float64)
    found = assert_solved(problem)(x=x, y=y)["u"]
    assert found == pytest.approx(problem.reference(x, y), abs=1e-4)


def test_a_drum_has_the_first_zero_of_bessel_s_function():
    conditions = [
        fp.Equation(lambda k, u, lap_u: lap_u + k**2 * u),
        fp.Dirichlet("boundary", u=0),
        fp.Pin({"x": 0, "y": 0}, u=1),
    ]
    problem = stated(DISC, ["u"], conditions, unknowns={"k": fp.Unknown(2.0)})
    solution = fp.solve(problem, tolerance=1e-5)
    assert solution.converged, solution
    assert solution.unknowns["k"] == pytest.approx(special.jn_zeros(0, 1)[0], rel=1e-5)


@pytest.mark.parametrize("make", [bratu, exchange, storing_wall])
@pytest.mark.parametrize("flow", [fp.EulerFlow, fp.ODEFlow])
def test_a_flow_adds_features_to_the_polynomials(flow, make):
    problem = make()
    model = fp.Patches(problem, flow(width=8), degree=6)
    assert assert_solved(problem, model).model is model
    assert model.heads.shape[2] > fp.Patches(problem, degree=6).heads.shape[2]


def test_a_lower_degree_takes_more_cells():
    problem = standing_front()
    low, high = (assert_solved(problem, fp.Patches(problem, degree=d)).model for d in (6, 24))
    assert (low.heads.shape[1:], high.heads.shape[1:]) == ((1, 7), (1, 25))
    assert len(low.cells) > len(high.cells)


@pytest.mark.parametrize("make", [standing_front, orbit])
def test_a_tighter_tolerance_takes_more_cells(make):
    model = partial(fp.Patches, degree=10)
    loose, tight = (assert_solved(make(), model, tolerance=each) for each in (1e-3, 1e-9))
    assert len(loose.model.cells) < len(tight.model.cells)


def test_the_default_gives_eight_digits_and_never_sees_the_reference():
    solution, blind = fp.solve(exchange()), fp.solve(replace(exchange(), reference=None))
    assert true_error(solution) < 1e-8
    assert solution.model.heads.equal(blind.model.heads)


def test_derivatives_are_the_solution_s_own_and_autograd_follows_the_points():
    solution = fp.solve(periodic_in_space(), tolerance=1e-9)
    x, y = points_in(solution.problem, 50).T.clone()
    expected = -4 * PI**2 * cos(2 * PI * x + 1) * exp(-2 * PI * y)
    assert solution.evaluate(lambda u_xy: u_xy, x=x, y=y) == pytest.approx(expected, abs=1e-5)
    u = solution(x=x, y=y.requires_grad_())["u"]
    assert torch.autograd.grad(u.sum(), y)[0] == pytest.approx(-2 * PI * u.detach(), abs=1e-6)


@pytest.mark.parametrize(
    "begin",
    [
        lambda: fp.solve(bratu(), Formula(lambda x: 2.2 * sin(PI * x))),
        lambda: fp.solve(bratu(2.5), start=fp.solve(bratu(), Formula(lambda x: 3 * sin(PI * x)))),
    ],
    ids=["formula", "patches"],
)
def test_a_start_chooses_the_upper_branch_and_is_left_as_it_was(begin):
    start = begin()
    before = start(x=0.3)
    assert_solved(bratu(upper=True), start=start)
    assert start(x=0.3) == before


def test_a_march_may_start_from_a_solution_of_a_shorter_span():
    assert_solved(growth(5), start=fp.solve(growth(1)))


@pytest.mark.parametrize("side", [1, -1])
def test_easier_problems_choose_the_branch(side):
    def column(load, push):
        bending = fp.Equation(lambda u, u_xx: u_xx / PI**2 + load * u - u**3 + side * push)
        return stated(LINE, ["u"], [bending, fp.Dirichlet("boundary", u=0)])

    solution = fp.solve(column(2, 0), through=[column(0, 1), column(1.5, 0.5)])
    # The solution is a·sn(2Kx | m), where 4K²(1 + m) = 2π² and a² = 4m / (1 + m).
    m = optimize.brentq(lambda m: 2 * special.ellipk(m) ** 2 * (1 + m) - PI**2, 0, 0.99)
    assert side * solution(x=0.5)["u"] == pytest.approx((4 * m / (1 + m)) ** 0.5, rel=1e-7)
    assert solution.history.remedies == ["easier problem 1", "easier problem 2"]


def test_flows_remain_wherever_patches_do_not_serve():
    ball = walled(fp.Ball(x=0, y=0, z=0), LAPLACE, lambda x: x)
    for problem, options in [
        (ball, {}),
        (growth(1), {"stages": fp.Adam(1)}),
        (growth(1), {"windows": 2}),
        (growth(1), {"weights": {}}),
        (growth(1), {"dtype": torch.float32}),
    ]:
        assert not isinstance(fp.solve(problem, seconds=1e-9, **options).model, fp.Patches)
    with pytest.raises(ValueError, match=r"a box of three.*fp\.ResPINN"):
        fp.Patches(ball)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: fp.Patches(p, degree=2), ValueError, "degree"),
        (lambda p: fp.Patches(p, degree=41), ValueError, "degree"),
        (lambda p: fp.Patches(p, fp.ResPINN(p)), TypeError, "must be a Flow"),
        (lambda p: fp.Patches(p.domain), TypeError, r"fp\.Problem"),
        (lambda p: fp.solve(p, fp.Patches, fp.Adam(1)), ValueError, "takes no stages"),
        (lambda p: fp.solve(p, fp.Patches, dtype=torch.float32), ValueError, "takes no dtype"),
        (lambda p: fp.solve(p, fp.Patches(growth(1))), ValueError, "Build the model from this"),
    ],
)
def test_a_mistake_with_patches_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(bratu())


def damped(t, a=0.3, w=4.0):
    return exp(-a * t) * (cos(w * t) + a / w * sin(w * t))


def cooled(t, x, k=0.1):
    return exp(-k * PI**2 * t) * sin(PI * x)


def fin(x, m=3.0, q=2.0):
    return q * (1 - torch.cosh(m * (x - 0.5)) / torch.cosh(m / 2 + 0 * x))


# The closed form with its true unknowns, their first guesses, the domain, and the conditions.
FITS = {
    "decay": (
        lambda t, k=2.0: exp(-k * t),
        {"k": 1.0},
        SPAN,
        [fp.Equation(lambda k, u, u_t: u_t + k * u), fp.Initial(u=1)],
    ),
    "poor guess": (
        lambda t, k=2.0: exp(-k * t),
        {"k": 200.0},
        SPAN,
        [fp.Equation(lambda k, u, u_t: u_t + k * u), fp.Initial(u=1)],
    ),
    "many periods": (
        damped,
        {"a": 1.0, "w": 2.0},
        fp.Box(t=(0, 10)),
        [
            fp.Equation(lambda a, w, u, u_t, u_tt: u_tt + 2 * a * u_t + (a**2 + w**2) * u),
            fp.Initial(u=1, u_t=0),
        ],
    ),
    "steady": (
        fin,
        {"m": 1.0, "q": 1.0},
        LINE,
        [fp.Equation(lambda m, q, u, u_xx: u_xx - m**2 * (u - q)), fp.Dirichlet("boundary", u=0)],
    ),
    "heat": (
        cooled,
        {"k": 1.0},
        STRIP,
        [
            fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
            fp.Initial(u=lambda x: sin(PI * x)),
            fp.Dirichlet("boundary", u=0),
        ],
    ),
}


def fitted(exact, guesses, domain, conditions, seen):
    unknowns = {name: fp.Unknown(guess, positive=True) for name, guess in guesses.items()}
    solution = fp.solve(stated(domain, ["u"], [*conditions, seen], unknowns=unknowns))
    assert solution.converged, solution
    return solution


@pytest.mark.parametrize(("exact", "guesses", "domain", "conditions"), FITS.values(), ids=FITS)
def test_exact_data_give_the_unknowns_to_many_digits(exact, guesses, domain, conditions):
    solution = fitted(exact, guesses, domain, conditions, readings(exact, 100, 0, **domain.bounds))
    assert [*solution.unknowns.values()] == pytest.approx(exact.__defaults__, rel=1e-6)


@pytest.mark.parametrize("noise", [0.01, None], ids=["stated", "found"])
@pytest.mark.parametrize(("exact", "guesses", "domain", "conditions"), FITS.values(), ids=FITS)
def test_noisy_data_give_what_a_fit_of_the_closed_form_does(
    exact, guesses, domain, conditions, noise
):
    rng = np.random.default_rng(0)
    at = {axis: torch.from_numpy(rng.uniform(*ends, 100)) for axis, ends in domain.bounds.items()}
    values = exact(**at).numpy() + rng.normal(0, 0.01, 100)
    best, covariance = optimize.curve_fit(
        lambda _, *unknowns: exact(*at.values(), *unknowns).numpy(),
        None,
        values,
        exact.__defaults__,
        sigma=np.full(100, 0.01),
        absolute_sigma=noise is not None,
    )
    errors = covariance.diagonal() ** 0.5
    solution = fitted(exact, guesses, domain, conditions, fp.Data(at | {"u": values}, noise=noise))
    assert (abs([*solution.unknowns.values()] - best) < 0.1 * errors).all()
    assert [*solution.standard_errors.values()] == pytest.approx(errors, rel=0.05 if noise else 0.2)
