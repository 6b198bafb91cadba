import dataclasses

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from samples import coated_plate, layered_rod, narrow_source
from support import PI, Formula, mixed_system

import flowpinn as fp
from flowpinn.geometry import Stream
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.solution import History
from flowpinn.verdict import Verdict


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def shown(ax):
    return np.asarray(ax.collections[0].get_array())


def test_the_field_figure_shows_prediction_reference_and_their_difference(heat):
    axes = fp.plot.field(fp.solve(heat, Formula(lambda t, x: t + 2 * x)))
    t, x = np.meshgrid(*[np.linspace(0, 1, 256)] * 2)
    exact = np.exp(-0.1 * PI**2 * t) * np.sin(PI * x)
    for ax, expected in zip(axes, [t + 2 * x, exact, abs(t + 2 * x - exact)], strict=True):
        np.testing.assert_allclose(shown(ax), expected, atol=1e-14)
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("t", "x")
    assert axes[0].collections[0].get_clim() == axes[1].collections[0].get_clim()


def test_a_system_in_three_dimensions_is_shown_at_its_last_time_or_where_asked():
    solution = fp.solve(mixed_system(), Formula(lambda t, x, y: (t + 0 * x, y)))
    first, second = fp.plot.field(solution)
    assert (shown(first) == 1.5).all()
    assert second.get_title() == "v: prediction at t = 1.5"
    assert (shown(fp.plot.field(solution, "v", at={"y": 0.25})) == 0.25).all()


def test_one_free_axis_gives_lines_on_the_given_axes(solved_heat):
    axes = pyplot.subplots(1, 3)[1]
    assert fp.plot.field(solved_heat, at={"t": 0}, axes=axes) is axes
    x, u = axes[0].lines[0].get_data()
    np.testing.assert_allclose(u, np.sin(PI * x), atol=1e-5)
    with pytest.raises(ValueError, match="1 × 3 Axes"):
        fp.plot.field(solved_heat, axes=axes[0])


def test_slices_pair_each_time_with_its_reference(solved_heat):
    ax = fp.plot.slices(solved_heat, [0, 1])
    assert [text.get_text() for text in ax.get_legend().texts] == ["t = 0", "t = 1", "reference"]
    peaks = [line.get_ydata().max() for line in ax.lines]
    assert peaks == pytest.approx([1, 1, *[np.exp(-0.1 * PI**2)] * 2], abs=1e-4)


def test_the_history_shows_each_term_under_its_name_as_plain_text(heat):
    names = ["_hidden", r"$\bad{$", "ends"]
    conditions = dict(zip(names, heat.conditions.values(), strict=True))
    problem = dataclasses.replace(heat, conditions=conditions)
    solution = fp.solve(problem, stages=[fp.Adam(3), fp.LBFGS(3)])
    ax = fp.plot.history(solution)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().texts] == names
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), solution.history.losses["ends"])


RING = fp.Ball(x=0, y=0, radius=2) - fp.Ball(x=0, y=0, radius=1)


def solved(domain, formula, reference=None):
    conditions = {"flat": fp.Equation(lambda u_x: u_x)}
    return fp.solve(fp.Problem(domain, "u", conditions, reference=reference), Formula(formula))


def test_a_shape_is_drawn_to_scale_and_blank_outside_where_the_reference_is_never_asked():
    def reference(x, y):
        assert ((torch.hypot(x, y) - 1.5).abs() <= 0.5 + 1e-9).all()
        return x

    axes = fp.plot.field(solved(RING, lambda x, y: x + y, reference))
    x, y = np.meshgrid(*[np.linspace(-2, 2, 256)] * 2)
    blank = np.where(abs(np.hypot(x, y) - 1.5) <= 0.5, 0, np.nan)
    for ax, expected in zip(axes, [x + y, x, abs(y)], strict=True):
        np.testing.assert_allclose(shown(ax), expected + blank, atol=1e-14)
        assert ax.get_aspect() == 1


@pytest.mark.parametrize("domain", [fp.Box(t=(0, 1), x=(0, 1)), fp.Box(x=(0, 100), y=(0, 1))])
def test_time_or_a_very_long_domain_is_not_drawn_to_scale(domain):
    assert fp.plot.field(solved(domain, lambda a, b: a + b)).get_aspect() == "auto"


def test_parameters_are_held_at_their_middle_before_time_or_space():
    domain = fp.Parameters(k=(1, 2)) * fp.Box(t=(0, 1), x=(0, 1))
    solution = solved(domain, lambda k, t, x: k + 0 * x)
    ax = fp.plot.field(solution)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("t", "x")
    assert (shown(ax) == 1.5).all()
    ax = fp.plot.slices(solution, [1])
    assert (ax.get_xlabel(), ax.get_legend().texts[0].get_text()) == ("x", "t = 1, k = 1.5")


def test_a_slice_has_a_gap_at_a_hole_and_must_meet_the_shape():
    solution = solved(RING * fp.Box(t=(0, 1)), lambda x, y, t: x + t)
    x, u = fp.plot.slices(solution, [1]).lines[0].get_data()
    np.testing.assert_allclose(u, np.where(abs(x) >= 1, x + 1, np.nan))
    with pytest.raises(ValueError, match="shows at t = 2"):
        fp.plot.slices(solution, [2])
    with pytest.raises(ValueError, match="shows at y = 3"):
        fp.plot.slices(solution, at={"y": 3})


