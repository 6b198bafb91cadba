"""Tables as users bring them."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import torch
from support import Formula

import flowpinn as fp
from flowpinn.problem import table
from flowpinn.verdict.noise import split_noise

CLEAN = {"t": [0.0, 0.5, 1.0], "x": [0.25, 0.5, 0.75], "u": [1.0, 2.0, 3.5]}


def with_data(columns, fields=("u",), domain=None, **options):
    conditions = {
        "pde": fp.Equation(lambda u_t, u_x: u_t + u_x),
        "obs": fp.Data(columns, **options),
    }
    return fp.Problem(domain or fp.Box(t=(0, 1), x=(0, 1)), fields, conditions)


def loss_of(problem):
    """The data's unweighted mean square for the field u = t + x, whose equation is no matter."""
    solution = fp.solve(problem, Formula(lambda t, x: t + x))
    return solution.history.losses["obs"][0]


def frame(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def by_csv_module(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    return {header: [row[header] for row in rows] for header in rows[0]}


MESSY = (
    '\ufefft, "X" , U ,note\n0,0.25,1,a\n,,,\n0.2,0.1,,b\n0.5, 0.5,2,\n0.3,,9,\n1,0.75,3.5,"c,d"\n'
)


@pytest.mark.parametrize(
    ("columns", "skipped"),
    [
        (CLEAN, 0),
        ({name: np.array(column)[:, None] for name, column in CLEAN.items()}, 0),
        (CLEAN | {"u": torch.tensor(CLEAN["u"], requires_grad=True)[:, None]}, 0),
        (pd.DataFrame(CLEAN, index=[7, 7, 3]), 0),
        (pd.DataFrame(CLEAN).to_records(), 0),
        (CLEAN | {"T": [5, 6, 7], "label": ["a", "b"]}, 0),
        (frame(MESSY), 3),
        (frame(MESSY, dtype=str), 3),
        (frame(MESSY).convert_dtypes(), 3),
        (by_csv_module(MESSY), 3),
        ({"t": [0, 0, 0.5, 1], "x": [0, 0.25, 0.5, 0.75], "u": [None, 1, 2, 3.5]}, 1),
        ({k: np.ma.masked_equal([-9, *column], -9) for k, column in CLEAN.items()}, 1),
    ],
)
def test_every_form_of_a_table_gives_the_loss_of_the_clean_one(columns, skipped):
    problem = with_data(columns)
    assert loss_of(problem) == pytest.approx((0.75**2 + 1 + 1.75**2) / 3, rel=1e-12)
    assert problem.observed[0].skipped == skipped


def test_a_printed_solution_counts_what_was_used_and_skipped():
    solution = fp.solve(with_data(frame(MESSY)), Formula(lambda t, x: t + x))
    assert "'obs' has 3 observations of u; 3 empty ones were skipped" in str(solution)


def test_a_number_stands_for_a_column_and_a_derivative_may_be_observed():
    assert loss_of(with_data({"t": 1, "x": [0.1, 0.2], "u_x": [3, 3]})) == pytest.approx(4)


def test_each_column_keeps_its_own_rows_and_case_tells_a_field_from_an_axis():
    conditions = {
        "pde": fp.Equation(lambda u_t, T_t: (u_t, T_t)),
        "obs": fp.Data({"T": [1, None, 3], "t": [0, 0.5, 1], "u": [None, 5, None]}),
    }
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u", "T"], conditions)
    losses = fp.solve(problem, Formula(lambda t: (t, t))).history.losses
    assert [losses["obs.u"][0], losses["obs.T"][0]] == pytest.approx([4.5**2, (1 + 4) / 2])


@pytest.mark.parametrize(
    "options",
    [
        {"weights": [4, 1, 0]},
        {"weights": "W"},
        {"weights": {"u": np.array([8.0, 2.0, 0.0])}},
        {"noise": [0.5, 1, 1e9]},
    ],
)
def test_weights_and_noise_levels_count_rows_alike(options):
    expected = (4 * 0.75**2 + 1) / 5
    assert loss_of(with_data(CLEAN | {"w": [4, 1, 0]}, **options)) == pytest.approx(expected)


def test_a_problem_keeps_the_table_as_it_was():
    columns = {name: np.array(column) for name, column in CLEAN.items()}
    problem = with_data(columns)
    before = loss_of(problem)
    columns["u"][:] = 0
    assert loss_of(fp.Problem(problem.domain, problem.fields, problem.conditions)) == before


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (CLEAN | {"x": [0.25, 50, 0.75]}, {}, "row 1 at t=0.5, x=50.*column 'x'"),
        (CLEAN | {"u": [1, 2]}, {}, "one length.*'u' has 2"),
        (CLEAN | {"u": [1]}, {}, "one length.*'u' has 1"),
        (CLEAN | {"u": ["1", "0,5", "3"]}, {}, "column 'u'.*row 1 is '0,5'.*decimal"),
        (CLEAN | {"u": [1, np.inf, 3]}, {}, "column 'u' is infinite in row 1"),
        (CLEAN | {"u": [None] * 3}, {}, "column 'u' has no observation"),
        (CLEAN | {"u": np.ones((3, 3))}, {}, r"column 'u' has shape \(3, 3\)"),
        (CLEAN | {"t": pd.date_range("2020", periods=3)}, {}, "column 't' holds datetime"),
        (CLEAN | {" u": [1, 2, 3]}, {}, "could each be 'u'"),
        ({"x": [0], "u": [1]}, {}, "column named 't'"),
        ({"t": [0], "x": [0], "temp": [1]}, {}, "column named 'u', but has.*'temp'"),
        (frame("t;x;u\n0;0;1\n"), {}, "separator"),
        (CLEAN, {"noise": 0}, "noise of 'u' must be a positive"),
        (CLEAN, {"noise": "sigma"}, "'sigma' names no column"),
        (CLEAN, {"noise": {"v": 1}}, "noise for 'v'"),
        (CLEAN, {"weights": [1, -1, 1]}, "weights of 'u'.*row 1"),
    ],
)
def test_a_fault_in_a_table_names_its_condition_and_column(columns, options, message):
    with pytest.raises(fp.ProblemError, match=f"Condition 'obs'.*{message}"):
        with_data(columns, **options)


