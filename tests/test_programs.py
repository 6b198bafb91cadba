"""Solutions as .pt2 and .onnx programs, which run without flowpinn."""

import math
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import FIXED_STEP_MODELS, Formula, Opaque, own_module, points_in, stated
from test_motion import sheared, travelling
from torch import nn, where

import flowpinn as fp
from flowpinn.errors import ExportError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.geometry.boxes import Boxes
from flowpinn.models import Windowed
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.tree import Tree
from flowpinn.solution import History
from flowpinn.solution.program import onnx_format
from flowpinn.verdict import Verdict

SUFFIXES = [".onnx", ".pt2"]
SQUARE = fp.Box(x=(-1, 1), y=(-1, 1))
STRIP = fp.Box(t=(0, 1), x=(0, 1))
LAPLACE, WALLS = fp.Equation(lambda lap_u: lap_u), fp.Dirichlet("boundary", u=lambda x: x)
SIZES = (0, 1, 2, None)

# Runs each program on the first few of its points, and on all of them.
STRANGER = f"""
import json, pathlib, sys
import numpy as np

for path in map(pathlib.Path, sys.argv[1:]):
    points = np.load(f"{{path}}.points.npy")
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path.read_bytes())
        names = session.get_modelmeta().custom_metadata_map
        run = lambda part: session.run(["fields"], {{"points": part}})[0]
    else:
        import torch

        names = {{"axes": "", "fields": ""}}
        module = torch.export.load(path, extra_files=names).module()
        run = lambda part: module(torch.from_numpy(part)).numpy()
    results = [run(points[:size]) for size in {SIZES}]
    np.savez(f"{{path}}.npz", *results, **{{key: json.loads(names[key]) for key in names}})
assert "flowpinn" not in sys.modules
"""


def unsolved(problem, model, **unknowns):
    """A program must be its solution's function, whether or not that solves anything."""
    model = model if isinstance(model, nn.Module) else model(problem)
    return fp.Solution(problem, model, History({}), Verdict.unfinished("", [*unknowns]), unknowns)


def patched(problem, rounds=4, degree=4, flow=None, boxes=None, **unknowns):
    """Patches on unevenly split boxes, with random heads, so that no cell is like its neighbour."""
    layout, rng = Layout(problem), np.random.default_rng(0)
    if boxes is None:
        boxes = layout.whole
        for flat in layout.flats:
            boxes = boxes.cut(flat.axis, flat.position)
        for _ in range(rounds):
            boxes = boxes.halved(rng.random(boxes.low.shape) < 0.6)
    model, cells = fp.Patches(problem, flow, degree=degree), Mesh.of(layout, boxes).cells
    heads = rng.normal(size=(len(cells), len(problem.fields), model.trunk.width))
    model.adopt(problem, cells, torch.from_numpy(heads) / 4)
    return unsolved(problem, model, **unknowns)


def moving(time=0):
    problem, pieces = travelling(time_first=not time), sheared(time)
    model = fp.Patches(problem, degree=6)
    model.adopt(problem, pieces.cells, pieces.heads[:, :1])
    return unsolved(problem, model)


def windows():
    problem = fp.catalog.heat()
    models = fp.HCPINN, partial(fp.OPINN, steps=1), fp.MLP
    parts = [build(problem, width=4) for build in models]
    return unsolved(problem, Windowed(problem, [0, 0.25, 0.5, 1], parts))


def l_shape():
    return stated(SQUARE - fp.Box(x=(0, 1), y=(-1, 0)), ["u"], [LAPLACE, WALLS])


def interface():
    joint = fp.Interface(lambda x, y: x**2 + y**2 - 0.3, flux=lambda u_n: u_n)
    return stated(SQUARE, ["u"], [LAPLACE, WALLS, joint])


def switch():
    source = fp.Equation(lambda x, y, lap_u: lap_u + where(x**2 + 2 * y**2 < 0.3, 1.0, 0.0))
    return stated(SQUARE, ["u"], [source, WALLS])


