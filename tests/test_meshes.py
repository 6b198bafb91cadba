"""Shapes from functions and from files, and VTK files that follow a boundary."""

import math
import pickle

import meshio
import numpy as np
import pytest
import skfem
import torch
import trimesh
from support import Formula, stated, true_error
from test_quantities import holding

import flowpinn as fp

PI = math.pi


def measures(shape):
    """Its volume, that again by the divergence theorem, and its surface."""
    solution = holding(shape, lambda x, *_: 1 + 0 * x)
    return [
        solution.integrate("u"),
        *solution.integrate(lambda u, x, normal_x: (x * normal_x, u), on="boundary"),
    ]


def harmonic(shape, exact=lambda x, y: x.exp() * y.sin(), *conditions):
    conditions = conditions or [fp.Dirichlet("boundary", u=exact)]
    return stated(shape, ["u"], [fp.Equation(lambda lap_u: lap_u), *conditions], exact)


def ellipse():
    return fp.Implicit(lambda x, y: x**2 / 4 + y**2 - 1, x=(-3, 3), y=(-1, 1), name="rim")


def test_an_implicit_ellipse_has_its_measures():
    assert measures(ellipse()) == pytest.approx([2 * PI, 2 * PI, 9.688448220547675], rel=1e-9)


def test_an_implicit_shape_may_have_corners():
    diamond = fp.Implicit(lambda x, y: x.abs() + y.abs() - 1, x=(-1, 1), y=(-1, 1))
    assert measures(diamond) == pytest.approx([2, 2, 32**0.5], rel=1e-8)


def test_the_name_of_an_implicit_shape_leaves_out_the_sides_of_its_box():
    ramp = fp.Implicit(lambda x, y: y - 1 - x, x=(0, 1), y=(0, 3), name="top")
    assert holding(ramp, lambda x, y: 1 + 0 * x).integrate("u", on="top") == pytest.approx(2**0.5)


def test_an_implicit_ball_has_its_measures():
    ball = fp.Implicit(lambda x, y, z: x**2 + y**2 + z**2 - 1, x=(-2, 2), y=(-2, 2), z=(-2, 2))
    assert measures(ball) == pytest.approx([4 * PI / 3, 4 * PI / 3, 4 * PI], rel=1e-3)


def test_an_implicit_shape_combines_and_is_solved_on_and_saved(tmp_path):
    def make():
        slope = fp.Neumann(
            "rim",
            u=lambda x, y, normal_x, normal_y: x.exp() * (y.sin() * normal_x + y.cos() * normal_y),
        )
        held = fp.Dirichlet("hole", u=exact)
        return harmonic(ellipse() - fp.Ball(x=0, y=0, radius=0.5, name="hole"), exact, slope, held)

    def exact(x, y):
        return x.exp() * y.sin()

    fp.solve(make()).save(tmp_path / "u")
    solution = pickle.loads(pickle.dumps(fp.load(tmp_path / "u", make())))
    assert solution.converged
    assert true_error(solution) < 1e-7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Implicit(lambda x, y: 1 + x**2, x=(0, 1), y=(0, 1)), "nowhere negative"),
        (lambda: fp.Implicit(lambda x, z: x - z, x=(0, 1), y=(0, 1)), "nothing else"),
        (lambda: fp.Implicit(lambda x, y: np.hypot(x, y) - 1, x=(0, 1), y=(0, 1)), "torch"),
        (lambda: fp.Implicit(lambda x: x, x=(-1, 1)), "two or three axes"),
        (lambda: fp.Box(r=(0, math.inf)), "finite ends.*died away"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(fp.ProblemError, match=message):
        make()


@pytest.fixture
def ring():
    return trimesh.creation.torus(1, 0.4, 24, 12)


def test_each_kind_of_surface_file_gives_the_same_shape(ring, tmp_path):
    kinds = {"a.stl": "stl", "b.STL": "stl_ascii", "c.obj": "obj", "d.ply": "ply"}
    points = 3 * torch.rand(2000, 3, generator=torch.Generator().manual_seed(0)).double() - 1.5
    shapes = []
    for name, kind in kinds.items():
        ring.export(tmp_path / name, kind)
        shapes.append(fp.Mesh(tmp_path / name))
    assert shapes[0].bounds == shapes[1].bounds
    assert all(torch.equal(each.contains(points), shapes[0].contains(points)) for each in shapes)
    assert measures(shapes[0]) == pytest.approx([ring.volume, ring.volume, ring.area], rel=2e-3)


def test_normals_point_out_however_the_triangles_turn(ring, tmp_path):
    faces = ring.faces.copy()
    faces[::3] = faces[::3, ::-1]
    trimesh.Trimesh(ring.vertices, faces, process=False).export(tmp_path / "ring.stl")
    assert measures(fp.Mesh(tmp_path / "ring.stl"))[1] == pytest.approx(ring.volume, rel=2e-3)


def test_a_surface_is_drilled_and_solved_on(tmp_path):
    trimesh.creation.box((2, 1, 1)).export(tmp_path / "bar.stl")
    part = fp.Mesh(tmp_path / "bar.stl") - fp.Ball(x=0, y=0, radius=0.2)
    solution = fp.solve(harmonic(part), tolerance=1e-4)
    assert solution.converged
    assert true_error(solution) < 1e-4


def cubes(path, width, shift):
    other = trimesh.creation.box([width] * 3).apply_translation(shift)
    (trimesh.creation.box([2] * 3) + other).export(path)
    return fp.Mesh(path)


def test_a_body_within_another_is_a_cavity(tmp_path):
    hollow = cubes(tmp_path / "a.stl", 1, [0, 0, 0])
    assert measures(hollow) == pytest.approx([7, 7, 30], rel=1e-2)


def test_bodies_that_overlap_are_refused(tmp_path):
    with pytest.raises(fp.ProblemError, match="overlap"):
        cubes(tmp_path / "a.stl", 2, [1, 0.5, 0.5])


def test_a_surface_with_a_hole_is_refused(ring, tmp_path):
    trimesh.Trimesh(ring.vertices, ring.faces[1:]).export(tmp_path / "torn.stl")
    with pytest.raises(fp.ProblemError, match="not closed: 3 edges"):
        fp.Mesh(tmp_path / "torn.stl")


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.msh", "a.vtu", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", bytes(range(256))], ids=len)
def test_a_file_that_is_no_mesh_is_refused(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fp.ProblemError, match="not a mesh"):
        fp.Mesh(tmp_path / name)


