import sys
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
import torch
from support import Formula

import flowpinn as fp
from flowpinn.solution.export import on_grid, write_grid

SQUARE = fp.Box(x=(0, 1), y=(0, 1))
FRAME = SQUARE - fp.Box(x=(0.2, 0.6), y=(0.2, 0.6))
IN_TIME = fp.Box(t=(0, 5)) * FRAME
CUBE = fp.Box(z=(0, 3), y=(0, 2), x=(0, 1))


def total(**coordinates):
    return {"u": sum(coordinates.values())}


@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
def test_a_solution_reaches_paraview_as_a_named_field(tmp_path, suffix):
    problem = fp.Problem(SQUARE, "height", {"pde": fp.Equation(lambda lap_height: lap_height)})
    solution = fp.solve(problem, Formula(lambda x, y: x**2 - y**2))
    write_grid(tmp_path / f"saddle{suffix}", SQUARE, solution, {"x": 11, "y": 11})
    mesh = meshio.read(tmp_path / f"saddle{suffix}")
    assert (len(mesh.points), len(mesh.cells_dict["quad"])) == (121, 100)
    assert mesh.point_data["height"][(mesh.points == [1, 0.5, 0]).all(axis=1)].tolist() == [0.75]


def test_a_grid_takes_counts_coordinates_and_nodes_and_is_nan_outside():
    grid = on_grid(IN_TIME, total, {"y": torch.tensor([0.5, 1.0]), "x": 3, "t": 2.0})
    assert list(grid) == ["t", "x", "y", "u"]
    np.testing.assert_array_equal(grid["x"], [[0, 0], [0.5, 0.5], [1, 1]])
    np.testing.assert_array_equal(grid["u"], [[2.5, 3], [np.nan, 3.5], [3.5, 4]])


def test_axes_left_out_are_spread_but_a_parameter_is_held_at_its_middle():
    grid = on_grid(IN_TIME * fp.Parameters(k=(1, 2)), total, {})
    assert grid["u"].shape == (11, 101, 101)
    assert (grid["k"] == 1.5).all()
    assert on_grid(CUBE, total, {})["u"].shape == (41, 41, 41)


def test_an_npz_file_has_the_arrays_under_any_names(tmp_path):
    write_grid(tmp_path / "new" / "a.npz", FRAME, lambda x, y: {"file": x}, {"x": 3, "y": 0.5})
    with np.load(tmp_path / "new" / "a.npz") as arrays:
        assert list(arrays) == ["x", "y", "file"]
        np.testing.assert_array_equal(arrays["file"], [0, np.nan, 1])


@pytest.mark.parametrize("nodes", [11, [1, 0.6, 0.2, 0]])
def test_cells_go_anticlockwise_and_leave_out_a_hole(tmp_path, nodes):
    write_grid(tmp_path / "a.vtu", FRAME, total, {"x": nodes, "y": nodes})
    mesh = meshio.read(tmp_path / "a.vtu")
    x, y, _ = mesh.points[mesh.cells_dict["quad"]].T
    assert (x * np.roll(y, -1, 0) - y * np.roll(x, -1, 0)).sum() / 2 == pytest.approx(0.84)
    np.testing.assert_allclose(mesh.point_data["u"], mesh.points.sum(axis=1))


def test_a_hexahedron_has_the_corners_of_vtk_whatever_the_order_of_the_axes(tmp_path):
    write_grid(tmp_path / "a.vtk", CUBE, total, {"x": 2, "y": 2, "z": 2})
    mesh = meshio.read(tmp_path / "a.vtk")
    base = [[0, 0], [1, 0], [1, 2], [0, 2]]
    corners = [[*corner, z] for z in (0, 3) for corner in base]
    assert mesh.points[mesh.cells_dict["hexahedron"]].tolist() == [corners]


