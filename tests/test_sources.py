"""Point sources and loads, against Green's functions."""

import math

import numpy as np
import pytest
import torch
from support import stated, true_error

import flowpinn as fp

PI = math.pi
LINE, DISC = fp.Box(x=(0, 1)), fp.Ball(x=0, y=0)
HELD = fp.Dirichlet("boundary", u=0)


def loaded(domain, equation, delta, reference=None, held=HELD, **options):
    conditions = [fp.Equation(equation), held]
    return stated(domain, ["u"], conditions, reference, derived={"spot": delta}, **options)


def string():
    def reference(x):
        return 3 * x.clamp(max=0.3).sinh() * (1 - x.clamp(min=0.3)).sinh() / math.sinh(1)

    return loaded(LINE, lambda u, u_xx, spot: u_xx - u + 3 * spot, fp.Delta(x=0.3), reference)


def sag(x):
    return (0.7 * x * (0.51 - x**2) + (x - 0.3).clip(0) ** 3) / 2


def beam():
    pins = fp.Dirichlet("boundary", u=0, u_xx=0)
    return loaded(LINE, lambda u_xxxx, spot: u_xxxx - 3 * spot, fp.Delta(x=0.3), sag, pins)


def dose():
    conditions = [fp.Equation(lambda u, u_t, spot: u_t + u - 2 * spot), fp.Initial(u=0)]
    return stated(
        fp.Box(t=(0, 3)),
        ["u"],
        conditions,
        lambda t: 2 * (t > 1) * (1 - t).exp(),
        derived={"spot": fp.Delta(t=1)},
    )


def green(x, y):
    return -((x - 0.4).hypot(y) / (0.4 * (x - 2.5).hypot(y))).log() / (2 * PI)


def well():
    return loaded(DISC, lambda lap_u, spot: lap_u + spot, fp.Delta(x=0.4, y=0), green)


def plate():
    def reference(x, y):
        squares = x**2 + y**2
        return (1 - squares + torch.xlogy(squares, squares)) / (16 * PI)

    def bending(u_xxxx, u_xxyy, u_yyyy, spot):
        return u_xxxx + 2 * u_xxyy + u_yyyy - spot

    return loaded(
        DISC, bending, fp.Delta(x=0, y=0), reference, fp.Dirichlet("boundary", u=0, u_n=0)
    )


def centred():
    return loaded(
        DISC,
        lambda lap_u, spot: lap_u + spot,
        fp.Delta(x=0, y=0),
        lambda x, y: -x.hypot(y).log() / (2 * PI),
    )


def by_flux(k, resistance, place=0.3):
    """`resistance` is the integral of 1 / k."""

    def reference(x):
        total = resistance(torch.ones_like(x))
        return resistance(x.clamp(max=place)) * (1 - resistance(x.clamp(min=place)) / total)

    law = fp.Conservation({"x": lambda x, u_x: -k(x) * u_x}, source=lambda spot: spot)
    return stated(LINE, ["u"], [law, HELD], reference, derived={"spot": fp.Delta(x=place)})


def tapered():
    return by_flux(lambda x: 1 + x, torch.log1p)


def layered(place=0.3):
    return by_flux(lambda x: 1 + 9 * (x > 0.5), lambda x: x.minimum(0.45 + x / 10), place)


def in_parts(place=0.3, **options):
    halves = fp.Box(x=(0, 0.5), name="a") | fp.Box(x=(0.5, 1), name="b")
    laws = [fp.Equation(lambda u_xx, spot: u_xx + spot, inside=part) for part in "ab"]
    options["derived"] = {"spot": fp.Delta(x=place)}
    return stated(
        halves, ["u"], [*laws, HELD], lambda x: x.mul(0.7).minimum(0.3 - 0.3 * x), **options
    )


@pytest.mark.parametrize(
    "make", [string, beam, dose, well, plate, centred, tapered, layered, in_parts]
)
def test_patches_solve_it_and_it_can_be_saved(make, tmp_path):
    solution = fp.solve(make())
    assert solution.converged
    assert true_error(solution) < 1e-7
    solution.save(tmp_path / "u")
    assert true_error(fp.load(tmp_path / "u", make())) == true_error(solution)


@pytest.mark.parametrize("make", [string, beam, well])
def test_a_flow_solves_it(make):
    solution = fp.solve(make(), fp.ResPINN(make(), width=8), fp.GaussNewton(30, points=128))
    assert true_error(solution) < 1e-3


def test_the_error_is_that_of_a_field_which_is_far_smaller_than_its_singular_part():
    problem = loaded(
        LINE,
        lambda u, u_xx, spot: u_xx - 1e6 * u + spot,
        fp.Delta(x=0.3),
        lambda x: (-1e3 * (x - 0.3).abs()).exp() / 2e3,
    )
    solution = fp.solve(problem, tolerance=1e-4)
    assert true_error(solution) < 3 * solution.verdict.error < 3e-4