def two_layers(path, dimension, binary=False):
    """A unit square or cube in Gmsh's format, in two named halves, with its ends named."""
    kind, cell, face = [(skfem.MeshTri, "triangle", "line"), (skfem.MeshTet, "tetra", "triangle")][
        dimension - 2
    ]
    mesh = kind.init_tensor(*[np.linspace(0, 1, 5)] * dimension)
    faces = mesh.facets[:, mesh.boundary_facets()].T
    along, middles = mesh.p[0, faces].mean(axis=1), mesh.p[0, mesh.t].mean(axis=0)
    tags = [np.select([along == 0, along == 1], [1, 2], 3), 1 + (middles > 0.5)]
    names = {name: (at, dimension - 1) for at, name in enumerate(["cold", "hot", "sides"], 1)}
    meshio.Mesh(
        np.pad(mesh.p.T, [(0, 0), (0, 3 - dimension)]),
        [(face, faces), (cell, mesh.t.T)],
        cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
        field_data=names | {"brick": (1, dimension), "foam": (2, dimension)},
    ).write(path, "gmsh22", binary=binary)
    return path


@pytest.mark.parametrize(
    ("dimension", "binary"), [(2, False), (2, True), pytest.param(3, False, marks=pytest.mark.slow)]
)
def test_a_meshed_region_has_its_boundaries_and_parts(dimension, binary, tmp_path):
    shape = fp.Mesh(two_layers(tmp_path / "wall.msh", dimension, binary))
    joint = fp.Interface(("brick", "foam"), flux=(lambda u_n: 3 * u_n, lambda u_n: u_n))
    conditions = [
        *(fp.Equation(lambda lap_u: lap_u, inside=part) for part in ("brick", "foam")),
        joint,
        fp.Dirichlet("cold", u=0),
        fp.Dirichlet("hot", u=2),
        fp.Neumann("sides", u=0),
    ]
    problem = stated(shape, ["u"], conditions, lambda x: x.maximum(3 * x - 1))
    solution = fp.solve(problem, tolerance=1e-6)
    assert true_error(solution) < 1e-6
    assert solution.integrate("u_n", on="hot") == pytest.approx(3)
    assert solution.integrate("x", inside="foam") == pytest.approx(3 / 8)


def size_of(mesh):
    """Of simplices, and of boxes along the axes."""
    total = 0
    for block in mesh.cells:
        corners = mesh.points[block.data][..., : block.dim]
        if block.type in ("triangle", "tetra"):
            total += np.linalg.det(corners[:, 1:] - corners[:, :1]).sum() / math.factorial(
                block.dim
            )
        else:
            total += np.ptp(corners, axis=1).prod(axis=1).sum()
    return total


@pytest.mark.parametrize(("axes", "size"), [("xy", PI), ("xyz", 4 * PI / 3)])
def test_vtk_cells_end_on_the_boundary(axes, size, tmp_path):
    solution = holding(fp.Ball(**dict.fromkeys(axes, 0)), lambda x, *_: x**2, slope=lambda u_x: u_x)
    solution.export(tmp_path / "u.vtu", **dict.fromkeys(axes, 24))
    mesh = meshio.read(tmp_path / "u.vtu")
    assert size_of(mesh) == pytest.approx(size, rel=5e-3)
    assert np.linalg.norm(mesh.points, axis=1).max() == pytest.approx(1)
    assert mesh.point_data["slope"] == pytest.approx(2 * mesh.points[:, 0])


def test_vtk_takes_the_users_mesh(tmp_path):
    path = two_layers(tmp_path / "wall.msh", 2)
    solution = fp.solve(harmonic(fp.Mesh(path)), Formula(lambda x, y: x * y))
    solution.export(tmp_path / "u.vtu", mesh=path, twice=lambda u: 2 * u)
    written, given = meshio.read(tmp_path / "u.vtu"), meshio.read(path)
    assert np.array_equal(written.cells_dict["triangle"], given.cells_dict["triangle"])
    assert written.point_data["twice"] == pytest.approx(2 * given.points[:, :2].prod(axis=1))
    given.points *= 1000
    with pytest.raises(fp.ProblemError, match="Check its units"):
        solution.export(tmp_path / "u.vtu", mesh=given)
