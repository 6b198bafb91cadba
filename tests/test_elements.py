"""The finite-element solvers, against closed forms and at their orders of convergence."""

import dataclasses
import math

import numpy as np
import pytest
from numpy import cos, exp, pi, sin

import flowpinn as fp
import ghia
from flowpinn.reference.elements import Elliptic, Hyperbolic, Parabolic, SteadyFlow
from flowpinn.reference.meshes import Hole, graded, lattice, perforated

HOLE = Hole((0.4, 0.5), 0.25)
T, X, Y, Z = np.random.default_rng(0).random((4, 2000))


def square(refinement):
    return lattice(*[np.linspace(0, 1, round(8 * refinement) + 1)] * 2)


def ring(refinement):
    return perforated([(0, 1)] * 2, [HOLE], 0.125 / refinement)


def error_and_order(solver, exact, *points):
    coarse, fine = (np.linalg.norm(s(*points)[0] - exact) for s in (solver, solver.refined(2)))
    return fine / np.linalg.norm(exact), math.log2(coarse / fine)


@pytest.mark.parametrize(("degree", "most"), [(2, 2e-4), (3, 5e-6)])
def test_a_curved_hole_keeps_the_order(degree, most):
    """The given values are right on the circle alone, so that a polygon would show."""

    def exact(x, y):
        return np.log(np.hypot(x - 0.4, y - 0.5) / 0.25)

    def boundary(x, y):
        return np.where(exact(x, y) < 0.1, 0, exact(x, y))

    x, y = np.array([X, Y])[:, exact(X, Y) > 0]
    solver = Elliptic(mesh=ring, degree=degree, boundary=boundary)
    error, order = error_and_order(solver, exact(x, y), x, y)
    assert error < most
    assert order > degree + 0.6


def test_a_jump_in_conductivity_keeps_the_flux_and_exchange_is_of_the_slope():
    def exact(x, y):
        return np.where(x < 0.5, 5 * x, 2 + x)

    def boundary(x, y):
        return 2 * exact(x, y) - 5 * np.isclose(x, 0) + np.isclose(x, 1)

    solver = Elliptic(
        mesh=square, conductivity=lambda x, y: 1 + 4 * (x > 0.5), boundary=boundary, exchange=2
    )
    assert solver(X, Y)[0] == pytest.approx(exact(X, Y), abs=1e-10)


def test_tetrahedra_around_a_cavity():
    def exact(x, y, z):
        return cos(2 * x) * exp(y) * sin(z + 1)

    cavity = Hole((0.5, 0.5, 0.5), 0.2)
    points = np.array([X, Y, Z])[:, cavity.distance(np.stack([X, Y, Z], axis=1)) > 0]
    solver = Elliptic(
        mesh=lambda refinement: perforated([(0, 1)] * 3, [cavity], 0.25 / refinement),
        absorption=lambda *x: 3,
        source=lambda *x: 7 * exact(*x),
        boundary=exact,
    )
    error, order = error_and_order(solver, exact(*points), *points)
    assert error < 2e-4
    assert order > 2.5


def test_diffusion_is_of_order_two_in_time():
    rate, shape = 2 * pi**2, sin(pi * X) * sin(pi * Y)
    exact = (rate * sin(5 * T) - 5 * cos(5 * T) + 5 * exp(-rate * T)) / (rate**2 + 25) * shape
    solver = Parabolic(
        mesh=square,
        degree=3,
        source=lambda x, y: sin(pi * x) * sin(pi * y),
        pulsation=5,
        spans=[(0.2, 8), (1, 20)],
    )
    error, order = error_and_order(solver, exact, T, X, Y)
    assert error < 1e-3
    assert order > 1.7


def test_diffusion_settles_on_the_values_given_on_the_boundary():
    solver = Parabolic(mesh=square, boundary=lambda x, y: x * y, spans=[(2, 10)])
    assert abs(solver(2.0, X, Y)[0] - X * Y).max() < 1e-5


def test_a_standing_wave_is_of_order_two_in_time():
    solver = Hyperbolic(
        mesh=square, density=lambda x, y: 0.25, start=lambda x, y: cos(pi * x), end=1, steps=40
    )
    error, order = error_and_order(solver, cos(pi * X) * cos(2 * pi * T), T, X, Y)
    assert error < 3e-3
    assert order > 1.9


def test_flow_through_a_channel_is_poiseuilles():
    flow = SteadyFlow(
        mesh=lambda _: lattice(graded([0, 1], 4), graded([0, 1], 4)),
        viscosity=0.02,
        boundary=lambda x, y: 4 * y * (1 - y),
        outlet=1,
    )
    assert flow(X, Y) == pytest.approx(np.array([4 * Y * (1 - Y), 0 * X, 0.16 * (1 - X)]), abs=1e-9)


@pytest.mark.parametrize(("reynolds", "most"), [(100, 0.01), (1000, 0.02)])
def test_the_cavity_agrees_with_ghia(reynolds, most):
    assert (
        ghia.largest_gap(fp.catalog.cavity(reynolds, math.inf).reference.refined(0.4), reynolds)
        < most
    )


def test_a_result_is_stored_but_never_taken_for_that_of_another_equation(monkeypatch):
    first = Elliptic(mesh=square, source=lambda x, y: x)
    doubled = dataclasses.replace(first, source=lambda x, y: 2 * x)
    assert doubled(X, Y) == pytest.approx(2 * first(X, Y))
    monkeypatch.setattr("flowpinn.reference.assembly.elliptic", None)
    assert (dataclasses.replace(first)(X, Y) == first(X, Y)).all()