def test_a_path_is_not_a_table():
    with pytest.raises(fp.ProblemError, match="read_csv"):
        fp.Data("sensors.csv")


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    with pytest.raises(fp.ProblemError, match="over 2 rows"):
        with_data(CLEAN)


def test_a_sensor_may_be_rounded_off_the_rim_but_may_not_lie_in_a_hole():
    ring = fp.Ball(x=0, y=0, radius=1) - fp.Ball(x=0, y=0, radius=0.5)
    domain = ring * fp.Box(t=(0, 1))
    with_data({"t": 0, "x": 0.7072, "y": 0.7072, "u": 1}, domain=domain)
    with pytest.raises(fp.ProblemError, match=r"outside.*column 'x' and 'y'"):
        with_data({"t": 0, "x": 0.1, "y": 0.1, "u": 1}, domain=domain)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_noise_is_told_from_a_smooth_misfit(dimension):
    rng = np.random.default_rng(0)
    for _ in range(100):
        places, noise = torch.from_numpy(rng.random((200, dimension))), rng.normal(0, 0.01, 200)
        found, unexplained = split_noise(torch.from_numpy(noise), places, None, 1)
        assert (found, unexplained) == (pytest.approx(0.01, rel=0.2), 0)
        biased = torch.from_numpy(noise) + 0.05 * places[:, 0]
        assert split_noise(biased, places, None, 1)[1] > 0.01
        assert split_noise(biased, places, 0.01, 1)[1] > 0.01


@pytest.mark.parametrize("count", [25, 50, 200])
def test_a_misfit_in_a_few_rows_or_as_large_as_the_field_is_no_noise(count):
    t = torch.linspace(0, 1, count, dtype=torch.float64)
    assert split_noise(0.1 * torch.exp(-8 * t), t[:, None], None, 1)[1] > 0.02
    assert split_noise(999.0 * (t == t[3]), t[:, None], None, 1)[0] == 0


