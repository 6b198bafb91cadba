import pytest
import torch
from support import PI

import flowpinn as fp
from flowpinn.problem import estimate_scales


@pytest.mark.parametrize("beta", [5, 50])
def test_the_frequency_in_time_is_read_off_the_equation(beta):
    frequencies = estimate_scales(fp.catalog.convection(beta)).frequencies
    assert frequencies.tolist() == pytest.approx([beta, 1], rel=0.01)


def test_a_wave_turns_at_its_speed_times_its_wavenumber():
    conditions = {
        "wave": fp.Equation(lambda u_tt, u_xx: u_tt - 9 * u_xx),
        "start": fp.Initial(u=lambda x: 7 + 2 * torch.sin(4 * PI * x), u_t=0),
    }
    scales = estimate_scales(fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions))
    assert scales.frequencies.tolist() == pytest.approx([12 * PI, 4 * PI], rel=0.01)
    assert scales.offsets.item() == pytest.approx(7, rel=0.01)
    assert scales.sizes.item() == pytest.approx(2**0.5, rel=0.01)


@pytest.mark.parametrize(
    ("equations", "start", "rate"),
    [
        (lambda u, u_tt: u_tt + 25 * u, {"u": 1, "u_t": 0}, 5),
        (lambda u, v, u_t, v_t: (u_t + 1e4 * v, v_t - 9e-4 * u), {"u": 1, "v": 0}, 3),
        (lambda u, u_t: u_t - 2 * u, {"u": 1}, 2),
        (lambda u, u_t: u_t + 1e4 * u, {"u": 1}, 0.2),
    ],
)
def test_an_ode_turns_at_its_natural_rate_but_decay_is_no_wave(equations, start, rate):
    conditions = {"ode": fp.Equation(equations), "start": fp.Initial(**start)}
    problem = fp.Problem(fp.Box(t=(0, 10)), [name for name in start if "_" not in name], conditions)
    assert estimate_scales(problem).frequencies.item() == pytest.approx(rate)


def test_forcing_sets_the_size_when_the_boundary_values_are_zero():
    conditions = {
        "pde": fp.Equation(lambda x, u_xx: u_xx + 1e5 * (6 * PI) ** 2 * torch.sin(6 * PI * x)),
        "ends": fp.Dirichlet("boundary", u=0),
    }
    scales = estimate_scales(fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions))
    assert scales.sizes.item() == pytest.approx(1e5 / 2**0.5, rel=0.02)


def test_a_field_without_data_balances_the_one_that_has_some():
    conditions = {
        "pde": fp.Equation(lambda u_x, p: u_x - 1e-4 * p),
        "ends": fp.Dirichlet("boundary", u=lambda x: x),
    }
    scales = estimate_scales(fp.Problem(fp.Box(x=(-1, 1)), ["u", "p"], conditions))
    assert scales.sizes.tolist() == pytest.approx([1, 1e4])


def heat_in_units(length, time, size, offset):
    def exact(t, x):
        return offset + size * torch.exp(-0.1 * PI**2 * (t / time - 2)) * torch.sin(PI * x / length)

    conditions = {
        "heat": fp.Equation(lambda u_t, u_xx: u_t - 0.1 * length**2 / time * u_xx),
        "start": fp.Initial(u=exact),
        "ends": fp.Dirichlet("boundary", u=offset),
    }
    return fp.Problem(fp.Box(t=(2 * time, 3 * time), x=(0, length)), ["u"], conditions)


@pytest.mark.parametrize("units", [(1e-6, 1e5, 1e4, 0), (1e3, 1e-4, 1e-3, 300)])
def test_training_does_not_depend_on_the_units(units):
    def midpoint(length, time, size, offset):
        problem = heat_in_units(length, time, size, offset)
        solution = fp.solve(problem, fp.ResPINN(problem, width=8), fp.GaussNewton(4, points=128))
        return (solution(t=2.5 * time, x=length / 2)["u"] - offset) / size

    assert midpoint(*units) == pytest.approx(midpoint(1, 1, 1, 0), rel=1e-6)