def with_core(core):
    """A positive field everywhere, and another in a part alone."""
    conditions = [
        LAPLACE,
        fp.Dirichlet("x_min", u=1),
        fp.Equation(lambda lap_v, v: lap_v - v + 1, inside="core"),
    ]
    fields = {"u": fp.Field(positive=True), "v": fp.Field(inside="core")}
    return stated(fp.Box(x=(-1, 1), y=(-1, 1), name="shell") | core, fields, conditions)


def disc():
    return with_core(fp.Ball(x=0.1, y=0, radius=0.5, name="core"))


def triangle():
    return with_core(fp.Polygon(x=[-0.5, 0.6, 0.1], y=[-0.4, -0.3, 0.7], name="core"))


def blob():
    box = {"x": (-0.7, 0.7), "y": (-0.7, 0.7)}
    return with_core(fp.Implicit(lambda x, y: x**4 + y**4 - 0.1, name="core", **box))


def point_source():
    equation = fp.Equation(lambda u_xx, u_yy, load, tip: u_xx + 2 * u_yy + load * tip)
    unknowns = {"load": fp.Unknown(1.0), "place": fp.Unknown(0.1)}
    data = fp.Data({"x": [0.5, -0.5, 0], "y": [0, 0, 0.5], "u": [1, 2, 3]})
    derived = {"tip": fp.Delta(x="place", y=0.2)}
    return stated(SQUARE, ["u"], [equation, WALLS, data], unknowns=unknowns, derived=derived)


def line_source():
    """Its coefficients change along the line, so their matrix is inverted at each point."""
    equation = fp.Equation(lambda t, u_t, u_xx, u_yy, tip: u_t - (1 + t) * u_xx - u_yy - tip)
    conditions, derived = [equation, WALLS, fp.Initial(u=0)], {"tip": fp.Delta(x=0.1, y=0.2)}
    return stated(fp.Box(t=(0, 1)) * SQUARE, ["u"], conditions, derived=derived)


def film():
    conditions = [
        fp.Equation(lambda c_t, c_xx: c_t - c_xx),
        fp.Equation(lambda h_t, wall: h_t - wall),
        fp.Dirichlet("boundary", c=1),
        fp.Initial(c=1, h=0),
    ]
    fields = {"c": fp.Field(), "h": fp.Field(axes=["t"])}
    return stated(STRIP, fields, conditions, derived={"wall": fp.At("c", x=0)})


def diffusion(start, *others, domain=STRIP):
    equation = fp.Equation(lambda u_t, lap_u: u_t - lap_u)
    return stated(domain, ["u"], [equation, fp.Initial(u=start), *others])


def enriched():
    domain = SQUARE - fp.Ball(x=0, y=0, radius=0.3, name="hole")
    options = {"breaks": [("x", 0.5)], "boundary_layers": [("y", 1, 0.1)], "halos": [("hole", 0.1)]}
    model = partial(fp.ResPINN, corners=[("x", -1, "y", -1, 1.0)], **options)
    return unsolved(stated(domain, ["u"], [LAPLACE, WALLS]), model)


def on_heat(model):
    return lambda: unsolved(fp.catalog.heat(), model)


def on_a_line(model):
    return unsolved(stated(fp.Box(x=(-0.9, 0.9)), ["u"], [LAPLACE, WALLS]), model)


def normalised():
    layers = nn.Linear(2, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 6), nn.SiLU(), nn.Softmax(1)
    return nn.Sequential(*layers, nn.Softplus(), nn.ELU(), nn.Linear(6, 1)).double()


