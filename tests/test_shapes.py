import copy
import math
import pickle

import numpy as np
import pytest
import torch
from support import PI, Formula

import flowpinn as fp
from flowpinn import Ball, Box, Parameters, Polygon
from flowpinn.geometry import SAMPLERS, Sampler, Stream, random_stream
from flowpinn.objective import Network

SQUARE = Box(x=(0, 1), y=(0, 1))
DISC = Ball(x=0, y=0, radius=1, name="rim")
CHANNEL = Box(x=(0, 12), y=(0, 4)) - Ball(x=4, y=2, radius=0.4, name="hole")
GLUED = SQUARE | Box(x=(1, 2), y=(0, 1), name="right")
TRIANGLE = Polygon([(0, 0), (1, 1), (1, -1)])
NOTCHED = SQUARE - Box(x=(0.5, 1), y=(0.5, 1), name="notch")
ROOT2 = math.sqrt(2)
LENS = 2 * PI / 3 - math.sqrt(3) / 2


def plane_shapes(size=1.0, offset=0.0):
    """Each with its area and perimeter at size 1."""

    def at(*numbers):
        return tuple(size * (offset + number) for number in numbers)

    def box(x, y):
        return Box(x=at(*x), y=at(*y))

    def disc(x, y, radius):
        return Ball(y=at(y)[0], x=at(x)[0], radius=size * radius)

    def polygon(*vertices):
        return Polygon([at(*vertex) for vertex in vertices])

    square, lower = box((0, 1), (0, 1)), polygon((0, 0), (1, 0), (1, 1))
    arrow = polygon((0, 0), (1, 2), (2, 0), (1, 1), (0, 0))
    return {
        "disc": (disc(0, 0, 1), PI, 2 * PI),
        "clockwise arrow": (arrow, 1, 2 * ROOT2 + 2 * math.sqrt(5)),
        "hole": (square - disc(0.5, 0.5, 0.25), 1 - PI / 16, 4 + PI / 2),
        "corner cut": (square - box((0.5, 1), (0.5, 1)), 0.75, 4),
        "collinear union": (square | box((0.5, 2), (0, 1)), 2, 6),
        "glued but for rounding": (box((0, 0.3), (0, 1)) | box((0.1 + 0.2, 1), (0, 1)), 1, 4),
        "glued on a slant": (lower | polygon((0, 0), (1, 1), (0, 1)), 1, 4),
        "triangle cut": (square - lower, 0.5, 2 + ROOT2),
        "lens": (disc(0, 0, 1) & disc(1, 0, 1), LENS, 4 * PI / 3),
        "twice the same": (disc(0, 0, 1) | disc(0, 0, 1), PI, 2 * PI),
        "island": (
            box((-2, 2), (-2, 2)) - (disc(0, 0, 1) - disc(0, 0, 0.5)),
            16 - 0.75 * PI,
            16 + 3 * PI,
        ),
    }


def sampler(kind="sobol", seed=0, **options):
    return Sampler(random_stream(Stream.TRAINING, seed), kind, **options)


def on(shape, names, count=256):
    return shape.sample(shape.region(names), count, sampler())


def rows(*points):
    return torch.tensor(points, dtype=torch.float64)


def laplace(shape, **conditions):
    return fp.Problem(shape, "u", {"pde": fp.Equation(lambda lap_u: lap_u), **conditions})


def assert_divergence_theorem(shape, volume, area, count=4096):
    """∮ n = 0 and ∮ x nᵀ = V·I, which need the right walls, shares and normals all at once."""
    wall = on(shape, "boundary", count)
    x, dimension = wall.points - shape.centre, len(shape.axes)
    np.testing.assert_allclose(wall.normals.norm(dim=1), 1)
    np.testing.assert_allclose(wall.normals.mean(dim=0), 0, atol=5e-3)
    moments = x.T @ wall.normals / len(x) * area / volume
    np.testing.assert_allclose(moments, np.eye(dimension), atol=0.02)
    few = wall[::16]
    assert shape.contains(few.points).all()
    np.testing.assert_allclose(shape.normals(few.points), few.normals, atol=1e-8)


