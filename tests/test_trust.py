"""A solution that is reported as converged is right, whatever its problem's scales seem to be."""

import dataclasses
import math
import re
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PI, Formula, points_in, readings, stated, true_error
from torch import cos, exp, sin

import flowpinn as fp
from flowpinn.solution.archive import SOLUTION, read_archive, write_archive

LINE, STRIP = fp.Box(x=(0, 1)), fp.Box(t=(0, 1), x=(0, 1))
SMALL = partial(fp.ResPINN, width=8)
EACH_KIND = pytest.mark.parametrize("kind", ["patches", "flow"])


def solved(kind, problem, steps, points):
    """By the default, or by a small flow that gets these steps."""
    if kind == "patches":
        return fp.solve(problem)
    return fp.solve(problem, SMALL, fp.GaussNewton(steps, points=points))


def hidden_coefficient(mean=0.0, unit=1.0):
    """k = 1 + x in u'' - k u = f, from readings of u. The gain of k at a constant u is its mean."""

    def exact(x):
        return mean + sin(2 * PI * x), unit * (1 + x)

    def balance(x, k, u, u_xx):
        return u_xx - k / unit * u + 4 * PI**2 * sin(2 * PI * x) + (1 + x) * exact(x)[0]

    x = torch.linspace(0, 1, 100, dtype=torch.float64)
    conditions = [
        fp.Equation(balance),
        fp.Dirichlet("boundary", u=mean),
        fp.Data({"x": x, "u": exact(x)[0]}),
    ]
    return stated(LINE, ["u", "k"], conditions, exact)


def conductivity(unit):
    """The gain of k is u_x, which is exactly zero at a constant u."""
    x = np.linspace(0, 1, 40)
    conditions = [fp.Equation(lambda k, u_x: k * u_x - unit), fp.Data({"x": x, "u": np.log1p(x)})]
    return stated(LINE, ["u", "k"], conditions, lambda x: (x.log1p(), unit * (1 + x)))


def cubic():
    """Linearised about zero, only the faint diffusion is left to meet the forcing."""

    def balance(x, u, u_xx):
        return 1e-9 * (u_xx + PI**2 * sin(PI * x)) - u**3 + sin(PI * x) ** 3

    conditions = [fp.Equation(balance), fp.Dirichlet("boundary", u=0)]
    return stated(LINE, ["u"], conditions, lambda x: sin(PI * x))


def robin(zero):
    """No condition states a value, so nothing says where the field's zero lies."""
    conditions = [
        fp.Equation(lambda x, u_xx: u_xx + 9 * sin(3 * x)),
        fp.Robin("x_min", u=(1, 1, zero - 3)),
        fp.Robin("x_max", u=(1, 1, zero + math.sin(3) + 3 * math.cos(3))),
    ]
    return stated(LINE, ["u"], conditions, lambda x: zero + sin(3 * x))


@pytest.mark.parametrize(
    "make",
    [
        hidden_coefficient,
        partial(hidden_coefficient, 1e-5, 1e-6),
        partial(conductivity, 1e6),
        cubic,
        partial(robin, 1e9),
    ],
    ids=["zero mean", "small mean", "zero gain", "cubic", "robin"],
)
@pytest.mark.usefixtures("each_default")
def test_a_problem_whose_linearisation_misleads_is_solved(make):
    solution = fp.solve(make())
    assert solution.converged
    assert true_error(solution) < 1e-4


def with_sizes_guessed(problem, factor):
    vars(problem)["scales"] = dataclasses.replace(
        problem.scales, sizes=factor * problem.scales.sizes
    )
    return problem


