"""Fields with options, and problems in parts."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import ellipk
from support import Formula, assert_survives_saving_and_pickling, stated, true_error
from torch import exp, sin

import flowpinn as fp

PI = math.pi
LINE = fp.Box(x=(0, 1))
ROD = fp.Box(x=(0, 1), name="left") | fp.Box(x=(1, 3), name="right")
FLOW = fp.GaussNewton(40, points=96)


def bratu():
    theta = brentq(lambda theta: theta - 2**0.5 * math.cosh(theta / 4), 5, 20)
    return stated(
        LINE,
        {"u": fp.Field(guess=lambda x: 4 * sin(PI * x))},
        [fp.Equation(lambda u, u_xx: u_xx + exp(u)), fp.Dirichlet("boundary", u=0)],
        lambda x: -2 * (((x - 0.5) * theta / 2).cosh() / math.cosh(theta / 4)).log(),
    )


def decay(end=2):
    conditions = [fp.Equation(lambda t, u, u_t: u_t + 2 * t * u), fp.Initial(u=1)]
    return stated(
        fp.Box(t=(0, end)), {"u": fp.Field(positive=True)}, conditions, lambda t: exp(-t * t)
    )


def tank():
    """A wall that is as warm as a stirred tank, which cools into it."""
    conditions = [
        fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        fp.Equation(lambda w_t, drain: w_t + math.tan(1) * drain),
        fp.Dirichlet("x_min", u=0),
        fp.Dirichlet("x_max", u=lambda w: w),
        fp.Initial(u=lambda x: sin(x), w=math.sin(1)),
    ]
    return stated(
        fp.Box(t=(0, 1), x=(0, 1)),
        {"u": fp.Field(), "w": fp.Field(axes="t")},
        conditions,
        lambda t, x: {"u": exp(-t) * sin(x), "w": exp(-t) * math.sin(1)},
        derived={"drain": fp.At("u_x", x=1)},
    )


def rod(*joint, law=fp.Conservation):
    laws = [
        fp.Conservation({"x": lambda u_x, k=k: -k * u_x}, inside=part)
        if law is fp.Conservation
        else fp.Equation(lambda u_xx, k=k: k * u_xx, inside=part)
        for part, k in {"left": 1, "right": 4}.items()
    ]
    ends = [fp.Dirichlet("x_min", u=0), fp.Neumann("x_max", u=0.25)]
    return stated(
        ROD, ["u"], [*laws, *ends, *joint], lambda x: torch.where(x < 1, x, 1.5 + (x - 1) / 4)
    )


RESISTANCE = fp.Jump(lambda u_n: u_n / 2)


def contact():
    return rod(fp.Interface(("left", "right"), u=RESISTANCE))


def contact_from_the_right():
    return rod(fp.Interface(("right", "left"), u=fp.Jump(lambda u_n: 2 * u_n)))


def contact_by_plain_equations():
    fluxes = (lambda u_n: u_n, lambda u_n: 4 * u_n)
    return rod(fp.Interface(("left", "right"), u=RESISTANCE, flux=fluxes), law=fp.Equation)


def contact_at_a_level():
    conditions = [
        fp.Equation(lambda u_xx: u_xx),
        fp.Interface(lambda x: x - 0.3, u=RESISTANCE, flux=lambda u_n: u_n),
        fp.Dirichlet("boundary", u=lambda x: 1.5 * x),
    ]
    return stated(LINE, ["u"], conditions, lambda x: x + (x > 0.3) / 2)


def heater():
    """A current flows in the left part alone, and heats both."""
    conditions = [
        fp.Equation(lambda v_xx: v_xx),
        fp.Dirichlet("left", v=lambda x: 2 * x),
        fp.Equation(lambda u_xx, v_x: u_xx + v_x**2, inside="left"),
        fp.Equation(lambda u_xx: u_xx, inside="right"),
        fp.Neumann("x_min", u=0),
        fp.Dirichlet("x_max", u=0),
    ]
    fields = {"u": fp.Field(), "v": fp.Field(inside="left")}
    return stated(
        ROD, fields, conditions, lambda x: {"u": (10 - 2 * x**2).where(x < 1, 12 - 4 * x)}
    )


def fuel_pin():
    def law(k, source, part):
        flux = {"x": lambda u_x: -k * u_x, "y": lambda u_y: -k * u_y}
        return fp.Conservation(flux, source=source, inside=part)

    def reference(x, y):
        r = x.hypot(y)
        return torch.where(r < 1, (1 - r * r) / 5 + 2 * math.log(2) + 0.6, 2 * (2 / r).log())

    pin = fp.Ball(x=0, y=0, radius=2, name="shell") | fp.Ball(x=0, y=0, name="core")
    gap = fp.Interface(("core", "shell"), u=fp.Jump(lambda u_n: 1.5 * u_n))
    conditions = [law(5, 4, "core"), law(1, 0, "shell"), gap, fp.Dirichlet("boundary", u=0)]
    return stated(pin, ["u"], conditions, reference)


CONTACTS = [contact, contact_from_the_right, contact_by_plain_equations, contact_at_a_level]


@pytest.mark.parametrize("make", [bratu, decay, tank, *CONTACTS, heater, fuel_pin])
def test_patches_solve_it_and_it_can_be_saved_and_pickled(make, tmp_path):
    solution = fp.solve(make(), tolerance=1e-6)
    assert solution.converged
    assert true_error(solution) < 1e-6
    assert_survives_saving_and_pickling(solution, make(), tmp_path)


@pytest.mark.parametrize("make", [bratu, decay, tank, contact, heater])
def test_a_flow_solves_it_and_can_be_saved(make, tmp_path):
    solution = fp.solve(make(), fp.ResPINN(make(), width=8), FLOW)
    assert solution.converged
    assert true_error(solution) < 1e-3
    solution.save(tmp_path / "u")
    assert true_error(fp.load(tmp_path / "u", make())) == true_error(solution)


@pytest.mark.parametrize("side", [1, -1])
def test_a_guess_chooses_the_side_to_which_a_beam_buckles(side):
    conditions = [fp.Equation(lambda a, a_xx: a_xx + 16 * sin(a)), fp.Neumann("boundary", a=0)]
    fields = {"a": fp.Field(guess=lambda x: 2 * side * (PI * x).cos())}
    tip = 2 * math.asin(brentq(lambda m: ellipk(m) - 2, 0, 0.99) ** 0.5)
    assert fp.solve(stated(LINE, fields, conditions))(x=0)["a"] == pytest.approx(side * tip)


def test_a_positive_field_has_its_small_values_right():
    t = np.linspace(0, 6, 13)
    assert fp.solve(decay(6))(t=t)["u"] == pytest.approx(np.exp(-t * t), rel=1e-6, abs=0)


def test_a_positive_field_that_falls_steeply_in_space_has_its_small_values_right():
    conditions = [
        fp.Equation(lambda u, u_xx: u_xx - 400 * u),
        fp.Dirichlet("x_min", u=1),
        fp.Neumann("x_max", u=0),
    ]
    solution = fp.solve(stated(LINE, {"u": fp.Field(positive=True)}, conditions))
    assert solution.converged
    assert solution(x=1)["u"] == pytest.approx(1 / math.cosh(20), rel=1e-6, abs=0)


def test_windows_hand_a_positive_field_over():
    solution = fp.solve(decay(), lambda problem: fp.ResPINN(problem, width=6), FLOW, windows=2)
    assert true_error(solution) < 1e-4


def test_a_positive_field_starts_from_a_plain_one_and_the_reverse():
    plain = stated(decay().domain, ["u"], decay().conditions.values(), decay().reference)
    for first, second in [(plain, decay()), (decay(), plain)]:
        assert true_error(fp.solve(second, start=fp.solve(first))) < 1e-6


def test_a_positive_field_that_must_turn_negative_is_not_converged():
    conditions = [fp.Equation(lambda u_xx: u_xx - 1), fp.Dirichlet("boundary", u=0)]
    solution = fp.solve(stated(LINE, {"u": fp.Field(positive=True)}, conditions))
    assert solution.verdict.reason is fp.Reason.NEGATIVE


def test_a_field_is_nan_outside_its_part_and_integrated_inside():
    solution = fp.solve(heater())
    np.testing.assert_allclose(solution(x=[0.5, 2])["v"], [1, np.nan])
    assert solution.integrate("v") == pytest.approx(1)
    assert solution.integrate("u", inside="right") == pytest.approx(8)


def test_a_field_on_fewer_axes_needs_only_those():
    solution = fp.solve(tank(), tolerance=1e-6)
    assert solution.evaluate("w", t=1) == pytest.approx(math.sin(1) / math.e)


def test_a_missing_jump_is_not_converged():
    smooth = Formula(lambda x: torch.where(x < 1, x, 1 + (x - 1) / 4))
    assert not fp.solve(contact(), smooth).converged


HELD = fp.Dirichlet("boundary", u=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Field(axes=[]), "fp.Unknown"),
        (lambda: fp.Field(positive="yes"), "True or False"),
        (lambda: stated(LINE, {"u": True}, [HELD]), "fp.Field"),
        (lambda: stated(LINE, {"u": fp.Field(axes="z")}, [HELD]), "'z'"),
        (lambda: stated(ROD, {"u": fp.Field(inside="lfet")}, [HELD]), "'left'"),
        (lambda: stated(LINE, ["u"], [fp.Equation(lambda u: u, inside="core")]), "no part"),
        (
            lambda: stated(LINE, {"u": fp.Field(positive=True)}, [fp.Dirichlet("x_min", u=-1)]),
            "is positive, but",
        ),
        (
            lambda: stated(
                ROD, {"u": fp.Field(inside="left")}, [fp.Equation(lambda u: u, inside="right")]
            ),
            "does not exist",
        ),
        (lambda: rod(law=fp.Equation), "different coefficients"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fp.ProblemError, match=message):
        make()


def test_a_part_without_an_equation_is_not_converged():
    problem = stated(ROD, ["u"], [fp.Equation(lambda u_xx: u_xx - 1, inside="left"), HELD])
    assert not fp.solve(problem, seconds=20).converged