QUICK = {
    "windows": windows,
    "moving": moving,
    "parts": lambda: patched(disc(), rounds=2),
    "source": lambda: unsolved(point_source(), fp.ResPINN, load=3.0, place=0.3),
    "l-shape": lambda: patched(l_shape()),
    "switch": lambda: patched(switch(), rounds=3),
    "enriched": enriched,
    "fewer-axes": lambda: unsolved(film(), fp.MLP),
}
METHODS = ["PINN", "FLS", "QRes", "KAN", "ModifiedMLP", "PirateNet", "PINNsFormer", "PINNMamba"]
SLOW = {
    **{name: on_heat(model) for name, model in FIXED_STEP_MODELS.items()},
    **{name: on_heat(getattr(fp.methods, name)) for name in [*METHODS, "ResPINN", "OPINN"]},
    "CINN": lambda: unsolved(fp.catalog.convection(), partial(fp.methods.CINN, velocity={"x": 50})),
    "HCPINN": lambda: unsolved(fp.catalog.allen_cahn(), fp.methods.HCPINN),
    "adaptive": on_heat(partial(fp.OPINN, method="dopri5")),
    "adjoint": on_heat(partial(fp.OPINN, adjoint=True)),
    "float32": on_heat(partial(fp.ResPINN, dtype=torch.float32)),
    "own": on_heat(lambda _: own_module()),
    "own-normalised": on_heat(lambda _: normalised()),
    "own-with-patches": on_heat(lambda problem: Opaque(patched(problem).model)),
    "hard-wave": lambda: unsolved(fp.catalog.wave(), fp.HCPINN),
    "hard-seam": lambda: unsolved(fp.catalog.allen_cahn(), fp.HCPINN),
    "hard-seam-2d": lambda: unsolved(
        diffusion(lambda x, y: x**2 * y.exp(), fp.Periodic("x"), domain=fp.Box(t=(0, 1)) * SQUARE),
        fp.HCPINN,
    ),
    "flow-interface": lambda: unsolved(interface(), fp.ResPINN),
    "flow-triangle": lambda: unsolved(triangle(), fp.ResPINN),
    "flow-implicit": lambda: unsolved(blob(), fp.ResPINN),
    "line-source": lambda: unsolved(line_source(), fp.ResPINN),
    "one-cell": lambda: unsolved(fp.catalog.heat(), fp.Patches),
    "one-axis": lambda: patched(on_a_line(fp.MLP).problem, rounds=9, degree=20),
    "three-axes": lambda: patched(line_source(), degree=8),
    "trunk-flow": lambda: patched(fp.catalog.heat(), flow=fp.EulerFlow(width=8)),
    "time-last": partial(moving, time=1),
    "interface": lambda: patched(interface()),
    "triangle": lambda: patched(triangle()),
    "implicit": lambda: patched(blob()),
    "patches-source": lambda: patched(point_source(), load=3.0, place=0.3),
    "patches-fewer-axes": lambda: patched(film()),
    "solved-heat": lambda: fp.solve(fp.catalog.heat()),
    "solved-front": lambda: fp.solve(travelling(), tolerance=1e-4),
    "solved-corner": lambda: fp.solve(
        stated(l_shape().domain, ["u"], [fp.Equation(lambda lap_u: lap_u + 1), WALLS])
    ),
}
TOLERANCES = {"adaptive": 1e-6, "float32": 1e-5}


def probes(solution):
    """Points inside the domain, and on its boundary, where a cell may have no neighbour."""
    domain = solution.problem.domain
    walls = domain.sample(domain.region("boundary"), 200, Sampler(random_stream(Stream.PROBE, 1)))
    points = torch.cat([points_in(solution.problem, 500, seed=1), walls.points])
    return points.to(next(solution.model.parameters(), points).dtype).numpy()


def fields_at(solution, points):
    found = solution(**dict(zip(solution.problem.axes, points.T, strict=True)))
    return np.stack([*found.values()], axis=1)