def test_a_column_of_normal_derivatives_is_not_dropped_in_silence():
    with pytest.raises(fp.ProblemError, match=r"'u_n' cannot be used.*fp\.Neumann"):
        with_data(CLEAN | {"u_n": [0.0, 0.0, 0.0]})
    with_data(CLEAN | {"u_n": [0.1, 0.1, 0.1]}, noise="u_n")


def of_two_fields(columns, **options):
    conditions = {
        "pde": fp.Equation(lambda u_t, v_t, pressure_t: (u_t, v_t, pressure_t)),
        "obs": fp.Data({"t": [0.0, 1.0], "u": [1.0, 2.0]} | columns, **options),
    }
    (observed,) = fp.Problem(fp.Box(t=(0, 1)), ["u", "v", "pressure"], conditions).observed
    return dict(zip(observed.series, observed.observations.values.T.tolist(), strict=True))


@pytest.mark.parametrize("header", ["v (m/s)", "v [m/s]", "v(m/s)", " V (km/(h·s)) "])
def test_a_unit_in_brackets_is_read_as_the_name_before_it(header):
    assert of_two_fields({header: [3, 4]}) == {"obs.u": [1, 2], "obs.v": [3, 4]}


def test_coordinates_may_have_units_and_a_bare_name_or_a_noise_column_is_told_apart():
    columns = {"t (s)": CLEAN["t"], "x [m]": CLEAN["x"], "u (K)": CLEAN["u"], "u (std)": [1, 1, 1]}
    assert loss_of(with_data(columns, noise="u (std)")) == loss_of(with_data(CLEAN))
    assert loss_of(with_data(CLEAN | {"u (fit)": [0, 0, 0]})) == loss_of(with_data(CLEAN))
    with pytest.raises(fp.ProblemError, match="could each be 'u'"):
        with_data(columns | {"u (°C)": [0, 0, 0]})


@pytest.mark.parametrize(
    ("header", "meant"),
    [
        *((header, "v") for header in ("v_obs", "V obs", "measured v", "vObs", "v1", "v / m/s")),
        *((header, "v") for header in ("vobs", "vmeas", "v (std)", "v (error)")),
        *((header, "u_t") for header in ("ut", "du/dt", "dudt", "u_t_obs")),
        *((header, "u_t") for header in ("u'", "u_dot", "udot")),
        *((header, "u_t_t") for header in ("u''", "d2u/dt2", "∂²u/∂t²")),
        *((header, "pressure") for header in ("presure", "press", "Pressure_kPa")),
    ],
)
def test_a_column_that_nearly_matches_what_has_no_data_is_refused(header, meant):
    with pytest.raises(fp.ProblemError, match=f"nearly matches '{meant}'.*rename.*drop"):
        of_two_fields({header: [3, 4]})


@pytest.mark.parametrize("header", ["u_true", "u.1", "valve", "Unnamed: 0", "supply_V", "t_raw", 7])
def test_other_columns_are_still_ignored(header):
    assert of_two_fields({header: [3, 4]}) == {"obs": [1, 2]}


def test_columns_of_pandas_are_paired_by_their_index():
    rows = pd.DataFrame(CLEAN | {"noise": [1, 2, 3]})
    turned = {"t": rows.t, "x": rows.x[::-1], "u": rows.u.sort_values(ascending=False)}
    assert loss_of(with_data(turned)) == loss_of(with_data(CLEAN))
    weighted = (loss_of(with_data(rows, noise=noise)) for noise in (rows.noise[::-1], "noise"))
    assert next(weighted) == next(weighted)


@pytest.mark.parametrize(
    "changes",
    [
        {"u": pd.Series(CLEAN["u"], index=[5, 6, 7])},
        {"u": pd.Series(CLEAN["u"], index=[1, 1, 0])},
        {"u": pd.Series(CLEAN["u"])[::-1], "x": CLEAN["x"]},
    ],
)
def test_rows_that_no_index_can_pair_are_refused(changes):
    with pytest.raises(fp.ProblemError, match=r"column 't' and the column 'u'.*to_numpy"):
        with_data(dict(pd.DataFrame(CLEAN)) | changes)