@pytest.mark.parametrize(
    ("domain", "nodes", "kind", "farthest"),
    [
        (fp.Box(z=(0, 3), r=(0, 1)), {}, "quad", [1, 0, 3]),
        (CUBE, {"y": 0.5}, "quad", [1, 0.5, 3]),
        (fp.Box(t=(0, 9), depth=(0, 2)), {}, "line", [2, 0, 0]),
        (CUBE * fp.Box(w=(0, 4)), {"x": 0.5, "y": 0.5}, "quad", [4, 0, 3]),
    ],
)
def test_each_axis_takes_its_own_slot_or_a_spare_one(tmp_path, domain, nodes, kind, farthest):
    write_grid(tmp_path / "a.vtu", domain, total, nodes)
    mesh = meshio.read(tmp_path / "a.vtu")
    assert (list(mesh.cells_dict), mesh.points.max(axis=0).tolist()) == ([kind], farthest)


def test_a_series_lists_a_file_for_each_time_and_one_file_has_the_last(tmp_path):
    write_grid(tmp_path / "a&b.pvd", IN_TIME, total, {"t": [0, 2.5], "x": 6, "y": 6})
    write_grid(tmp_path / "last.vtu", IN_TIME, total, {"x": 6, "y": 6})
    frames = ElementTree.parse(tmp_path / "a&b.pvd").findall("Collection/DataSet")
    files = {float(frame.get("timestep")): frame.get("file") for frame in frames}
    assert list(files) == [0, 2.5]
    for time, name in (files | {5: "last.vtu"}).items():
        mesh = meshio.read(tmp_path / name)
        np.testing.assert_allclose(mesh.point_data["u"], time + mesh.points.sum(axis=1))


@pytest.mark.parametrize(
    ("name", "domain", "nodes", "message"),
    [
        ("a.npz", IN_TIME, {"t": 0}, r"write t=0\.0"),
        ("a.vtu", IN_TIME, {"t": 1}, r"write t=1\.0"),
        ("a.pvd", IN_TIME, {"t": np.int64(5)}, r"t=5\.0.*np\.linspace\(0\.0, 5\.0, 5\)"),
        ("a.npz", SQUARE * fp.Parameters(k=(1, 3)), {"k": 2}, r"write k=2\.0"),
        ("a.npz", SQUARE, {"x": True}, "x must be"),
        ("a.npz", SQUARE, {"x": "11"}, "x must be"),
        ("a.npz", SQUARE, {"x": []}, "x must be"),
        ("a.npz", SQUARE, {"x": [[0, 1]]}, "x must be"),
        ("a.npz", SQUARE, {"x": [0, np.nan]}, "x must be"),
        ("a.npz", SQUARE, {"X": 3}, "Did you mean 'x'"),
        ("a.npz", SQUARE, {"x": 11.0}, "No node"),
        ("a.npz", SQUARE, {"x": 10**30}, "5,000,000 nodes"),
        ("a.csv", SQUARE, {}, r"End it in \.npz"),
        ("a.vtu", IN_TIME, {"t": 11}, r"'a\.pvd'"),
        ("a.pvd", SQUARE, {}, r"Use \.vtu"),
        ("a.pvd", IN_TIME, {"t": 10**5, "x": 2, "y": 2}, "10,000 times"),
        ("a.vtu", SQUARE * fp.Parameters(k=(1, 2)), {"k": 3}, "parameter k"),
        ("a.vtu", CUBE * fp.Box(w=(0, 1)), {}, "one to three axes"),
        ("a.vtu", fp.Box(t=(0, 1)), {}, "axis in space"),
        ("a.vtu", FRAME, {"x": 2, "y": 2}, "No cell"),
    ],
)
def test_a_doubtful_request_names_its_fix_and_writes_nothing(
    tmp_path, name, domain, nodes, message
):
    with pytest.raises(fp.ProblemError, match=message):
        write_grid(tmp_path / name, domain, total, nodes)
    assert not list(tmp_path.iterdir())


def test_a_series_that_fails_midway_leaves_the_old_one_whole(tmp_path):
    def failing(t, x, y):
        if t.max() > 0:
            raise OSError("disk full")
        return {"u": -x}

    nodes = {"t": [0, 1], "x": 6, "y": 6}
    write_grid(tmp_path / "a.pvd", IN_TIME, total, nodes)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(OSError, match="disk full"):
        write_grid(tmp_path / "a.pvd", IN_TIME, failing, nodes)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_without_meshio_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "meshio", None)
    with pytest.raises(ImportError, match="pip install meshio"):
        write_grid(tmp_path / "a.vtu", SQUARE, total, {})
