"""Planes on which an equation jumps, and coefficients that jump with nothing said of the flux."""

import pytest
import torch

import flowpinn as fp
from flowpinn.problem import check_jumps

SQUARE = fp.Box(x=(-1, 1), y=(-1, 1))
CUBE = fp.Box(x=(-1, 1), y=(-1, 1), z=(-1, 1))
STRIP = fp.Box(t=(0, 1), x=(-1, 1))


def k(inside):
    return torch.where(inside, 100.0, 1.0)


def disc(x, y, radius=0.5):
    return (x - 0.1) ** 2 + y**2 < radius**2


def stated(domain, residual, fields=("u",), unknowns=None, pointwise=False, **conditions):
    conditions["pde"] = fp.Equation(residual, pointwise=pointwise)
    if "t" in domain.axes:
        conditions["start"] = fp.Initial(u=0, u_t=0)
    return fp.Problem(domain, fields, conditions, unknowns=unknowns)


CURVED = "across a surface through x=.*, y="
REFUSED = {
    "plane": (SQUARE, lambda x, lap_u: k(x < 0.25) * lap_u, "u_xx jumps at x=0.25"),
    "disc": (SQUARE, lambda x, y, lap_u: k(disc(x, y)) * lap_u - 1, CURVED),
    "tiny disc": (SQUARE, lambda x, y, lap_u: k(disc(x, y, 1e-3)) * lap_u, CURVED),
    "tiny ball": (CUBE, lambda x, y, z, lap_u: k(x**2 + y**2 + z**2 < 1e-4) * lap_u, CURVED),
    "tiny block": (
        SQUARE,
        lambda x, y, lap_u: k((x.abs() < 1e-4) & (y.abs() < 1e-4)) * lap_u,
        r"at x=-?0.0001",
    ),
    "laminate": (SQUARE, lambda y, lap_u: k(y % 1e-4 < 5e-5) * lap_u, "u_yy jumps at y="),
    "mixed": (SQUARE, lambda x, lap_u, u_xy: lap_u + 1.0 * (x > 0) * u_xy, "u_xy jumps at x=0"),
    "beam": (fp.Box(x=(0, 1)), lambda x, u_xxxx: k(x > 0.5) * u_xxxx - 1, "u_xxxx jumps"),
    "moving": (STRIP, lambda t, x, u_tt, u_xx: u_tt - k(x > t) * u_xx, "surface through t="),
}


@pytest.mark.parametrize(("domain", "residual", "place"), REFUSED.values(), ids=REFUSED)
def test_a_jumping_coefficient_is_refused_unless_it_is_meant(domain, residual, place):
    with pytest.raises(fp.ProblemError, match=f"'pde'.*{place}.*Interface.*field.*pointwise=True"):
        check_jumps(stated(domain, residual))
    check_jumps(stated(domain, residual, pointwise=True))


ACCEPTED = {
    "forcing": (SQUARE, lambda x, y, lap_u: lap_u - k(disc(x, y)) - k(x > 0)),
    "lower order": (SQUARE, lambda x, u, u_x, lap_u: lap_u + k(x > 0) * (u_x + u)),
    "corner": (SQUARE, lambda x, y, lap_u: (x.relu() + (x - y).relu().sqrt()) * lap_u),
    "density": (STRIP, lambda x, u_tt, u_xx: k(x > 0) * u_tt - u_xx),
    "in time": (STRIP, lambda t, u_tt, u_xx: u_tt - k(t > 0.5) * u_xx),
    "on the wall": (fp.Ball(x=0.1, y=0, radius=0.5), lambda x, y, lap_u: k(disc(x, y)) * lap_u),
    "in a hole": (
        SQUARE - fp.Ball(x=0, y=0, radius=0.7),
        lambda x, y, lap_u: k(disc(x, y)) * lap_u,
    ),
    "on the bounds": (SQUARE, lambda x, lap_u: k(x < 1) * lap_u),
}


@pytest.mark.parametrize(("domain", "residual"), ACCEPTED.values(), ids=ACCEPTED)
def test_a_jump_that_changes_no_flux_is_accepted(domain, residual):
    check_jumps(stated(domain, residual))


def test_an_interface_answers_only_for_the_jump_that_lies_on_it():
    def joint(radius):
        return fp.Interface(lambda x, y: torch.hypot(x - 0.1, y) - radius, q=lambda u_n: u_n)

    check_jumps(stated(SQUARE, REFUSED["disc"][1], joint=joint(0.5)))
    with pytest.raises(fp.ProblemError, match=CURVED):
        check_jumps(stated(SQUARE, REFUSED["disc"][1], joint=joint(0.501)))


def test_a_flux_field_is_accepted():
    check_jumps(stated(SQUARE, lambda x, q, q_x, u_x: (q - k(x > 0) * u_x, q_x), ["u", "q"]))


def test_two_unknown_materials_with_one_guess_still_jump():
    problem = stated(
        SQUARE,
        lambda x, lap_u, a, b: torch.where(x > 0, a, b) * lap_u - 1,
        unknowns={"a": fp.Unknown(1.0), "b": fp.Unknown(1.0)},
        data=fp.Data({"x": [0.5], "y": [0.5], "u": [1.0]}),
    )
    with pytest.raises(fp.ProblemError, match="jumps at x=0"):
        check_jumps(problem)


def test_pointwise_is_true_or_false():
    with pytest.raises(fp.ProblemError, match="True or False"):
        fp.Equation(lambda u: u, pointwise="no")


@pytest.mark.parametrize(
    ("forcing", "breaks"),
    [
        (lambda x, y, z: 1.0 * ((z - 0.3).abs() < 1e-7), [("z", 0.2999999), ("z", 0.3000001)]),
        (lambda x, y, z: x.abs() + y.clamp(min=0).sqrt() + (z % 1 - 0.5).abs(), []),
        (lambda x, y, z: x / x.abs(), [("x", 0)]),
        (
            lambda x, y, z: 1.0 * (torch.maximum(x.abs(), y) < 0.5),
            [("x", -0.5), ("x", 0.5), ("y", 0.5)],
        ),
    ],
)
def test_breaks_are_the_switches_across_which_a_residual_is_not_continuous(forcing, breaks):
    assert list(stated(CUBE, lambda x, y, z, u: u - forcing(x, y, z)).breaks) == breaks


@pytest.mark.parametrize("form", ["energy", "strong"])
def test_the_blocks_of_the_catalogue_are_accepted_and_have_their_edges(needs, form):
    problem = fp.catalog.poisson_2d_ms(**needs("poisson_2d_ms") | {"form": form})
    check_jumps(problem)
    edges = [(axis, at) for axis in "xy" for at in (-6, -2, 2, 6)]
    assert list(problem.breaks) == (edges if form == "energy" else [])
    assert [("xy"[flat.axis], flat.position) for flat in problem.seams.flats] == edges
