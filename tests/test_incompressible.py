"""Steady flows from a cold start, with no continuation and no weights."""

import math

import numpy as np
import pytest
from support import stated

import botella
import flowpinn as fp
import ghia


@pytest.mark.slow
def test_a_channel_with_a_step_loses_no_mass_even_in_coarse_cells():
    solution = fp.solve(fp.catalog.ns_2d_cg(), tolerance=3e-2)
    nodes, weights = np.polynomial.legendre.leggauss(200)
    for x, height in [(1, 1), (2.5, 2), (3.9, 2)]:
        flow = weights @ solution(x=x, y=height * (nodes + 1) / 2)["u"] * height / 2
        assert flow == pytest.approx(2 / 3, rel=1e-3)


def test_the_cavity_s_vortex_is_found_from_rest():
    solution = fp.solve(fp.catalog.cavity(1000), tolerance=1e-2)
    assert ghia.largest_gap(lambda x, y: [*solution(x=x, y=y).values()], 1000) < 0.025


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::flowpinn.ConvergenceWarning")
def test_a_uniform_lid_gives_botella_and_peyret_s_velocities():
    assert botella.largest_gap(fp.solve(fp.catalog.cavity(1000, math.inf))) < 1e-4


def test_a_pressure_on_the_ends_holds_however_thin_the_cells_there_are():
    """Poiseuille's flow, with seams that force a thin cell on each end."""
    conditions = [
        fp.Equation(lambda p_x, p_y, lap_u, lap_v: (p_x - lap_u, p_y - lap_v)),
        fp.Equation(lambda x, u_x, v_y: (u_x + v_y) * (1 + ((x - 1).abs() > 1 - 1e-5))),
        fp.Dirichlet(["y_min", "y_max"], u=0, v=0),
        fp.Dirichlet(["x_min", "x_max"], v=0, p=lambda x: 8 * (2 - x)),
    ]
    solution = fp.solve(stated(fp.Box(x=(0, 2), y=(0, 1)), ["u", "v", "p"], conditions))
    assert solution.converged
    assert solution(x=1, y=0.5)["u"] == pytest.approx(1, abs=1e-8)
