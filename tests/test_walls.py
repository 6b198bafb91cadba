"""The walls of shapes as flats and arcs, against known perimeters and normals."""

import math
import pickle

import numpy as np
import pytest
import torch

import flowpinn as fp
from flowpinn.geometry.surfaces import Arc, Flat

SQUARE = fp.Box(x=(0, 1), y=(0, 1))
DISC = fp.Ball(x=0, y=0, radius=1)
ANGLES = np.linspace(0, 2 * np.pi, 200, endpoint=False)
MANY_SIDED = fp.Polygon(x=np.cos(ANGLES), y=np.sin(ANGLES))
SAG = 1e4 - math.sqrt(1e8 - 0.25)

PERIMETERS = {
    "box": (fp.Box(y=(0, 2), x=(-1, 0)), 6),
    "disc": (DISC, 2 * math.pi),
    "hole": (SQUARE - fp.Ball(y=0.5, x=0.4, radius=0.2), 4 + 0.4 * math.pi),
    "touching hole": (SQUARE - fp.Ball(x=0.3, y=0.2, radius=0.2), 4 + 0.4 * math.pi),
    "bite": (SQUARE - fp.Ball(x=0, y=0, radius=0.5), 3 + math.pi / 4),
    "tiny bite": (SQUARE - fp.Ball(x=0.3, y=0, radius=1e-6), 4 + (math.pi - 2) * 1e-6),
    "lens": (DISC & fp.Ball(x=1, y=0, radius=1), 4 * math.pi / 3),
    "two discs": (DISC | fp.Ball(x=1, y=0, radius=1), 8 * math.pi / 3),
    "same disc": (DISC | fp.Ball(x=0, y=0, radius=1), 2 * math.pi),
    "L": (SQUARE - fp.Box(x=(0.5, 1), y=(0.5, 1)), 4),
    "glued": (fp.Box(x=(0, 0.1 + 0.2), y=(0, 2)) | fp.Box(x=(0.3, 1), y=(0, 1)), 6),
    "slot": (SQUARE - fp.Box(x=(0.4, 0.6)), 5.6),
    "large circle": (
        SQUARE - fp.Ball(x=0.5, y=0.5 - 1e4, radius=1e4),
        2 + 2 * SAG + 2e4 * math.asin(0.5e-4),
    ),
    "triangle": (fp.Polygon([(0, 0), (4, 0), (0, 3)]), 12),
    "trapezium": (fp.Polygon([(0, 0), (8, 0), (5, 4), (3, 4)]), 20),
    "cut diamond": (
        fp.Polygon([(1, 0), (0, 1), (-1, 0), (0, -1)]) - fp.Ball(x=1, y=0, radius=0.5),
        4 * math.sqrt(2) - 1 + math.pi / 4,
    ),
    "many sides": (MANY_SIDED, 400 * math.sin(math.pi / 200)),
}


def surfaces_of(shape, name="boundary"):
    return [surface for piece in shape.region(name) for surface in shape.walls[piece]]


def length(surface):
    if isinstance(surface, Flat):
        return (surface.high - surface.low).sum()
    return np.linalg.norm(np.diff(surface.vertices, axis=0), axis=1).sum()


def placed(surface):
    shares = np.array([0.13, 0.47, 0.91])
    if isinstance(surface, Arc):
        return surface.place(surface.parameters[0] + shares * np.ptp(surface.parameters))
    points = surface.low + shares[:, None] * (surface.high - surface.low)
    return points, surface.direction * np.eye(2)[[surface.axis] * 3]


@pytest.mark.parametrize(("shape", "perimeter"), PERIMETERS.values(), ids=PERIMETERS)
def test_walls_have_the_perimeter_and_face_outward(shape, perimeter):
    surfaces = surfaces_of(shape)
    assert sum(map(length, surfaces)) == pytest.approx(perimeter, rel=2e-7)
    points, normals = map(np.concatenate, zip(*map(placed, surfaces), strict=True))
    assert shape.contains(torch.from_numpy(points - 1e-8 * normals)).all()
    assert not shape.contains(torch.from_numpy(points + 1e-8 * normals)).any()
    for arc in (surface for surface in surfaces if isinstance(surface, Arc)):
        steps = np.diff(arc.vertices, axis=0)
        assert (steps * steps.sum(axis=0) >= 0).all()
        middles = (arc.parameters[1:] + arc.parameters[:-1]) / 2
        assert abs(arc.at(middles) - arc.place(middles)[0]).max() < 3e-7


def test_walls_that_cross_at_a_slant_end_at_the_crossing():
    shape = SQUARE - fp.Ball(x=0.5, y=-0.4, radius=0.5)
    ends = sorted(x for flat in surfaces_of(shape, "y_min") for x in (flat.low[0], flat.high[0]))
    assert ends == pytest.approx([0, 0.2, 0.8, 1], abs=1e-14)


def test_flats_that_coincide_are_equal():
    flats = surfaces_of(PERIMETERS["glued"][0])
    assert len({x for flat in flats for x in (flat.low[0], flat.high[0])}) == 3
    assert {y for flat in flats for y in (flat.low[1], flat.high[1])} == {0, 1, 2}


def test_edges_that_turn_a_little_share_an_arc_and_a_corner_keeps_its_normals():
    assert len(surfaces_of(MANY_SIDED)) == 4
    for arc in surfaces_of(fp.Polygon([(1, 0), (0, 1), (-1, 0), (0, -1)])):
        points, normals = arc.place(arc.parameters)
        assert (points * normals).sum(axis=1) == pytest.approx(math.sqrt(0.5))


def test_time_has_faces_and_parameters_have_none():
    def table(domain):
        walls = pickle.loads(pickle.dumps(domain.walls))
        return sorted((f.axis, *f.low, *f.high, f.direction) for w in walls.values() for f in w)

    assert table(fp.Box(x=(0, 1))) == [(0, 0, 0, -1), (0, 1, 1, 1)]
    assert table(fp.Parameters(k=(2, 3)) * fp.Box(t=(0, 1))) == [
        (1, 2, 0, 3, 0, -1),
        (1, 2, 1, 3, 1, 1),
    ]
    rods = fp.Box(t=(0, 5)) * (fp.Box(x=(0, 3)) - fp.Ball(x=1.5, radius=0.5))
    ends = [(1, 0, x, 5, x, (-1) ** (x + 1)) for x in range(4)]
    assert table(rods) == [(0, 0, 0, 0, 3, -1), (0, 5, 0, 5, 3, 1), *ends]
    assert set(rods.walls) == {piece for region in rods.boundaries.values() for piece in region}


def test_a_solid_of_three_axes_has_no_walls():
    with pytest.raises(ValueError, match="traced in a plane"):
        _ = fp.Ball(x=0, y=0, z=0).walls
