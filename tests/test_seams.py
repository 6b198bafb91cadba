"""The surfaces on which a problem switches, against known positions, lengths and normals."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scipy.special import ellipe
from torch.nn import functional

import flowpinn as fp
from flowpinn.geometry.surfaces import Arc, Flat

SQUARE = fp.Box(x=(-1, 1), y=(-1, 1))
DISC = fp.Ball(x=0, y=0, radius=1)
MINUTE = 1 / 60
TIMES = torch.tensor([100.0, 250.0, 700.0], dtype=torch.float64)


def in_time(forcing, **options):
    equation = fp.Equation(lambda t, u, u_t: u_t + u - forcing(t))
    conditions = {"e": equation, "start": fp.Initial(u=1)}
    return fp.Problem(fp.Box(t=(0, 720)), ["u"], conditions, **options)


def in_plane(forcing, shape=SQUARE, **conditions):
    equation = fp.Equation(lambda x, y, lap_u: lap_u - 1.0 * forcing(x, y))
    return fp.Problem(shape, ["u"], {"e": equation} | conditions)


def planes(problem):
    return [(flat.axis, flat.position) for flat in problem.seams.flats]


def positions(problem):
    return [flat.position for flat in problem.seams.flats]


def length(surfaces):
    corners = (s.vertices if isinstance(s, Arc) else np.array([s.low, s.high]) for s in surfaces)
    return sum(np.linalg.norm(np.diff(each, axis=0), axis=1).sum() for each in corners)


def masked(t):
    values = torch.zeros_like(t)
    late = t > 100
    values[late] = torch.where(t[late] < 300, 1.0, 2.0).double()
    return values


def in_place(t):
    t -= 100
    return t.abs_().sub_(50).clamp_(min=0)


PULSE = [600 - MINUTE, 600 + MINUTE]
DAILY = sorted([*range(24, 720, 24), *(day + MINUTE for day in range(0, 720, 24))])
SWITCHES = {
    "and": (lambda t: 1.0 * ((t > 600) & (t < 600 + MINUTE)), [600, 600 + MINUTE]),
    "abs": (lambda t: 1.0 * ((t - 600).abs() < MINUTE), PULSE),
    "square": (lambda t: 1.0 * ((t - 600) ** 2 < MINUTE**2), PULSE),
    "product": (lambda t: 1.0 * ((t - PULSE[0]) * (PULSE[1] - t) > 0), PULSE),
    "bell": (lambda t: 1.0 * (torch.exp(-(((t - 600) / MINUTE) ** 2)) > 1 / math.e), PULSE),
    "early": (lambda t: 1.0 * ((t - 1e-3) * (2e-3 - t) > 0), [1e-3, 2e-3]),
    "daily": (lambda t: 1.0 * (t % 24 < MINUTE), DAILY),
    "daily fmod": (lambda t: 1.0 * (torch.fmod(t, 24) - MINUTE < 0), DAILY),
    "hat": (lambda t: torch.relu(1 - abs(t - 600) / MINUTE), [PULSE[0], 600, PULSE[1]]),
    "sign": (lambda t: torch.sign(torch.sin(math.pi * t / 240)), [240, 480]),
    "reflected": (lambda t: 1.0 * torch.le(TIMES[0], other=t), [100]),
    "heaviside": (lambda t: torch.heaviside(t - 5, torch.zeros_like(t)), [5]),
    "functional": (lambda t: functional.relu(t - 5) + functional.hardtanh(t - 9), [5, 8, 10]),
    "clamp": (lambda t: t.clamp(3, 7) + torch.clip(t, max=9) + t.clamp_min(11), [3, 7, 9, 11]),
    "maximum": (lambda t: torch.maximum(t, 10 - t) + t.min(TIMES[0]), [5, 100]),
    "amax": (lambda t: torch.stack([t, 10 - t]).amax(dim=0), [5]),
    "floor": (lambda t: (t / 300).floor() + torch.ceil(t / 500), [300, 500, 600]),
    "round": (lambda t: torch.round(t / 400), [200, 600]),
    "division": (lambda t: t // 500 + t.div(400, rounding_mode="trunc"), [400, 500]),
    "cast": (lambda t: TIMES[(t / 300).long()] + (t / 500).to(torch.int32), [300, 500, 600]),
    "bucketize": (lambda t: 1.0 * torch.bucketize(t, TIMES), [100, 250, 700]),
    "searchsorted": (lambda t: 1.0 * torch.searchsorted(TIMES, t), [100, 250, 700]),
    "table": (lambda t: 1.0 * (t[:, None] > TIMES).sum(dim=1), [100, 250, 700]),
    "rows": (
        lambda t: 1.0 * ((TIMES[:2, None] - t).abs() < 1e-3).any(dim=0),
        [99.999, 100.001, 249.999, 250.001],
    ),
    "masked": (masked, [100, 300]),
    "in place": (in_place, [50, 100, 150]),
    "level then compared": (lambda t: 1.0 * (torch.relu(t - 5) > 0), [5]),
    "touch": (lambda t: ((t - 5) ** 2).abs() + torch.sin(t).clamp(max=1), []),
    "on the bounds": (lambda t: 1.0 * ((t >= 0) & (t < 720 - 1e-13)), []),
    "smooth": (torch.sin, []),
    "too many": (lambda t: (t * 10).floor(), []),
    "far too many": (lambda t: torch.sin(1e4 * t).sign() + (t * 1e12).floor(), []),
}


@pytest.mark.parametrize(("forcing", "expected"), SWITCHES.values(), ids=SWITCHES)
def test_every_form_of_a_switch_is_found_to_rounding(forcing, expected):
    problem = in_time(forcing)
    assert positions(problem) == pytest.approx(expected, rel=0, abs=3e-13)
    assert not problem.seams.levels


def test_positions_are_round_where_they_can_be():
    assert positions(in_time(lambda t: 1.0 * (t * 0.1 / 3 > 20) + (t > 1 / 3))) == [1 / 3, 600]


def test_a_switch_of_a_field_or_an_unknown_is_no_seam():
    def equation(t, u, u_t, k):
        late = torch.ones_like(u) * t.to(u) > 7
        return u_t + u.abs() + (t > k) * k + (t * u > 3) + late

    conditions = {"e": fp.Equation(equation), "data": fp.Data({"t": [1, 2], "u": [1, 2]})}
    problem = fp.Problem(fp.Box(t=(0, 9)), ["u"], conditions, unknowns={"k": fp.Unknown(2.0)})
    assert positions(problem) == [7]


def radius(x, y, a=0.0, b=0.0):
    return torch.sqrt((x - a) ** 2 + (y - b) ** 2)


CURVES = {
    "disc": (lambda x, y: x**2 + y**2 < 0.25, [math.pi]),
    "tiny disc": (lambda x, y: radius(x, y, 0.3137, -0.2) < 1e-3, [2e-3 * math.pi]),
    "half disc": (lambda x, y: radius(x, y, 1) < 0.5, [math.pi / 2]),
    "ellipse": (lambda x, y: (x / 0.8) ** 2 + (y / 0.2) ** 2 < 1, [3.2 * ellipe(15 / 16)]),
    "diagonal": (lambda x, y: x > y, [math.sqrt(8)]),
    "diamond": (lambda x, y: x.abs() + y.abs() < 0.5, [math.sqrt(8)]),
    "cross": (lambda x, y: x**2 > y**2, [2 * math.sqrt(8)]),
    "lens": (
        lambda x, y: torch.maximum(radius(x, y, -0.25), radius(x, y, 0.25)) < 0.5,
        [2 * math.pi / 3],
    ),
    "thin lens": (
        lambda x, y: torch.maximum(radius(x, y, 0, 2), radius(x, y, 0, -2)) < 2.02,
        [8.08 * math.acos(2 / 2.02)],
    ),
    "thin ring": (
        lambda x, y: (radius(x, y) - 0.5).abs() < 1e-4,
        [0.9998 * math.pi, 1.0002 * math.pi],
    ),
    "twice": (lambda x, y: 1.0 * (x**2 + y**2 < 0.25) + (radius(x, y) > 0.5), [math.pi]),
    "stripes": (lambda x, y: ((x + y) / 1.5).floor(), [0.5**0.5, 8**0.5, 0.5**0.5]),
    "broken": (lambda x, y: torch.where(x < 0, y - x, y - x + 0.5) > 0, [2 * math.sqrt(2)]),
    "too many": (lambda x, y: (100 * (x + y)).floor(), []),
}


@pytest.mark.parametrize(("forcing", "lengths"), CURVES.values(), ids=CURVES)
def test_curved_switches_have_their_lengths_and_exact_points(forcing, lengths):
    levels = in_plane(forcing).seams.levels
    assert [length(level.surfaces) for level in levels] == pytest.approx(lengths, rel=5e-7)
    for level in levels:
        assert level.interface is None
        for arc in level.surfaces:
            steps = np.diff(arc.vertices, axis=0)
            assert (steps * steps.sum(axis=0) >= 0).all()
            middles = (arc.parameters[1:] + arc.parameters[:-1]) / 2
            points, normals = arc.place(middles)
            assert abs(points - arc.at(middles)).max() < 3e-7
            assert (level.function(torch.from_numpy(points + 1e-13 * normals)) > 0).all()
            assert (level.function(torch.from_numpy(points - 1e-13 * normals)) < 0).all()


def test_a_level_has_physical_normals_and_survives_copying():
    shape = fp.Box(x=(-1e-3, 1e-3), y=(-5e-3, 9e-3))
    seams = in_plane(lambda x, y: x**2 + y**2 > 25e-8, shape).seams
    for (level,) in (copy.deepcopy(seams).levels, pickle.loads(pickle.dumps(seams)).levels):
        assert len(level.surfaces) == 4
        for arc in level.surfaces:
            points, normals = arc.place(arc.parameters[:-1] + 0.3)
            assert normals == pytest.approx(points / 5e-4, abs=1e-11)
        assert level.function(torch.zeros(1, 2, dtype=torch.float64)) < 0


def test_a_stated_interface_comes_first_and_stands_for_the_switch_on_it():
    joint = fp.Interface(lambda x, y: 0.5 - radius(x, y), flux=lambda u_n: u_n)
    wall = fp.Interface(lambda x: 0.1 + 0.7 - x, flux=lambda u_n: u_n)
    problem = in_plane(lambda x, y: 1.0 * (x**2 + y**2 < 0.25) + (x > 0.8 + 1e-14), a=joint, b=wall)
    ring, plane = problem.seams.levels
    assert [ring.interface, plane.interface] == problem.interfaces
    (flat,) = plane.surfaces
    assert (flat.position, flat.direction) == (0.8, -1)
    assert planes(problem) == [(0, 0.8)]
    arc = ring.surfaces[0]
    points, normals = arc.place(arc.parameters[:5] + 0.5)
    sides = ring.interface.sides(torch.from_numpy(points))
    assert ring.function(sides.points).sign().tolist() == [-1] * 5 + [1] * 5
    assert sides.normals.numpy() == pytest.approx(np.tile(-2 * points, (2, 1)))
    assert normals == pytest.approx(-2 * points)


def test_a_square_is_four_flats():
    def level(x, y):
        return torch.maximum(x.abs(), y.abs()) - 0.3

    (stated,) = in_plane(torch.add, j=fp.Interface(level, q=lambda u_n: u_n)).seams.levels
    assert all(isinstance(flat, Flat) for flat in stated.surfaces)
    assert sorted((*f.low, *f.high, f.direction) for f in stated.surfaces) == [
        (-0.3, -0.3, -0.3, 0.3, -1),
        (-0.3, -0.3, 0.3, -0.3, -1),
        (-0.3, 0.3, 0.3, 0.3, 1),
        (0.3, -0.3, 0.3, 0.3, 1),
    ]
    switched = in_plane(lambda x, y: level(x, y) < 0)
    assert planes(switched) == [(0, -0.3), (0, 0.3), (1, -0.3), (1, 0.3)]
    assert not switched.seams.levels


@pytest.mark.parametrize(
    ("level", "count", "corner"),
    [
        (lambda x, y: torch.maximum(radius(x, y) - 0.5, x - 0.2), 5, (0.2, math.sqrt(0.21))),
        (
            lambda x, y: torch.minimum(radius(x, y, 0.2), radius(x, y, -0.2)) - 0.3,
            8,
            (0, math.sqrt(0.05)),
        ),
    ],
)
def test_curved_sides_end_exactly_at_their_corners(level, count, corner):
    (stated,) = in_plane(torch.add, j=fp.Interface(level, q=lambda u_n: u_n)).seams.levels
    assert len(stated.surfaces) == count
    ends = [s.vertices[[0, -1]] if isinstance(s, Arc) else [s.low, s.high] for s in stated.surfaces]
    assert (abs(abs(np.concatenate(ends)) - corner).max(axis=1) < 1e-13).sum() == 4


def test_an_interface_may_move():
    conditions = {
        "e": fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        "start": fp.Initial(u=0),
        "front": fp.Interface(lambda t, x: x - 0.5 - 0.2 * torch.sin(t), q=lambda u_n: u_n),
    }
    (level,) = fp.Problem(fp.Box(t=(0, 6), x=(0, 1)), ["u"], conditions).seams.levels
    ends = sorted(t for arc in level.surfaces for t in arc.vertices[[0, -1], 0])
    assert ends == pytest.approx([0, *[math.pi / 2] * 2, *[1.5 * math.pi] * 2, 6], abs=1e-7)


def test_switches_of_conditions_give_flats_through_their_walls():
    conditions = {
        "e": fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        "start": fp.Initial(u=lambda x: 1.0 * ((x - 0.4).abs() < 1e-4)),
        "left": fp.Dirichlet("x_min", u=lambda t, x: 1.0 * (t + x > 2) * (x < 0.5)),
        "right": fp.Robin("x_max", u=(lambda t: 1 + (t > 3), 1, 0)),
        "probe": fp.Pin({"x": 0.5}, u=lambda t: t.clamp(max=4)),
    }
    flats = fp.Problem(fp.Box(t=(1, 6), x=(0, 1)), ["u"], conditions).seams.flats
    assert [(*flat.low, *flat.high) for flat in flats] == [
        *[(t, 0, t, 1) for t in (2, 3, 4)],
        *[(1, x, 1, x) for x in (0.3999, 0.4001)],
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda y: 1.0 * (y > 0), [(1, 0)]),
        (lambda y: 1.0 * (y > 0.96), [(0, -0.28), (0, 0.28)]),
        (lambda x, y: 1.0 * (x**2 + y**2 < 1), []),
    ],
)
def test_a_switch_on_a_round_wall(value, expected):
    problem = in_plane(lambda x, y: x**2 + y**2 < 1, DISC, rim=fp.Dirichlet("boundary", u=value))
    assert planes(problem) == expected
    assert not problem.seams.levels


def test_a_lattice_of_too_many_boxes_is_dropped():
    assert len(planes(in_plane(lambda x, y: (40 * x).floor() + (40 * y).floor()))) == 158
    assert not planes(in_plane(lambda x, y: (60 * x).floor() + (60 * y).floor()))


def test_a_function_that_refuses_points_outside_the_shape_is_still_searched():
    def source(x, y):
        if (x**2 + y**2 > 1 + 1e-9).any():
            raise ValueError("outside")
        return 1.0 * (x > 0.9) + (x + y > 0)

    problem = in_plane(source, DISC)
    assert planes(problem) == [(0, 0.9)]
    assert length(problem.seams.levels[0].surfaces) == pytest.approx(2, rel=1e-6)
