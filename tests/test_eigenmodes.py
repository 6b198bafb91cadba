"""Eigenmodes, against closed forms."""

import math

import numpy as np
import pytest
from scipy.special import jn_zeros
from support import stated

import flowpinn as fp
from flowpinn.adaptive.spectrum import Spectrum

PI = math.pi
LINE = fp.Box(x=(0, 1))
HELD = fp.Dirichlet("boundary", u=0)


def membrane(lam, u, lap_u):
    return lap_u + lam * u


def vibrating(domain, guess, equation=membrane, *ends):
    conditions = [fp.Equation(equation), *(ends or [HELD])]
    return stated(domain, ["u"], conditions, unknowns={"lam": fp.Unknown(guess)})


CASES = {
    "the guess is the second": (vibrating(LINE, 39.4), [4 * PI**2]),
    "the guess is exact": (vibrating(LINE, PI**2), [PI**2]),
    "high": (vibrating(LINE, 1e4), [(31 * PI) ** 2, (32 * PI) ** 2]),
    "free": (vibrating(LINE, 0.0, membrane, fp.Neumann("boundary", u=0)), [0, PI**2, 4 * PI**2]),
    "ring": (vibrating(LINE, 1.0, membrane, fp.Periodic("x")), [0, 4 * PI**2, 4 * PI**2]),
    "frequency": (vibrating(LINE, 1.0, lambda lam, u, u_xx: u_xx + lam**2 * u), [PI, 2 * PI]),
    "in nanometres": (vibrating(fp.Box(x=(0, 1e-9)), 1.0), [(PI * 1e9) ** 2, (2 * PI * 1e9) ** 2]),
    "clamped beam": (
        vibrating(
            LINE,
            1.0,
            lambda lam, u, u_xxxx: u_xxxx - lam**4 * u,
            fp.Dirichlet("boundary", u=0, u_x=0),
        ),
        [4.730040744862704, 7.853204624095838],
    ),
    "oscillator": (
        vibrating(fp.Box(x=(-9, 9)), 0.0, lambda x, lam, u, u_xx: u_xx + (lam - x**2) * u),
        [1, 3, 5, 7, 9],
    ),
    "square": (vibrating(fp.Box(x=(0, PI), y=(0, PI)), 1.0), [2, 5, 5, 8]),
    "disc": (vibrating(fp.Ball(x=0, y=0), 1.0), [jn_zeros(n, 1)[0] ** 2 for n in (0, 1, 1)]),
    "on the boundary": (
        vibrating(
            fp.Ball(x=0, y=0),
            0.1,
            lambda lap_u: lap_u,
            fp.Equation(lambda lam, u, u_n: u_n - lam * u, on="boundary"),
        ),
        [0, 1, 1, 2, 2],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_nearest_modes_come_in_order_with_a_norm_of_one(name):
    problem, exact = CASES[name]
    modes = fp.eigenmodes(problem, "lam", len(exact))
    assert [mode.unknowns["lam"] for mode in modes] == pytest.approx(exact, rel=1e-7, abs=1e-8)
    assert all(mode.converged for mode in modes)
    assert modes[-1].integrate(lambda u: u**2) == pytest.approx(1)


def test_a_mode_has_its_shape_and_can_be_saved(tmp_path):
    problem, x = vibrating(LINE, 80.0), np.linspace(0, 1, 50)
    fp.eigenmodes(problem, "lam", 1)[0].save(tmp_path / "mode")
    mode = fp.load(tmp_path / "mode", problem)
    assert mode.converged
    assert mode(x=x)["u"] == pytest.approx(2**0.5 * np.sin(3 * PI * x), abs=1e-7)


def test_repeated_modes_are_orthogonal():
    _, first, second = fp.eigenmodes(CASES["ring"][0], "lam", 3)
    x = np.arange(64) / 64
    assert np.mean(first(x=x)["u"] * second(x=x)["u"]) == pytest.approx(0, abs=1e-7)


def test_modes_that_ran_out_of_time_are_in_doubt():
    with pytest.warns(fp.ConvergenceWarning, match="in doubt"):
        fp.eigenmodes(vibrating(LINE, 1e5), "lam", 2, seconds=1e-6)


def test_a_flow_finds_one_mode_from_a_guess_and_a_norm():
    problem = stated(
        LINE,
        {"u": fp.Field(guess=lambda x: (2 * PI * x).sin())},
        [fp.Equation(membrane), HELD, fp.Equation(lambda norm: norm - 1)],
        unknowns={"lam": fp.Unknown(35.0)},
        derived={"norm": fp.Integral(lambda u: u**2)},
    )
    solution = fp.solve(problem, fp.ResPINN(problem, width=8), fp.GaussNewton(30, points=96))
    assert solution.unknowns["lam"] == pytest.approx(4 * PI**2, rel=1e-4)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (vibrating(LINE, 1.0, lambda lam, u, u_xx: u_xx + lam * u - 1), "fields that are zero"),
        (vibrating(LINE, 1.0, lambda lam, u, u_xx: u_xx + lam * u**3), "not linear"),
        (vibrating(LINE, 1.0, lambda lam, u, u_xx: u_xx + lam.exp() * u), "linear in lam"),
        (vibrating(LINE, 0.1, lambda lam, u, u_x: u_x - lam * u, fp.Periodic("x")), "not real"),
    ],
)
def test_what_has_no_real_modes_is_refused(problem, message):
    with pytest.raises(fp.ProblemError, match=message):
        fp.eigenmodes(problem, "lam", 3)


def test_ctrl_c_keeps_the_modes_so_far(monkeypatch):
    advanced = Spectrum.advanced

    def once(state, setting):
        if state.modes is not None:
            raise KeyboardInterrupt
        return advanced(state, setting)

    monkeypatch.setattr(Spectrum, "advanced", once)
    modes = fp.eigenmodes(vibrating(LINE, 1.0), "lam", count=8, tolerance=1e-12)
    assert modes[0].history.stop_reason is fp.StopReason.INTERRUPTED
    assert modes[0].unknowns["lam"] == pytest.approx(PI**2)
    assert modes[0].history is not modes[1].history