@pytest.mark.parametrize(("size", "offset"), [(1, 0), (1e-6, 1e3), (1e6, -1e3)])
@pytest.mark.parametrize("name", plane_shapes())
def test_walls_and_interior_have_their_known_measures_at_any_scale(name, size, offset):
    shape, area, perimeter = plane_shapes(size, offset)[name]
    assert_divergence_theorem(shape, area * size**2, perimeter * size)
    around = Box(**shape.bounds).fixed_points(4096, Stream.PROBE)
    inside, drawn = around[shape.contains(around)], shape.fixed_points(2000, Stream.PROBE)
    assert len(inside) / 4096 * 4 * shape.half_widths.prod() / size**2 == pytest.approx(area, 0.01)
    assert shape.contains(drawn).all()
    assert shape.normals(drawn).any(dim=1).sum() <= 2  # within the tolerance of a wall
    for moment in (torch.mean, torch.std):
        assert ((moment(drawn, 0) - moment(inside, 0)).abs() < 0.015 * shape.half_widths).all()


@pytest.mark.parametrize(
    ("shape", "volume", "area"),
    [
        (Ball(x=1, y=2, z=3, radius=2), 32 * PI / 3, 16 * PI),
        (DISC * Box(z=(0, 3)), 3 * PI, 8 * PI),
        (Box(z=(0, 1), x=(-2, 2), y=(-2, 2)) - DISC, 16 - PI, 48),
        (Ball(x=0, y=0, z=0) & Box(z=(0, 5)), 2 * PI / 3, 3 * PI),
        (Box(x=(-2, 2), y=(-2, 2), z=(0, 2)) - DISC * Box(z=(1, 2)), 32 - PI, 64 + 2 * PI),
        (Ball(x=0, radius=2) - Box(x=(0, 1)), 3, 4),
    ],
    ids=["ball", "cylinder", "bore", "hemisphere", "blind hole", "two intervals"],
)
def test_the_divergence_theorem_holds_in_other_dimensions(shape, volume, area):
    assert_divergence_theorem(shape, volume, area, count=8192)


@pytest.mark.parametrize("dimension", [1, 2, 3, 4, 20])
def test_a_ball_is_filled_evenly_in_any_dimension(dimension):
    ball = Ball(**{f"x{i}": 5 for i in range(dimension)}, radius=2)
    x = (ball.fixed_points(4096, Stream.PROBE) - 5) / 2
    np.testing.assert_allclose(x.T @ x / len(x) * (dimension + 2), np.eye(dimension), atol=0.05)
    assert x.norm(dim=1).max() <= 1
    rim = on(ball, "ball")
    np.testing.assert_allclose(rim.points, 5 + 2 * rim.normals)
    np.testing.assert_allclose(ball.normals(rim.points), rim.normals, atol=1e-12)


def test_a_hole_is_selected_by_name_holds_its_share_and_its_normals_point_into_it():
    hole = on(CHANNEL, "hole")
    np.testing.assert_allclose(hole.points + 0.4 * hole.normals, [[4, 2]] * 256)
    distances = (on(CHANNEL, "boundary", 10_000).points - rows((4, 2))).norm(dim=1)
    assert (distances < 1).double().mean() == pytest.approx(0.0728, abs=1e-4)


def test_a_tiny_hole_is_never_unseen():
    shape = SQUARE - Ball(x=0.5, y=0.5, radius=1e-6)
    wall = on(shape, "boundary", 64)
    assert ((wall.points - 0.5).norm(dim=1) < 1e-5).sum() == 4
    np.testing.assert_allclose(shape.normals(wall.points), wall.normals, atol=1e-9)


def test_glued_squares_pair_their_far_ends_and_share_no_boundary():
    low, high = GLUED.sample_pairs("x", 10, sampler()).points.chunk(2)
    assert (low[:, 0] == 0).all()
    assert (high - low).unique(dim=0).tolist() == [[2, 0]]
    x, y = on(GLUED, "boundary").points.T
    assert ((x == 0) | (x == 2) | (y == 0) | (y == 1)).all()
    assert GLUED.contains(rows((1, 0.5))).all()
    assert GLUED.normals(rows((1, 0.5), (1, 0))).tolist() == [[0, 0], [0, -1]]


def test_a_shape_is_periodic_in_time_or_around_a_hole():
    shape = Box(t=(1, 3)) * CHANNEL
    for axis, period in {"t": [2, 0, 0], "y": [0, 0, 4]}.items():
        low, high = shape.sample_pairs(axis, 50, sampler()).points.chunk(2)
        assert (high - low).unique(dim=0).tolist() == [period]


@pytest.mark.parametrize(
    ("shape", "message"), [(NOTCHED, "differ in size"), (DISC, "no flat side lies at x = -1")]
)
def test_a_period_between_unlike_ends_is_refused(shape, message):
    with pytest.raises(fp.ProblemError, match=message):
        laplace(shape, wrap=fp.Periodic("x"))


