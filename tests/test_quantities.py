"""Derived quantities, integrals and values elsewhere, each against a closed form."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from support import Formula, assert_survives_saving_and_pickling, is_coloured, stated, true_error
from torch import cos, exp, sin

import flowpinn as fp

PI = math.pi
LINE, DISC = fp.Box(x=(0, 1)), fp.Ball(x=0, y=0, name="rim")
SLAB = fp.Box(t=(0, 2), x=(0, 1))


def holding(domain, function, **derived):
    """A solution whose field is that function."""
    problem = stated(domain, ["u"], [fp.Equation(lambda u: u)], derived=derived)
    return fp.solve(problem, Formula(function))


def normalised():
    conditions = [
        fp.Equation(lambda flux_x: flux_x),
        fp.Dirichlet("boundary", flux=0),
        fp.Equation(lambda total: total - 1),
    ]
    derived = {"flux": lambda u, u_x: 2 * u - u_x, "total": fp.Integral("u")}
    return stated(
        LINE, ["u"], conditions, lambda x: 2 * exp(2 * x) / math.expm1(2), derived=derived
    )


def with_kernel(domain, integral, forcing, reference):
    (axis,) = domain.axes
    derived = {"others": integral, "at": fp.At(axis, **{axis: axis})}
    law = fp.Equation(lambda u, others, at: u + others - forcing(at))
    return stated(domain, ["u"], [law], reference, derived=derived)


def fredholm():
    kernel = fp.Integral(lambda x, s, u: exp(x * s) * u, over={"x": "s"})
    return with_kernel(LINE, kernel, lambda x: exp(x) + (x + 1).expm1() / (x + 1), lambda x: exp(x))


def volterra():
    def forcing(t):
        return cos(t) + (t + exp(-t * t) * (sin(t) - t * cos(t))) / (1 + t * t)

    kernel = fp.Integral(lambda t, s, u: exp(-t * s) * u, over={"t": "s"}, limits=(0, "t"))
    return with_kernel(fp.Box(t=(0, 3)), kernel, forcing, lambda t: cos(t))


def abel():
    kernel = fp.Integral(lambda t, s, u: u / (t - s).sqrt(), over={"t": "s"}, limits=(0, "t"))
    return with_kernel(fp.Box(t=(0, 1)), kernel, lambda t: t + 4 / 3 * t**1.5, lambda t: t)


def cornered():
    kernel = fp.Integral(lambda x, s, u: (x - s).abs() * u, over={"x": "s"})
    return with_kernel(LINE, kernel, lambda x: x + x**3 / 3 - x / 2 + 1 / 3, lambda x: x)


def crowding():
    conditions = [
        fp.Equation(lambda u, u_t, u_xx, total: u_t - u_xx - u * (1 - total)),
        fp.Neumann("boundary", u=0),
        fp.Initial(u=lambda x: (1 + cos(PI * x)) / 10),
    ]

    def reference(t, x):
        return (1 + exp(-(PI**2) * t) * cos(PI * x)) / (1 + 9 * exp(-t))

    return stated(SLAB, ["u"], conditions, reference, derived={"total": fp.Integral("u")})


def pantograph():
    conditions = [fp.Equation(lambda u_t, earlier: u_t - earlier**2), fp.Initial(u=1)]
    derived = {"earlier": fp.At("u", t=lambda t: t / 2)}
    return stated(fp.Box(t=(0, 1)), ["u"], conditions, lambda t: exp(t), derived=derived)


def floating_rim():
    """A conductor is at one potential, which its total charge sets."""
    conditions = [
        fp.Equation(lambda lap_u, u: lap_u - u),
        fp.Dirichlet("rim", u=lambda top: top),
        fp.Equation(lambda charge: charge - 2 * PI * 0.565159103992485),
    ]
    derived = {"top": fp.At("u", x=0, y=1), "charge": fp.Integral("u_n", on="rim")}
    return stated(DISC, ["u"], conditions, lambda x, y: x.hypot(y).i0(), derived=derived)


PROBLEMS = [normalised, fredholm, volterra, abel, cornered, crowding, pantograph, floating_rim]


@pytest.mark.parametrize("make", PROBLEMS)
def test_patches_solve_it_and_it_can_be_saved_and_pickled(make, tmp_path):
    solution = fp.solve(make())
    assert solution.converged
    assert true_error(solution) < 1e-7
    assert_survives_saving_and_pickling(solution, make(), tmp_path)


@pytest.mark.parametrize("make", [normalised, fredholm, volterra, pantograph])
def test_a_flow_solves_it(make):
    solution = fp.solve(make(), fp.ResPINN(make(), width=8), fp.GaussNewton(25, points=64))
    assert solution.converged
    assert true_error(solution) < 1e-4


@pytest.mark.parametrize("stage", [fp.Adam(30, points=32), fp.LBFGS(15, points=32)])
def test_the_gradient_passes_through_an_integral(stage):
    problem = stated(
        LINE, ["u"], [fp.Equation(lambda total: total - 3)], derived={"total": fp.Integral("u")}
    )
    loss = fp.solve(problem, fp.ResPINN(problem, width=4), stage).history.loss
    assert loss.min() < loss[0] / 2


def test_a_wrong_normalisation_is_not_converged():
    solution = fp.solve(normalised(), Formula(lambda x: 1.1 * normalised().reference(x)))
    assert (solution.converged, solution.verdict.worst) == (False, "c2")


def test_a_file_knows_its_kernel(tmp_path):
    fp.solve(problem := fredholm()).save(tmp_path / "u")
    other = fp.Integral(lambda x, s, u: exp(1.01 * x * s) * u, over={"x": "s"})
    with pytest.raises(fp.SolutionFileError, match="another problem"):
        fp.load(tmp_path / "u", replace(problem, derived=problem.derived | {"others": other}))


def test_a_solve_with_integrals_takes_a_start_and_a_checkpoint(tmp_path):
    rough = fp.solve(crowding(), tolerance=1e-3, checkpoint=tmp_path)
    again = fp.solve(crowding(), tolerance=1e-3, checkpoint=tmp_path)
    assert torch.equal(again.model.heads, rough.model.heads)
    assert true_error(fp.solve(crowding(), start=rough, tolerance=1e-6)) < 1e-6


def test_derived_quantities_have_derivatives():
    solution = holding(DISC, lambda x, y: sin(x) * y, q=lambda x, u: x * u**2, r=lambda q_y: q_y)
    x, y = 0.6, 0.8
    found = solution.evaluate(lambda q_x, lap_q, r_y, q_n: (q_x, lap_q, r_y, q_n), x=x, y=y)
    along, across = (np.sin(x) ** 2 + x * np.sin(2 * x)) * y**2, 2 * x * np.sin(x) ** 2
    bend = 2 * (np.sin(2 * x) + x * np.cos(2 * x)) * y**2
    assert found == pytest.approx((along, bend + across, across, x * along + y * y * across))
    assert solution.evaluate("normal_y", x=x, y=y) == pytest.approx(y)


def test_data_may_observe_a_derived_quantity():
    t = np.linspace(0, 1, 7)
    conditions = [
        fp.Equation(lambda k, u, u_t: u_t + k * u),
        fp.Initial(u=1),
        fp.Data({"t": t, "energy": np.exp(-6 * t)}),
    ]
    options = {"unknowns": {"k": fp.Unknown(1.0)}, "derived": {"energy": lambda u: u**2}}
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["u"], conditions, **options))
    assert solution.unknowns["k"] == pytest.approx(3)


HOLED = fp.Box(x=(-2, 2), y=(-2, 3)) - fp.Ball(x=0.1, y=0, name="hole")
VOID = fp.Box(x=(-1, 1), y=(-1, 1), z=(-1, 1)) - fp.Ball(x=0, y=0, z=0, radius=0.5, name="hole")


@pytest.mark.parametrize(
    ("domain", "function", "options", "exact"),
    [
        (DISC, lambda y: y**2, {}, PI / 4),
        (DISC, lambda y: y**2, {"on": "rim"}, PI),
        (HOLED, lambda u: 1 + 0 * u, {}, 20 - PI),
        (HOLED, lambda u: 1 + 0 * u, {"x": 0.7}, 5 - 1.6),
        (HOLED, lambda x, normal_x: x * normal_x, {"on": "hole"}, -PI),
        (HOLED, lambda x, normal_x: x * normal_x, {"on": "boundary"}, 20 - PI),
        (HOLED * fp.Box(t=(0, 2)), "t", {"on": "hole"}, 4 * PI),
        (HOLED * fp.Box(t=(0, 2)), "t", {"t": 1.5}, 1.5 * (20 - PI)),
        (fp.Polygon([(0, 0), (2, 0.5), (1, 2)]), "x", {}, 1.75),
        (VOID, lambda z, normal_z: z * normal_z, {"on": "hole"}, -PI / 6),
        (LINE, lambda x: x + 1, {"on": "boundary"}, 3),
        (LINE, lambda x: (x > 1 / 3) * x, {}, 4 / 9),
        (LINE, lambda x: sin(200 * x), {}, (1 - math.cos(200)) / 200),
    ],
)
def test_a_solution_is_integrated(domain, function, options, exact):
    solution = holding(domain, lambda first, *_: first)
    assert solution.integrate(function, **options) == pytest.approx(exact, rel=1e-9)


def test_integrals_over_some_axes_are_functions_of_the_others():
    solution = holding(
        SLAB,
        lambda t, x: t * x,
        content=fp.Integral("u"),
        dose=fp.Integral("u", over="t", limits=(0, "t")),
        mirrored=fp.At("u", x=lambda x: 1 - x),
    )
    t = np.array([0.5, 2])
    assert solution.evaluate("content", t=t) == pytest.approx(t / 2)
    assert solution.evaluate("dose", t=t, x=0.25) == pytest.approx(t**2 / 8)
    assert solution.evaluate("mirrored", t=t, x=0.25) == pytest.approx(0.75 * t)
    assert solution.integrate(lambda u, content: {"a": u, "b": content}) == pytest.approx(
        {"a": 1, "b": 1}
    )


def test_a_shock_is_integrated_on_cells_that_move():
    conditions = [
        fp.Conservation({"x": lambda u: u**2 / 2}, density=lambda u: u),
        fp.Initial(u=lambda x: (x < 0.2).double()),
        fp.Dirichlet("x_min", u=1),
        fp.Dirichlet("x_max", u=0),
    ]
    solution = fp.solve(stated(fp.Box(t=(0, 0.5), x=(0, 1)), ["u"], conditions), tolerance=3e-2)
    assert solution.integrate("u", t=0.4) == pytest.approx(0.4, rel=1e-3)


def test_plots_and_grids_take_names_and_functions(tmp_path):
    solution = holding(DISC, lambda x, y: x * y, slope=lambda u_x: u_x, mass=fp.Integral("u"))
    grid = solution.grid(x=5, y=5, twice=lambda u: 2 * u)
    np.testing.assert_allclose(grid["twice"], 2 * grid["u"])
    np.testing.assert_allclose(grid["slope"], grid["y"] + 0 * grid["u"])
    for name in ("slope", lambda u, slope: u + slope):
        fp.plot.field(solution, name)
        pyplot.savefig(tmp_path / "plot.png")
        assert is_coloured(tmp_path / "plot.png")
        pyplot.close("all")


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"q": lambda r: r, "r": lambda q: q}, "defined by itself"),
        ({"q": [3]}, "function of the names"),
        ({"q": lambda u: u - u.mean()}, "fp.Integral"),
        ({"q": fp.Integral("u_n")}, "on="),
        ({"q": fp.Integral("u", over="z")}, "'z'"),
        ({"q": fp.Integral("u", over={"x": "u"})}, "must be a new one"),
        ({"q": fp.Integral("u", limits=(0, lambda u: u))}, "limits are two numbers"),
        ({"q": fp.Integral("u", limits=(0, lambda x: 2 * x))}, "outside its axis"),
        ({"q": fp.Integral(lambda x, s, u: u / (x - s).abs(), {"x": "s"})}, "too singular"),
        ({"q": fp.At("u", x=2)}, "outside"),
        ({"q": fp.At("u")}, "fp.At needs"),
        ({"q": lambda r_x: r_x, "r": fp.At("u", x="x")}, "cannot be differentiated"),
    ],
)
def test_mistakes_are_named(derived, message):
    with pytest.raises(fp.ProblemError, match=message):
        fp.solve(stated(LINE, ["u"], [fp.Equation(lambda u, q: u + q - 1)], derived=derived))