def test_snapshots_share_one_colour_scale():
    axes = fp.plot.snapshots(solved(fp.Box(t=(0, 3)) * RING, lambda t, x, y: t + 0 * x))
    assert [ax.get_title() for ax in axes] == [f"u at t = {t}" for t in range(4)]
    assert [np.nanmean(shown(ax)) for ax in axes] == [0, 1, 2, 3]
    assert {ax.collections[0].get_clim() for ax in axes} == {(0, 3)}


def test_snapshots_need_a_plane_in_space(solved_heat):
    with pytest.raises(ValueError, match="two free axes in space"):
        fp.plot.snapshots(solved_heat)


def pixels(ax, points):
    """The colours `(N, 3)` that the figure shows at these points of the domain."""
    ax.figure.canvas.draw()
    picture = np.asarray(ax.figure.canvas.buffer_rgba())
    columns, rows = ax.transData.transform(points).T.astype(int)
    return picture[len(picture) - 1 - rows, columns, :3]


def on_boxes(domain, split):
    """A solution on the cells that `split` makes of the bounding box."""
    problem = fp.Problem(domain, "u", {"flat": fp.Equation(lambda u_x: u_x)})
    model, layout = fp.Patches(problem), Layout(problem)
    cells = Mesh.of(layout, split(layout.whole)).cells
    model.adopt(problem, cells, model.heads.expand(len(cells), -1, -1))
    return fp.Solution(problem, model, History({}), Verdict.unfinished("made up"))


def quartered(boxes):
    return boxes.halved(np.ones((len(boxes), 2), dtype=bool))


@pytest.mark.parametrize(
    "domain",
    [
        RING,
        fp.Box(x=(0, 3), y=(0, 2)) - fp.Ball(x=1, y=1, radius=0.5) - fp.Ball(x=3, y=1, radius=0.7),
        fp.Polygon([(0, 0), (2, 0.3), (1, 1.5)]) - fp.Ball(x=1, y=0.2, radius=0.3),
        RING | fp.Ball(x=0, y=0, radius=0.5),
    ],
)
def test_cells_are_painted_on_the_shape_and_nowhere_else(domain):
    ax = fp.plot.cells(on_boxes(domain, lambda whole: quartered(quartered(whole))))
    points = fp.Box(**domain.bounds).fixed_points(2000, Stream.PROBE)
    inside = domain.contains(points).numpy()
    is_blank = (pixels(ax, points.numpy()) == 255).all(axis=1)
    assert not is_blank[inside].any()
    assert is_blank[~domain.contains(points, 0.03).numpy()].all()
    assert ax.get_aspect() == 1


def test_cells_too_small_to_see_show_their_size_as_dots_and_lines():
    def graded(boxes):
        for _ in range(30):
            at_wall = boxes.low[:, 0] == 0
            boxes = boxes.halved(np.c_[at_wall, at_wall & (boxes.low[:, 1] == 0)])
        return boxes

    ax = fp.plot.cells(on_boxes(fp.Box(x=(0, 1), y=(0, 1)), graded))
    assert ax.collections[0].get_clim() == (2.0**-30, 0.5)
    darkest = 255 * np.array(pyplot.get_cmap("viridis")(0)[:3])
    assert abs(pixels(ax, [[0, 0], [0, 0.75]]) - darkest).max() < 10
    assert abs(pixels(ax, [[0.75, 0.25]]) - darkest).max() > 100


def test_cells_on_one_axis_show_their_widths_and_the_interfaces():
    solution, ax = fp.solve(narrow_source()), pyplot.subplots()[1]
    assert fp.plot.cells(solution, ax=ax) is ax
    ends = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(ends[:, 0, 1], ends[:, 1, 0] - ends[:, 0, 0])
    assert (len(ends), ends[:, 0, 1].sum()) == (len(solution.model.cells), pytest.approx(1))
    assert ax.get_yscale() == "log"
    assert fp.plot.cells(fp.solve(layered_rod())).lines[-1].get_xdata() == [0.5, 0.5]


def test_cells_show_a_curved_interface():
    ax = fp.plot.cells(fp.solve(coated_plate(), tolerance=1e-4))
    np.testing.assert_allclose(np.hypot(*np.vstack(ax.collections[2].get_segments()).T), 0.6)


def test_only_patches_have_cells(solved_heat, heat):
    with pytest.raises(TypeError, match=r"Only fp\.Patches have cells.*fp\.solve\(problem\)"):
        fp.plot.cells(solved_heat)
    with pytest.raises(TypeError, match="takes a Solution"):
        fp.plot.cells(fp.Patches(heat))


def test_the_other_figures_show_patches(heat):
    solution = fp.solve(heat)
    assert shown(fp.plot.field(solution)[2]).max() < 1e-7
    assert fp.plot.slices(solution, [0]).lines[0].get_ydata().max() == pytest.approx(1, abs=1e-4)
    ax = fp.plot.history(solution)
    assert {text.get_text() for text in ax.get_legend().texts} >= set(heat.conditions)
    assert (ax.get_title(), ax.get_yscale()) == ("Patches", "log")


def test_a_history_without_an_accepted_step_can_be_drawn():
    fp.plot.history(fp.solve(fp.catalog.wave(), seconds=1e-9)).figure.canvas.draw()