def test_a_point_level_with_a_vertex_is_judged_rightly():
    points = rows((-1, 0), (0.5, 0), (0, 0), (2, 0), (0, 1), (0, -1), (math.inf, 0), (math.nan, 0))
    assert TRIANGLE.contains(points).tolist() == [False, True, True] + [False] * 5


def test_the_closed_set_has_its_corners_but_not_an_edge_that_was_cut_away():
    kept, lost = rows((1, 0.5), (0.5, 0.5), (0.5, 1), (0, 0)), rows((1, 0.75), (1, 1), (0.75, 1))
    for tolerance in (0, 1e-3):
        assert NOTCHED.contains(kept, tolerance).all()
        assert not NOTCHED.contains(lost, tolerance).any()
    assert (NOTCHED.normals(kept).norm(dim=1) == 1).all()
    assert not NOTCHED.normals(lost).any()
    assert not (Box(x=(-1, 3), y=(-1, 2)) - GLUED).contains(rows((1, 0.5)), 1e-3).any()


def test_the_tolerance_is_a_fraction_of_each_half_width():
    near = rows((12.005, 1, 0), (1, -0.001, 0), (4.395, 2, 0), (1, 1, 1.0004))
    far = rows((12.007, 1, 0), (1, -0.003, 0), (4.39, 2, 0), (1, 1, 1.0006))
    shape = CHANNEL * Box(t=(0, 1))
    assert shape.contains(near, 1e-3).all()
    assert not shape.contains(near).any()
    assert not shape.contains(far, 1e-3).any()
    assert Box(t=(0, 0.1)).contains(torch.tensor([[0.1], [0.1001]])).tolist() == [True, False]


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("shape", [DISC, TRIANGLE, GLUED, NOTCHED * Box(t=(0, 1))], ids=repr)
def test_resamplings_differ_stay_inside_and_repeat_under_a_seed(shape, kind):
    for region in ((), shape.region("boundary")):
        draw = sampler(kind, shifted=True)
        first, second = (shape.sample(region, 301, draw).points for _ in range(2))
        assert len(first) == (pytest.approx(301, rel=0.35) if kind == "grid" else 301)
        assert not torch.equal(first, second)
        assert shape.contains(torch.cat([first, second])).all()
        assert torch.equal(first, shape.sample(region, 301, sampler(kind, shifted=True)).points)


def test_a_grid_in_a_shape_is_a_regular_one_without_the_nodes_outside():
    x = DISC.sample((), 1000, sampler("grid")).points[:, 0].unique()
    np.testing.assert_allclose(x.diff(), 2 / 35)


@pytest.mark.parametrize("shape", [CHANNEL, TRIANGLE, NOTCHED], ids=repr)
def test_an_exact_solution_stays_exact_after_a_resampling(shape):
    problem = laplace(shape, walls=fp.Dirichlet("boundary", u=lambda x, y: x**2 - y**2))
    network, draw = Network(Formula(lambda x, y: x**2 - y**2)), sampler()
    for constraint in problem.constraints * 2:
        state = network.state(constraint.sample(100, draw), constraint.derivative_set)
        assert constraint.residuals(state)[constraint.name].abs().max() < 1e-12


@pytest.mark.parametrize(
    ("shape", "bounds"),
    [
        (SQUARE - Box(x=(0.25, 2), y=(0, 1)), [(0, 0.25), (0, 1)]),
        (DISC & Ball(x=1, y=0), [(0, 1), (-(0.75**0.5), 0.75**0.5)]),
        (DISC - Box(x=(-2, 0.8), y=(-2, 2)), [(0.8, 1), (-0.6, 0.6)]),
        (Ball(x=0, y=0, z=0) & Box(x=(0.8, 9)), [(0.8, 1), (-0.6, 0.6), (-0.6, 0.6)]),
        (Polygon([(1, 4), (3, 0), (4, 0)]) - Box(x=(0, 3), y=(3, 4)), [(1.5, 4), (0, 3)]),
        (DISC & Box(x=(-1e6, 1e6), y=(0, 1e-6)), [(-1, 1), (0, 1e-6)]),
    ],
)
def test_bounds_are_tight(shape, bounds):
    np.testing.assert_allclose(list(shape.bounds.values()), bounds, rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "mean"),
    [
        (SQUARE - Box(x=(1e-6, 1), y=(1e-6, 1)), (0.25, 0.25)),
        (Polygon([(0, 0), (1, 1), (1, 1 + 1e-6), (0, 1e-6)]), (0.5, 0.5)),
        (DISC - Ball(x=0, y=0, radius=0.999), (0, 0)),
        (Box(x=(0, 1), y=(0, 1e-6)) - Box(x=(0.5, 2), y=(5e-7, 1)), (5 / 12, 0)),
        (Ball(x=0, y=0, radius=1e-5) | Ball(x=1, y=1, radius=2e-5), (0.8, 0.8)),
    ],
    ids=["bracket", "slanted strip", "ring", "step in a film", "specks"],
)
def test_thin_shapes_are_filled_evenly_and_keep_their_walls(shape, mean):
    inside, wall = shape.fixed_points(2000, Stream.PROBE), on(shape, "boundary")
    np.testing.assert_allclose(inside.mean(dim=0), mean, atol=0.03)
    assert shape.contains(inside).all()
    assert not shape.contains(wall.points + 1e-8 * wall.normals).any()
    assert shape.contains(wall.points - 1e-8 * wall.normals).all()
    np.testing.assert_allclose(shape.normals(wall.points), wall.normals, atol=1e-9)