def check_in_another_process(solutions, folder):
    """Export each solution under its file's name, and compare what a stranger gets from those."""
    for name, solution in solutions.items():
        solution.export(folder / name)
        np.save(folder / f"{name}.points.npy", probes(solution))
    subprocess.run([sys.executable, "-I", "-c", STRANGER, *solutions], cwd=folder, check=True)
    for name, solution in solutions.items():
        expected = fields_at(solution, probes(solution))
        tolerance = TOLERANCES.get(Path(name).stem, 1e-12) * np.nanmax(abs(expected))
        with np.load(folder / f"{name}.npz") as found:
            assert tuple(found["axes"]) == solution.problem.axes
            assert tuple(found["fields"]) == tuple(solution.problem.fields)
            for at, size in enumerate(SIZES):
                own, exact = found[f"arr_{at}"], expected[:size]
                assert (own.shape, own.dtype) == (exact.shape, exact.dtype)
                np.testing.assert_allclose(own, exact, 0, tolerance, err_msg=name)


def test_programs_give_the_fields_in_a_process_without_flowpinn(tmp_path):
    solutions = {f"{name}.onnx": make() for name, make in QUICK.items()}
    check_in_another_process(solutions | {"moving.pt2": solutions["moving.onnx"]}, tmp_path)
    onnx.checker.check_model(tmp_path / "parts.onnx", full_check=True)
    with zipfile.ZipFile(tmp_path / "moving.pt2") as archive:
        contents = [*map(archive.read, archive.namelist()), (tmp_path / "parts.onnx").read_bytes()]
    for folder in (Path(fp.__file__).parent, Path(torch.__file__).parent, tmp_path):
        assert not any(str(folder).encode() in content for content in contents)


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK | SLOW)
def test_every_model_has_both_programs(name, tmp_path):
    solution = (QUICK | SLOW)[name]()
    check_in_another_process({name + suffix: solution for suffix in SUFFIXES}, tmp_path)


def exported(solution, path):
    solution.export(path)
    program = onnx_format.loaded(path.read_bytes())
    return lambda points: program(torch.as_tensor(points)).numpy()


def masked(x):
    copy = x.clone()
    copy[x > 0.2] = 0.5
    copy[:] *= len(x) / x.shape[0]
    return copy