@pytest.mark.parametrize("factor", [1e-12, 1, 1e6, 1e18])
@pytest.mark.parametrize(
    ("make", "right", "wrong"),
    [
        (partial(robin, 1e6), lambda x: 1e6 + sin(3 * x), lambda x: 1e6 + 1.1 * sin(3 * x)),
        (partial(robin, 1e6), lambda x: 1e6 + sin(3 * x), lambda x: 1e6 + 0 * x),
        (
            partial(conductivity, 1),
            lambda x: (x.log1p(), 1 + x),
            lambda x: (x.log1p(), 1.5 + 0 * x),
        ),
    ],
)
def test_no_guess_at_the_sizes_changes_a_verdict(make, right, wrong, factor):
    problem = with_sizes_guessed(make(), factor)
    verdicts = [fp.Loss(problem, Formula(each)).solution().verdict for each in (right, wrong)]
    assert [verdict.converged for verdict in verdicts] == [True, False]
    assert verdicts[1].residual > 0.03


def test_a_guess_that_is_too_small_does_not_hide_a_missing_condition():
    conditions = [fp.Equation(lambda u_xx: u_xx - 2), fp.Dirichlet("x_min", u=0)]
    problem = with_sizes_guessed(stated(LINE, ["u"], conditions, None), 1e-12)
    verdict = fp.solve(problem, Formula(lambda x: x**2)).verdict
    assert verdict.reason is fp.Reason.UNDETERMINED_FIELD


@pytest.mark.usefixtures("each_default")
def test_a_faint_field_beside_a_strong_one_is_held_to_its_own_size():
    """It has two waves, since an error at the level of rounding is known only to ten times."""

    def balance(x, u, u_xx, w_xx):
        return u_xx + 9 * sin(3 * x), w_xx - u + sin(3 * x) + 16e-5 * PI**2 * sin(4 * PI * x)

    def exact(x):
        return sin(3 * x), 1e-5 * sin(4 * PI * x)

    ends = fp.Dirichlet("boundary", u=lambda x: sin(3 * x), w=0)
    problem = stated(LINE, ["u", "w"], [fp.Equation(balance), ends], exact)
    solution = fp.solve(problem)
    assert solution.converged
    assert solution.verdict.error == pytest.approx(true_error(solution), rel=0.5)


def test_a_small_unknown_is_held_to_its_own_digits():
    conditions = [
        fp.Equation(lambda k, u, u_t: u_t + (1 + k) * u),
        fp.Initial(u=1),
        readings(lambda t: exp(-1.001 * t), 50, 0, t=(0, 1)),
    ]

    def verdict_at(k):
        unknowns = {"k": fp.Unknown(k)}
        problem = stated(fp.Box(t=(0, 1)), ["u"], conditions, None, unknowns=unknowns)
        return fp.Loss(problem, Formula(lambda t: exp(-1.001 * t))).solution().verdict

    assert verdict_at(1e-3).converged
    assert verdict_at(1.1e-3).reason is fp.Reason.UNSETTLED_UNKNOWN


CONSTANTS = {
    "zero": (["u"], lambda u, u_xx: u_xx - u, fp.Dirichlet("boundary", u=0), lambda x: 0 * x),
    "implied": (
        ["u"],
        lambda u, u_xx: u_xx - u**3 - u + 10,
        fp.Neumann("boundary", u=0),
        lambda x: 2 + 0 * x,
    ),
    "carried along": (
        ["u", "T"],
        lambda x, u, u_xx, T_x, T_xx: (u_xx + sin(x), u * T_x - T_xx),
        fp.Dirichlet("boundary", u=lambda x: sin(x), T=300),
        lambda x: (sin(x), 300 + 0 * x),
    ),
    "coupled": (
        ["u", "v", "k"],
        lambda k, u_x, u_xx, v, v_xx: (u_xx + v, v_xx - u_xx, k - 2 * u_x),
        fp.Dirichlet("boundary", u=lambda x: x, v=0),
        lambda x: (x, 0 * x, 2 + 0 * x),
    ),
}


