"""Growth rates of frozen equations agree with their closed forms."""

import math

import numpy as np
import pytest

import flowpinn as fp
from flowpinn.problem.dispersion import growth_rates

STRIP = fp.Box(t=(0, 1), x=(0, 2))


def equation(*terms):
    return np.array([orders for orders, _ in terms]), np.array([row for _, row in terms], float)


def test_a_reaction_grows_by_less_for_each_half_wave():
    reaction = equation(((1, 0), [1]), ((0, 2), [-0.1]), ((0, 0), [-3]), ((0, 1), [7]))
    expected = [3 - 0.1 * (count * math.pi / 2) ** 2 for count in (1, 8)]
    assert growth_rates(STRIP, [reaction], (1, 8)) == pytest.approx(expected)


def test_an_inverted_pendulum_has_a_rate_of_either_sign():
    pendulum = equation(((2,), [1]), ((0,), [-9]))
    assert sorted(growth_rates(fp.Box(t=(0, 1)), [pendulum], (1,))) == pytest.approx([-3, 3])


def test_a_field_without_a_rate_of_its_own_adds_no_root():
    cahn_hilliard = [
        equation(((1, 0), [1, 0]), ((0, 2), [0, -1])),
        equation(((0, 0), [1, 1]), ((0, 2), [0.01, 0])),
    ]
    squared = (4 * math.pi / 2) ** 2
    assert growth_rates(STRIP, cahn_hilliard, (4,)) == pytest.approx([squared - 0.01 * squared**2])


def test_too_few_equations_have_none():
    assert growth_rates(STRIP, [equation(((1, 0), [1, 0]))], (1,)) == []