def test_a_short_arc_of_a_huge_circle_is_found():
    arc = on(SQUARE - Ball(x=0.5, y=1e5 + 0.5, radius=1e5, name="lid"), "lid").points
    assert (arc[:, 0].min(), arc[:, 0].max()) == pytest.approx((0, 1), abs=0.02)


def test_a_face_name_never_selects_the_face_of_a_hole():
    shape = Box(x=(0, 3), y=(0, 3)) - Box(x=(1, 2), y=(1, 2))
    assert (on(shape, "x_min").points[:, 0] == 0).all()
    inner = on(shape, "box2.x_min")
    assert (inner.points[:, 0] == 1).all()
    assert inner.normals.unique(dim=0).tolist() == [[1, 0]]
    assert on(NOTCHED, "x_max").points[:, 1].max() <= 0.5
    assert on(GLUED, "y_min").points[:, 0].mean() == pytest.approx(1, abs=0.01)


def test_holes_share_a_name_that_they_are_given_and_are_numbered_without_one():
    def plate(first, second):
        return (
            SQUARE
            - Ball(x=0.2, y=0.5, radius=0.1, name=first)
            - Ball(x=0.8, y=0.5, radius=0.1, name=second)
        )

    def middle(shape, name):
        return on(shape, name).points[:, 0].mean().item()

    assert middle(plate("pins", "pins"), "pins") == pytest.approx(0.5, abs=0.01)
    assert middle(plate(None, None), "ball2") == pytest.approx(0.8, abs=0.01)
    assert middle(plate(None, "ball"), "ball") == pytest.approx(0.8, abs=0.01)
    assert "ball" not in plate(None, None).boundaries


def test_a_polygon_takes_other_axes_and_names_for_its_edges():
    cone = Polygon(r=[0, 0, 1, 0], z=[0, 1, 0, 0], edges=["axis", "slope", None], name="cone")
    assert cone.axes == ("r", "z")
    np.testing.assert_allclose(on(cone, "slope").normals, 1 / ROOT2)
    assert cone.region("axis") == cone.region("r_min") == cone.region("cone.axis")
    assert set(cone.region("cone")) == set(cone.region("boundary"))


@pytest.mark.parametrize(
    ("shape", "name"),
    [
        (GLUED, "right.x_min"),
        (NOTCHED, "notch.x_max"),
        (SQUARE - Ball(x=5, y=5, name="far"), "far"),
        (SQUARE - Box(x=(1, 2), y=(0, 1), name="beside"), "beside"),
        (Box(x=(-1, 1), y=(-1, 1), name="tangent") & DISC, "tangent"),
    ],
)
def test_a_condition_on_a_piece_that_is_gone_is_refused(shape, name):
    with pytest.raises(fp.ProblemError, match=f"'wall'.*'{name}' has no points.*left nothing"):
        laplace(shape, wall=fp.Dirichlet(name, u=0))


@pytest.mark.parametrize(
    "shape",
    [DISC - DISC, DISC & Ball(x=3, y=0), SQUARE & Box(x=(1, 2), y=(0, 1)), SQUARE - GLUED],
    ids=repr,
)
def test_an_empty_shape_is_refused(shape):
    with pytest.raises(fp.ProblemError, match="is empty"):
        laplace(shape)