@pytest.mark.parametrize(("fields", "balance", "ends", "exact"), CONSTANTS.values(), ids=CONSTANTS)
@EACH_KIND
def test_a_field_that_is_truly_constant_converges(fields, balance, ends, exact, kind):
    problem = stated(LINE, fields, [fp.Equation(balance), ends], exact)
    solution = solved(kind, problem, 40, 128)
    assert solution.converged
    assert true_error(solution) < 1e-6
    assert f"{fields[-1]} to be constant" in str(solution)


def late_heat(noise):
    """By t = 0.5 the second mode has sunk under the noise, and nothing else says it was there."""

    def exact(t, x):
        return sum(exp(-0.1 * (k * PI) ** 2 * t) * sin(k * PI * x) for k in (1, 4))

    conditions = [
        fp.Equation(lambda u_t, u_xx: u_t - 0.1 * u_xx),
        fp.Dirichlet("boundary", u=0),
        readings(exact, 200, noise, t=(0.5, 1), x=(0, 1)),
    ]
    return stated(STRIP, ["u"], conditions, exact)


def late_transient(noise):
    def exact(t):
        return sin(t) + exp(-20 * t)

    follow = fp.Equation(lambda t, u, u_t: u_t + 20 * (u - sin(t)) - cos(t))
    return stated(fp.Box(t=(0, 1)), ["u"], [follow, readings(exact, 50, noise, t=(0.5, 1))], exact)


@pytest.mark.parametrize(
    ("make", "reason"), [(late_heat, "FORGOTTEN_START"), (late_transient, "NOISE")]
)
@pytest.mark.usefixtures("each_default")
def test_what_noise_hides_is_not_converged_and_no_remedy_is_wasted_on_it(make, reason):
    solution = fp.solve(make(0.01))
    assert true_error(solution) > 0.1
    assert not solution.converged
    assert solution.verdict.reason is fp.Reason[reason]
    on_flow = any(stage.name != "Patches" for stage in solution.history.stages)
    assert solution.history.remedies == ["less weight on noisy data"] * on_flow


def test_an_older_file_that_vouched_for_a_forgotten_start_opens_as_not_converged(tmp_path):
    problem, path = late_heat(0.01), tmp_path / "heat"
    fp.solve(problem, Formula(first_mode)).save(path)
    _, description, tensors = read_archive(path, SOLUTION)
    del description["problem"]["snapshots"]
    kept = ("residuals", "worst", "where")
    description["verdict"] = {key: description["verdict"][key] for key in kept} | {
        "converged": True
    }
    write_archive(path, SOLUTION._replace(version=2), description, tensors)
    with pytest.warns(fp.ConvergenceWarning, match="saved as converged"):
        opened = fp.load(path, problem, Formula(first_mode))
    assert opened.verdict.reason is fp.Reason.FORGOTTEN_START


def first_mode(t, x):
    return exp(-0.1 * PI**2 * t) * sin(PI * x)


HEAT, WAVE = (lambda u_t, u_xx: u_t - 0.1 * u_xx), (lambda u_tt, u_xx: u_tt - u_xx)


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-3, 1e-2])
@pytest.mark.parametrize(
    ("equation", "exact", "first", "converges"),
    [
        (HEAT, first_mode, 0.5, False),
        (HEAT, first_mode, 0.2, False),
        (HEAT, first_mode, 0, True),
        (WAVE, lambda t, x: cos(PI * t) * sin(PI * x), 0.2, True),
    ],
)
def test_a_start_that_diffusion_forgets_is_never_vouched_for(
    equation, exact, first, converges, noise
):
    """The model fits the data perfectly, and so would one with a fine pattern at the start."""
    seen = readings(exact, 200, noise, t=(first, 1), x=(0, 1))
    problem = stated(
        STRIP, ["u"], [fp.Equation(equation), fp.Dirichlet("boundary", u=0), seen], None
    )
    assert fp.solve(problem, Formula(exact)).converged == converges


