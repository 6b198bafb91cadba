"""Cells that follow a front."""

import numpy as np
import pytest
import torch
from support import points_in, relative, true_error
from test_patches_runs import stop_at_fit
from torch import tanh

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet, nested_derivatives
from flowpinn.geometry.boxes import Boxes
from flowpinn.patches.cells import Cells
from flowpinn.patches.motion import Motion
from flowpinn.patches.probes import NodeProbe, Piecewise, PointProbe, nodes_of
from flowpinn.patches.trunk import Trunk


def travelling(time_first=True):
    """A front of Burgers' equation that moves by two hundred times its width, and speeds up."""

    def exact(t, x):
        return 0.5 + t / 5 - tanh((x - 0.2 - t / 2 - t**2 / 10) / 0.003) / 2

    spans = {"t": (0, 1), "x": (0, 1)}
    conditions = {
        "burgers": fp.Equation(lambda u, u_t, u_x, u_xx: u_t + u * u_x - 7.5e-4 * u_xx - 0.2),
        "start": fp.Initial(u=exact),
        "ends": fp.Dirichlet("boundary", u=exact),
    }
    domain = fp.Box(**(spans if time_first else dict(reversed(spans.items()))))
    return fp.Problem(domain, ["u"], conditions, reference=exact)


@pytest.fixture(scope="module")
def followed():
    return fp.solve(travelling(), tolerance=1e-4)


def sheared(time):
    """Two slabs of three cells, with arbitrary heads."""
    sides = np.array([[0, 0.3, 0.5, 1], [0, 0.4, 0.45, 1]])
    speeds = np.array([[0, 0.2, -0.1, 0], [0, 0.3, 0.7, 0]])
    starts, order = np.repeat([0, 0.5], 3), [time, 1 - time]
    low = np.c_[starts, sides[:, :-1].ravel()][:, order]
    high = np.c_[starts + 0.5, sides[:, 1:].ravel()][:, order]
    motion = Motion(time, np.c_[speeds[:, :-1].ravel(), speeds[:, 1:].ravel()])
    cells = Cells(Boxes(low, high), np.arange(6), np.zeros(6, int), (low + high) / 2, motion)
    trunk = Trunk(2, 6, torch.empty(0, dtype=torch.float64))
    heads = np.random.default_rng(0).normal(size=(6, 2, trunk.width))
    return Piecewise(trunk, cells, torch.from_numpy(heads))


@pytest.mark.parametrize("time", [0, 1])
def test_derivatives_and_rows_in_moving_cells_are_those_of_autograd(time):
    (trunk, cells, heads), wanted = sheared(time), DerivativeSet(2, [(3, 0), (2, 2), (0, 3)])
    nodes = NodeProbe(trunk, cells, np.arange(6), wanted)
    points = torch.from_numpy(nodes_of(trunk, cells, np.arange(6)))
    assert np.array_equal(cells.locate(points.numpy()), nodes.cells)

    def values(points):
        return PointProbe(trunk, cells, nodes.cells, points, DerivativeSet(2)).stack(heads)[0]

    expected = nested_derivatives(values, points, wanted).detach()
    partials = torch.from_numpy(np.random.default_rng(1).normal(size=(3, *expected.shape)))
    for probe in (nodes, PointProbe(trunk, cells, nodes.cells, points, wanted)):
        assert max(map(relative, probe.stack(heads), expected)) < 1e-11
        by_rows = (probe.rows(partials) * heads[nodes.cells, None]).sum(dim=(2, 3))
        assert relative(by_rows.T, (partials * expected).sum(dim=(1, 3))) < 1e-11


def test_a_front_takes_its_cells_along_and_the_estimate_holds(followed):
    assert followed.converged
    assert 1 / 3 < followed.verdict.error / true_error(followed) < 3
    cells = followed.model.cells
    crossed = abs(cells.motion.speeds[:, 0]) * cells.boxes.halves[:, 0] / cells.boxes.halves[:, 1]
    assert crossed.max() > 5


def test_time_may_be_the_second_axis():
    solution = fp.solve(travelling(time_first=False), tolerance=1e-4)
    assert solution.model.cells.motion.time == 1
    assert true_error(solution) < 1e-4


def test_the_cells_of_a_standing_wave_stay():
    assert fp.solve(fp.catalog.wave(), tolerance=1e-6).model.cells.motion is None


def test_moving_cells_are_saved_judged_again_and_drawn(followed, tmp_path):
    followed.save(tmp_path / "u")
    loaded, points = fp.load(tmp_path / "u", travelling()), points_in(followed.problem, 512)
    assert loaded.model(points).equal(followed.model(points))
    loaded.model.heads.data[:, 0, 0] += 1e-12
    assert loaded.verdict.error == pytest.approx(followed.verdict.error, rel=0.05)
    tiles = fp.plot.cells(loaded).collections[0].get_paths()
    t, x = np.stack([tile.vertices[:4] for tile in tiles]).T
    assert np.sum(np.ptp(t, axis=0) * (x[3] - x[0] + x[2] - x[1]) / 2) == pytest.approx(1)


def test_a_march_with_moving_cells_goes_on_from_its_checkpoint(followed, monkeypatch, tmp_path):
    options = {"tolerance": 1e-4, "checkpoint": tmp_path / "run"}
    with monkeypatch.context() as patch:
        stop_at_fit(patch, 20, KeyboardInterrupt)
        assert fp.solve(travelling(), **options).model.cells.motion is not None
    solution = fp.solve(travelling(), **options)
    assert solution.model.heads.equal(followed.model.heads)