EDGES = torch.tensor([-0.5, 0.1, 0.3], dtype=torch.float64)
NAMES = "tan sinh cosh atan asin acos asinh atanh erf erfc expm1 log1p sigmoid exp2 frac"
FUNCTIONS = {name: getattr(torch, name) for name in NAMES.split()} | {
    "tails": lambda x: torch.erfc(6 * x) * torch.exp(36 * x.clamp(min=0) ** 2),
    "small": lambda x: 1e9 * (torch.expm1(1e-9 * x) + torch.log1p(1e-9 * x)),
    "angle": lambda x: torch.atan2((4 * x).sin(), (4 * x).cos()) + torch.atan(1e4 * x),
    "logarithms": lambda x: (2 + x).log2() + (2 + x).log10() + (2 + x).acosh() + (2 + x).rsqrt(),
    "steps": lambda x: (5 * x) % 0.7 + x.detach() // 0.3 + torch.fmod(x, 0.2) + (7 * x).round(),
    "logic": lambda x: where(where(x > 0, x < 0.5, x < -0.5) | ~(x != 0.1), x, 1 - x),
    "table": lambda x: EDGES.exp()[torch.bucketize(x, EDGES) - 1],
    "nearest": lambda x: sum((x[:, None] - EDGES).abs().min(dim=1)),
    "sums": lambda x: (x[:, None] * EDGES).cumsum(1).prod(1) + (x[:, None] * EDGES).std(1),
    "mask": masked,
    "near one": lambda x: (x * (1 + 1e-9)).sin() / (1 - 3e-9) + x,
    "scaled product": lambda x: (0.1 * x[:, None].sin() @ EDGES[None] / 0.3).sum(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_onnx_computes_a_users_functions_to_rounding(name, tmp_path):
    solution, x = on_a_line(Formula(FUNCTIONS[name])), np.linspace(-0.89, 0.9, 500)[:, None]
    found = exported(solution, tmp_path / "u.onnx")(x)
    np.testing.assert_allclose(found, fields_at(solution, x), rtol=2e-14, atol=2e-14)


def test_an_adaptive_flow_takes_the_steps_that_its_tolerance_needs(heat, tmp_path):
    sizes, points = [], points_in(heat, 200, seed=1).numpy()
    for rtol in (1e-2, 1e-5):
        solution = unsolved(heat, fp.OPINN(heat, width=4, method="dopri5", rtol=rtol, horizon=3))
        found = exported(solution, tmp_path / "u.onnx")(points)
        assert abs(found - fields_at(solution, points)).max() < rtol
        sizes.append((tmp_path / "u.onnx").stat().st_size)
    assert sizes[1] > 2 * sizes[0]


def test_a_program_extrapolates_where_the_solution_is_nan(solved_heat, tmp_path):
    found = exported(solved_heat, tmp_path / "u.onnx")(np.array([[1.5, 0.5]]))
    assert found.item() == pytest.approx(solved_heat(t=1.5, x=0.5, extrapolate=True)["u"])


def test_a_point_just_beyond_a_wall_gets_the_cell_behind_it(tmp_path):
    solution, y = patched(l_shape()), np.linspace(-0.991, -0.013, 50)
    program = exported(solution, tmp_path / "u.onnx")
    for gap in (0, 1e-12, 1e-7):
        points = np.r_[np.c_[0 * y + gap, y], np.c_[-y, 0 * y - gap]]
        np.testing.assert_allclose(program(points), fields_at(solution, points), atol=1e-12)


def test_the_tree_of_cells_that_are_graded_to_a_corner_is_low():
    problem = stated(SQUARE, ["u"], [LAPLACE, WALLS])
    boxes = Boxes(*np.array([[[-1.0, -1.0]], [[1.0, 1.0]]]))
    for _ in range(40):
        boxes = boxes.halved((boxes.low == -1).all(axis=1, keepdims=True).repeat(2, axis=1))
    assert Tree.of(patched(problem, boxes=boxes).model.cells).depth <= 2 * math.log2(len(boxes))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.from_numpy(np.sin(x.detach().numpy())), "to NumPy.*torch.sin.*fp.distil"),
        (lambda x: x.sin() if x.max() > -1 else x, "branches on the coordinates.*torch.where"),
        (lambda x: x - x.mean(), "program gives u = .* at .*x=.* depend on the other points"),
        (lambda x: torch.special.bessel_j0(x), "no form of torch's special_bessel_j0"),
    ],
)
def test_what_no_program_can_do_is_refused_and_the_old_file_kept(function, message, tmp_path):
    (path := tmp_path / "u.onnx").write_bytes(b"old")
    with pytest.raises(ExportError, match=message):
        on_a_line(Formula(function)).export(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.slow
def test_a_part_within_triangles_is_refused(tmp_path):
    pytest.importorskip("trimesh").creation.icosphere(1, 0.5).export(tmp_path / "core.stl")
    shell = fp.Box(x=(-1, 1), y=(-1, 1), z=(-1, 1), name="shell")
    inside = fp.Equation(lambda lap_v, v: lap_v - v + 1, inside="core")
    fields = {"u": fp.Field(), "v": fp.Field(inside="core")}
    domain = shell | fp.Mesh(tmp_path / "core.stl", name="core")
    problem = stated(domain, fields, [LAPLACE, fp.Dirichlet("x_min", u=1), inside])
    with pytest.raises(ExportError, match=r"cannot tell which points lie in Mesh.*Implicit\.$"):
        unsolved(problem, fp.ResPINN).export(tmp_path / "u.onnx")


def test_a_program_takes_no_nodes(solved_heat, tmp_path):
    with pytest.raises(fp.ProblemError, match="no use for t, x"):
        solved_heat.export(tmp_path / "u.PT2", t=0.5, x=11)


def test_a_missing_extra_is_named(solved_heat, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnx onnxruntime"):
        solved_heat.export(tmp_path / "u.onnx")