@pytest.mark.parametrize(
    "shape",
    [
        Box(t=(1, 2)) * (Box(x=(-2, 2), y=(-2, 2)) - DISC) * Parameters(k=(3, 4)),
        (Box(t=(1, 2), x=(-2, 2), y=(-2, 2)) - DISC) * Parameters(k=(3, 4)),
        Box(t=(1, 2), x=(-2, 2), y=(-2, 2)) * Parameters(k=(3, 4)),
    ],
    ids=["product", "hole in time", "box"],
)
def test_time_and_parameters_take_no_part_in_the_boundary(shape):
    assert shape.axes == ("t", "x", "y", "k")
    assert (shape.space_axes, shape.parameter_axes) == (("x", "y"), ("k",))
    assert "k_min" not in shape.boundaries
    wall = on(shape, "boundary")
    assert not wall.normals[:, [0, 3]].any()
    np.testing.assert_allclose(wall.points[:, [0, 3]].mean(dim=0), [1.5, 3.5], atol=0.01)
    assert not shape.normals(rows((1, 1.5, 1.5, 3))).any()
    later = shape.during(5, 6)
    assert later.region(["t_min", "t_max"]) == ("t_min", "t_max")
    assert (on(later, "t_min").points[:, 0] == 5).all()
    assert (later.parameter_axes, shape.bounds["t"]) == (("k",), (1, 2))


def test_a_product_of_boxes_or_a_named_box_draws_the_points_of_a_plain_one():
    plain = Box(t=(0, 1), x=(0, 9), y=(0, 1))
    product = Box(t=(0, 1)) * Box(x=(0, 9), y=(0, 1))
    assert repr(product) == "Box(t=(0.0, 1.0), x=(0.0, 9.0), y=(0.0, 1.0))"
    for box, name in [(product, "boundary"), (Box(**plain.bounds, name="duct"), "duct")]:
        assert torch.equal(on(box, name).points, on(plain, "boundary").points)
    assert Box(name=(0, 1), x=(0, 1)).axes == ("name", "x")


@pytest.mark.parametrize(
    "shape",
    [
        Box(t=(0, 1)) * (CHANNEL | TRIANGLE & DISC) * Parameters(k=(1, 2)),
        Box(t=(0, 1), x=(0, 1), name="rod") * Parameters(k=(1, 2)),
    ],
)
def test_a_shape_survives_its_repr_a_pickle_and_a_copy(shape):
    expected = on(shape, "boundary").points
    for twin in (eval(repr(shape)), pickle.loads(pickle.dumps(shape)), copy.deepcopy(shape)):
        assert twin.boundaries == shape.boundaries
        assert torch.equal(on(twin, "boundary").points, expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Ball(radius=1), "centre by axis"),
        (lambda: Ball(x=0, radius=-1), "positive"),
        (lambda: Ball(x=(0, 1)), "centre along x must be one finite number"),
        (lambda: Ball(t=0, x=0), "To add time"),
        (lambda: Ball(x=0, y=0, name="x_max"), "face of the bounding box"),
        (lambda: Ball(x=0, y=0, name="z_max") * Box(z=(0, 1)), "face of the bounding box"),
        (lambda: Box(x=(0, 1), name="boundary"), "whole boundary"),
        (lambda: Ball(x=0, name="box.x_min"), "without a dot"),
        (lambda: Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "crosses"),
        (lambda: Polygon([(0, 0), (2, 0), (1, 0), (1, 1)]), "touches"),
        (lambda: Polygon(x=[0.2, 0.4, 0.1, 0.3], y=[0.1, 0, 0, 0.2]), "touches"),
        (lambda: Polygon([(0, 0), (0.1, 0.3), (0.3, 0.9)]), "one line"),
        (lambda: Polygon([(0, 0), (1, 0), (1, 0), (0, 1)]), "repeats"),
        (lambda: Polygon(r=[0, 1, 0], z=[0, 1]), "pairs of finite numbers"),
        (lambda: Polygon(r=[0, 1, 0]), "two axes"),
        (lambda: Polygon([(0, 0), (1, 0), (0, 1)], edges=["a"]), "each of the 3 edges"),
        (lambda: Parameters(t=(0, 1)), "is time"),
        (lambda: SQUARE - Ball(x=0, z=0), r"\(x, y\) and \(x, z\)"),
        (lambda: SQUARE | Ball(x=0), "same axes"),
        (lambda: SQUARE * DISC, "both have x, y"),
        (lambda: Box(t=(0, 1), x=(0, 2)) - Box(t=(0, 0.5), x=(0, 1)), "cannot change with t"),
        (lambda: SQUARE - Ball(x=0) * Parameters(y=(0, 1)), "y is a parameter"),
        (lambda: DISC.contains(torch.zeros(3)), "column for each of x, y"),
    ],
)
def test_a_bad_shape_is_refused_with_its_cause(build, message):
    with pytest.raises(fp.ProblemError, match=message):
        build()