@pytest.mark.parametrize(("sign", "converges"), [(1, False), (-1, True)])
def test_a_value_at_the_last_time_fixes_a_system_only_if_it_diffuses_backwards(sign, converges):
    def exact(t, x):
        return first_mode(sign * t, x), 0.1 * PI * first_mode(sign * t, x + 0.5)

    conditions = [
        fp.Equation(lambda q, q_x, u_t, u_x: (q - 0.1 * u_x, u_t - sign * q_x)),
        fp.Dirichlet(["boundary", "t_max"], u=lambda t, x: exact(t, x)[0]),
    ]
    verdict = fp.solve(stated(STRIP, ["u", "q"], conditions, None), Formula(exact)).verdict
    assert verdict.reason is (fp.Reason.CONVERGED if converges else fp.Reason.FORGOTTEN_START)


@EACH_KIND
def test_noise_in_a_few_rows_counts_in_the_error_though_it_is_not_stated(kind):
    t = np.linspace(0, 1, 19)
    errors = []
    for seed in range(4):
        seen = fp.Data({"t": t, "u": np.exp(-t) + np.random.default_rng(seed).normal(0, 2e-4, 19)})
        conditions = [fp.Equation(lambda u, u_t: u_t + u), seen]
        problem = stated(fp.Box(t=(0, 1)), ["u"], conditions, lambda t: exp(-t))
        solution = solved(kind, problem, 25, 64)
        errors.append([solution.verdict.error, true_error(solution)])
    estimated, true = np.linalg.norm(errors, axis=0)
    assert 1 / 3 < estimated / true < 3


def test_a_weak_variation_on_a_stated_level_is_not_taken_for_a_constant():
    conditions = [
        fp.Equation(lambda t, u, u_t, T_t: (u_t + u, T_t + u_t + u - 1e-4 * cos(3 * t))),
        fp.Initial(u=1, T=1),
    ]
    problem = stated(fp.Box(t=(0, 1)), ["u", "T"], conditions, None)
    assert not fp.solve(problem, Formula(lambda t: (exp(-t), 1 + 0 * t))).converged


def test_the_rounding_of_single_precision_counts_in_the_error():
    ends = fp.Dirichlet("boundary", u=300)
    bend = fp.Equation(lambda x, u_xx: u_xx + 1e-3 * PI**2 * sin(PI * x))
    problem = stated(LINE, ["u"], [bend, ends], lambda x: 300 + 1e-3 * sin(PI * x))
    solution = fp.solve(problem, SMALL, fp.GaussNewton(20, points=64), dtype=torch.float32)
    assert true_error(solution) > 1e-2
    assert not solution.converged


def decay(noise, seed=0):
    """u = a e^{-t}, so the error of the best fit is known in closed form."""
    conditions = [
        fp.Equation(lambda u, u_t: u_t + u),
        readings(lambda t: exp(-t), 30, noise, seed, t=(0, 1)),
    ]
    return stated(fp.Box(t=(0, 1)), ["u"], conditions, lambda t: exp(-t))


@EACH_KIND
def test_the_printed_error_is_what_the_noise_leaves(kind):
    problem = decay(0.02)
    solution = solved(kind, problem, 25, 64)
    seen, field = exp(-problem.observed[0].observations.points), exp(-points_in(problem, 4096))
    expected = (0.02 / seen.norm() * field.square().mean().sqrt() / field.std()).item()
    assert solution.verdict.error == pytest.approx(expected, rel=0.1)
    assert re.search(r"converged.*the estimated error is 2e-02", str(solution))


@EACH_KIND
def test_more_noise_never_gets_a_better_verdict(kind):
    fits = [solved(kind, decay(s), 25, 64) for s in (1e-3, 0.02, 0.3, 30)]
    assert [fit.converged for fit in fits] == [True, True, False, False]


def decades(low, high):
    return st.integers(low, high).map(lambda power: 10.0**power)


