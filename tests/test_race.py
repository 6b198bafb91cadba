"""The peers of `benchmarks/time_to_accuracy.py` get the catalogue's problems, and a fair clock."""

import math
import subprocess
import sys

import pytest
import torch
from support import points_in

import flowpinn as fp
import time_to_accuracy
from flowpinn.problem.trial import trial_state
from race.equations import EQUATIONS
from race.setup import Setup


@pytest.mark.parametrize("name", EQUATIONS)
def test_an_equation_is_that_of_the_catalogue(name):
    equation, problem = EQUATIONS[name], getattr(fp.catalog, name)()
    assert dict(problem.domain.bounds) == {"t": (0, equation.end), "x": equation.span}
    assert equation.cold == (not problem.periodic_axes)
    inside, start = (c for c in problem.constraints if c.region in ((), ("t_min",)))
    state = trial_state(inside, equation.fields, 16)
    theirs = equation.residuals(
        lambda f, *index: state.stack[state.derivative_set.stream[index], :, f]
    )
    torch.testing.assert_close(theirs, [*inside.residuals(state).values()])
    state = trial_state(start, equation.fields, 16)
    given = torch.stack(equation.start(torch, state.sample.points[:, 1]))
    ours = torch.stack([*start.residuals(state).values()])
    torch.testing.assert_close(state.stack[0].T - given, ours)


def test_a_hard_setup_meets_the_start_and_the_cold_ends():
    points = points_in(fp.catalog.heat(), 3)
    points[0, 0], points[1, 1], points[2, 1] = 0, 0, 1
    fields = Setup(hard=True).fields(EQUATIONS["heat"], torch, points, torch.ones(3, 1))
    assert fields[:, 0] == pytest.approx([math.sin(math.pi * points[0, 1]), 0, 0])


def test_neither_side_gains_from_a_lucky_dip():
    ours = [(1, 1e-4), (2, 1e-2), (4, 1e-4), (8, 1e-6)]
    levelled = [(10, 1), (20, 1.1e-3), (60, math.nan), (110, 1e-3)]
    assert time_to_accuracy.sooner(ours, levelled) == 20 / 4
    dipping = [*levelled, (111, 1e-5), (112, 1e-3)]
    assert time_to_accuracy.sooner(ours, dipping) == 20 / 4
    assert time_to_accuracy.sooner(ours, [(10, 1e-7)]) == 0


def test_a_solve_does_not_wait_for_imports_that_it_does_not_need():
    program = """
import sys, flowpinn as fp
fp.solve(fp.catalog.schrodinger(), fp.HCPINN, fp.GaussNewton(1, points=32))
assert not {"matplotlib", "sympy", "torch._dynamo"} & set(sys.modules)
assert fp.plot.field and fp.diagnostics.ntk and not hasattr(fp, "plots")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_runner_is_scored_from_its_own_process():
    ((seconds, error),) = time_to_accuracy.curve(sys.executable, "spectral", "schrodinger")
    assert seconds > 0
    assert 0 < error < 1e-6