def test_a_source_moves():
    conditions = [
        fp.Equation(lambda u_t, u_xx, spot: u_t - u_xx / 10 - spot),
        fp.Initial(u=0),
        fp.Neumann("boundary", u=0),
    ]
    derived = {"spot": fp.Delta(x=lambda t: 0.2 + t / 2)}
    problem = stated(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, derived=derived)
    solution = fp.solve(problem, tolerance=1e-4)
    assert solution.converged
    assert solution.integrate("u", t=1) == pytest.approx(1, rel=1e-4)


def test_a_source_beside_a_wall():
    square, spot = fp.Box(x=(0, 1), y=(0, 1)), fp.Delta(x=0.5, y=0.002)
    solution = fp.solve(loaded(square, lambda lap_u, spot: lap_u + spot, spot), tolerance=1e-5)
    assert solution.converged
    assert solution.integrate("u_n", on="boundary") == pytest.approx(-1, rel=1e-4)


def test_a_charge_in_a_ball():
    ball, charge = fp.Ball(x=0, y=0, z=0), fp.Delta(x=0, y=0, z=0)
    problem = loaded(ball, lambda lap_u, spot: lap_u + 4 * PI * spot, charge)
    solution = fp.solve(problem, fp.ResPINN(problem, width=4), fp.GaussNewton(10, points=64))
    assert solution(x=[0.01, 0.5], y=0, z=0)["u"] == pytest.approx([99, 1], rel=1e-4)


def test_all_of_a_source_leaves_through_the_wall():
    assert fp.solve(well()).integrate("u_n", on="boundary") == pytest.approx(-1)


def hidden_load():
    x = np.linspace(0.05, 0.95, 10)
    conditions = [
        fp.Equation(lambda u_xxxx, load, spot: u_xxxx - load * spot),
        fp.Dirichlet("boundary", u=0, u_xx=0),
        fp.Data({"x": x, "u": sag(x)}),
    ]
    unknowns = {"load": fp.Unknown(1.0), "place": fp.Unknown(0.5, bounds=(0, 1))}
    return stated(LINE, ["u"], conditions, unknowns=unknowns, derived={"spot": fp.Delta(x="place")})


@pytest.mark.parametrize(
    "model", [None, pytest.param(fp.ResPINN, marks=pytest.mark.slow)], ids=["patches", "flow"]
)
def test_a_load_and_its_place_are_found(model):
    solution = fp.solve(hidden_load(), model)
    assert solution.converged
    assert solution.unknowns == pytest.approx({"load": 3, "place": 0.3}, rel=1e-4)


def test_a_well_is_found_from_levels_around_it():
    angles = torch.arange(8.0, dtype=torch.float64)
    x, y = 0.8 * angles.cos(), 0.8 * angles.sin()
    conditions = [
        fp.Equation(lambda lap_u, spot: lap_u + spot),
        HELD,
        fp.Data({"x": x, "y": y, "u": green(x, y)}),
    ]
    unknowns = {"a": fp.Unknown(0.1), "b": fp.Unknown(0.2)}
    derived = {"spot": fp.Delta(x="a", y="b")}
    solution = fp.solve(stated(DISC, ["u"], conditions, unknowns=unknowns, derived=derived))
    assert solution.unknowns == pytest.approx({"a": 0.4, "b": 0}, abs=1e-6)


@pytest.mark.parametrize(
    ("equation", "delta", "message"),
    [
        (lambda u_xx, spot: u_xx + spot, fp.Delta(x=1), "not strictly inside"),
        (lambda u_xx, spot: u_xx + spot, fp.Delta(), "needs a position"),
        (lambda u_xx: u_xx, fp.Delta(x=0.5), "no equation uses it"),
        (lambda u, u_xx, spot: u_xx + u * spot, fp.Delta(x=0.5), "free of fields"),
        (lambda u_xx, spot_x: u_xx + spot_x, fp.Delta(x=0.5), "cannot be differentiated"),
    ],
)
def test_mistakes_are_named(equation, delta, message):
    with pytest.raises(fp.ProblemError, match=message):
        loaded(LINE, equation, delta)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layered(0.5), "lies on 'flux across x'"),
        (lambda: in_parts(0.5), "between two parts"),
        (lambda: in_parts("at", unknowns={"at": fp.Unknown(0.2)}), "could leave the part"),
        (
            lambda: loaded(DISC, lambda lap_u, spot: lap_u + spot, fp.Delta(x=lambda y: y / 2)),
            "fp.Jump",
        ),
        (lambda: fp.solve(string()).integrate(lambda u, spot: u * spot), "fp.At"),
        (lambda: fp.solve(dose(), windows=2), "rules out time windows"),
        (lambda: loaded(LINE, lambda u_xx: u_xx - fp.Delta(x=0.5), 0), "derived="),
    ],
)
def test_what_would_lose_or_change_a_source_is_refused(make, message):
    with pytest.raises(fp.ProblemError, match=message):
        make()