@st.composite
def restatements(draw):
    """Units and origins of the axis and of the field, and a factor on the equation."""
    sign = st.sampled_from([-1.0, 1.0])
    size = draw(sign) * draw(decades(-9, 9))
    metre = draw(decades(-9, 9))
    return {
        "metre": metre,
        "origin": metre * draw(st.sampled_from([0, -0.5, 1e3])),
        "size": size,
        "zero": size * draw(st.sampled_from([0, -1, 300, 1e6])),
        "factor": draw(sign) * draw(decades(-12, 12)),
        "shuffle": draw(st.integers(0, 9)),
    }


def restated(closure, metre=1.0, origin=0.0, size=1.0, zero=0.0, factor=1.0, shuffle=0):
    """w'' = k w³ + f for w = sin 3s, with other ways to close it, in any units."""
    domain, k = fp.Box(x=(origin, origin + metre)), 2.0

    def place(x):
        return (x - origin) / metre

    def exact(x):
        return zero + size * sin(3 * place(x))

    def residual(x, u, u_xx, k):
        true = sin(3 * place(x))
        return factor * (
            u_xx * metre**2 / size - k * ((u - zero) / size) ** 3 + 9 * true + 2 * true**3
        )

    known = fp.Equation(lambda x, u, u_xx: residual(x, u, u_xx, k))
    ends = fp.Dirichlet("boundary", u=exact)
    x = origin + metre * torch.from_numpy(np.random.default_rng(shuffle).permutation(40) / 39)
    table = fp.Data(dict([("x", x), (" U (K)", exact(x))][:: (-1) ** shuffle]))
    if closure == "values":
        return stated(domain, ["u"], [known, ends], exact)
    if closure == "exchange":
        walls = [
            fp.Robin("x_min", u=(1, metre, zero - 3 * size)),
            fp.Robin("x_max", u=(1, metre, zero + size * (math.sin(3) + 3 * math.cos(3)))),
        ]
        return stated(domain, ["u"], [known, *walls], exact)
    if closure == "unknown":
        equation = fp.Equation(lambda x, u, u_xx, c: residual(x, u, u_xx, c / size))
        return stated(domain, ["u"], [equation, table], exact, unknowns={"c": fp.Unknown(size)})
    if closure == "one end":
        return stated(domain, ["u"], [known, fp.Dirichlet("x_min", u=zero)], exact)
    flux = fp.Equation(lambda q, u_x: q / factor - u_x * metre / size)
    return stated(
        domain,
        ["u", "q"],
        [known, ends, flux],
        lambda x: (exact(x), 3 * factor * cos(3 * place(x))),
    )


@EACH_KIND
@pytest.mark.parametrize("closure", ["values", "exchange", "unknown", "flux", "one end"])
@settings(max_examples=6)
@given(units=restatements())
def test_units_offsets_signs_and_layout_do_not_change_the_verdict(kind, closure, units):
    solution = solved(kind, restated(closure, **units), 30, 96)
    assert solution.converged == (closure != "one end")
    if solution.converged:
        assert true_error(solution) < 1e-3
        assert all(c == pytest.approx(2 * units["size"], 1e-3) for c in solution.unknowns.values())


@EACH_KIND
@settings(max_examples=40)
@given(
    closure=st.sampled_from(["values", "exchange", "unknown", "flux"]),
    units=restatements(),
    steps=st.integers(1, 14),
    misjudged=decades(-3, 9),
)
def test_no_starved_or_misjudged_run_is_converged_and_wrong(kind, closure, units, steps, misjudged):
    problem = with_sizes_guessed(restated(closure, **units), misjudged)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowpinn.adaptive.budget._MOST_WORK", 2e-3 * steps**2)
        solution = solved(kind, problem, steps, 64)
    if solution.converged:
        assert true_error(solution) < 1e-2
        assert all(c == pytest.approx(2 * units["size"], 1e-2) for c in solution.unknowns.values())
