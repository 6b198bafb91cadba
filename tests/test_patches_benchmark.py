"""The problems of benchmarks/patches.py have true references, and its tables count fairly."""

import dataclasses
import json
import sys

import pytest
import torch
from support import Formula, points_in

import flowpinn as fp
import own
import patches
import solver
from flowpinn.derivatives import nested_derivatives
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.problem import State

COMPUTED = ["reactor_280", "reactor_305", "clad_rod", "diode"]
UNSEEN_COMPUTED = ["rod_withdrawal", "scrubber_film", "heart_fibre", "fermenter"]
RESTATED = own.BROUGHT | own.NIST


@pytest.mark.parametrize("name", [name for name in RESTATED if name not in COMPUTED])
def test_a_closed_form_meets_its_own_conditions(name):
    made = RESTATED[name]()
    problem, truth = made if isinstance(made, tuple) else (made, {})
    problem = dataclasses.replace(problem, unknowns={k: fp.Unknown(v) for k, v in truth.items()})
    solution = fp.solve(problem, Formula(problem.reference))
    assert solution.verdict.residual < 1e-8
    assert solution.unknowns == pytest.approx(truth)


@pytest.mark.parametrize("name", COMPUTED)
def test_a_computed_reference_can_be_scored_against(name):
    problem = RESTATED[name]()
    points = problem.domain.fixed_points(64, fp.geometry.Stream.SCORING)
    values = problem.reference_values(points)
    assert all(values[field].isfinite().all() for field in problem.fields)


def differentiated(problem, points, derivative_set):
    return nested_derivatives(Formula(problem.reference), points, derivative_set).detach()


def differenced(problem, points, derivative_set):
    """By five-point stencils, for a reference that SciPy computes."""
    stencils = {1: (2e-6, [1, -8, 0, 8, -1]), 2: (1e-4, [-1, 16, -30, 16, -1])}

    def derivative(index):
        if not any(index):
            return torch.stack([*problem.reference_values(points).values()], dim=1)
        share, weights = stencils[order := sum(index)]
        step = share * problem.domain.half_widths * (torch.tensor(index) == order)
        around = torch.cat([points + at * step for at in range(-2, 3)])
        values = torch.stack([*problem.reference_values(around).values()], dim=1).chunk(5)
        return sum(w * v for w, v in zip(weights, values, strict=True)) / (12 * step.sum() ** order)

    return torch.stack([derivative(index) for index in derivative_set.indices])


@pytest.mark.parametrize("name", own.UNSEEN | own.SINGULAR)
def test_an_unseen_or_singular_reference_meets_its_own_conditions(name):
    """Without `fp.solve`, which only the benchmark may call on these problems."""
    made = (own.UNSEEN | own.SINGULAR)[name]()
    problem, truth = made if isinstance(made, tuple) else (made, {})
    unknowns = torch.tensor([truth[each] for each in problem.unknowns], dtype=torch.float64)
    stack_at, limit = (differenced, 1e-6) if name in UNSEEN_COMPUTED else (differentiated, 1e-9)
    if name == "nist_kellogg":  # an interface's two sides are 1e-10 apart, and the flux is steep
        limit = 1e-7
    for constraint in problem.constraints:
        sample = constraint.sample(128, Sampler(random_stream(Stream.PROBE)))
        needed = constraint.derivative_set
        stack = stack_at(problem, sample.points, needed)
        inside = stack_at(problem, points_in(problem, 32), needed)
        sizes = torch.cat([stack, inside], dim=1).abs().amax(dim=1, keepdim=True)
        terms = constraint.linearise(State(sample, needed, stack, unknowns))
        for term, (residual, partials) in terms.items():
            size = (partials.abs() * sizes).sum(dim=(0, 2)).max()
            assert residual.abs().max() < limit * size, term
        if constraint in problem.interfaces:  # which take continuity for granted
            below, above = Formula(problem.reference)(sample.points).chunk(2)
            spread = Formula(problem.reference)(points_in(problem, 32)).std()
            assert (above - below).abs().max() < 1e-7 * spread


def test_no_two_problems_share_a_name():
    groups = [own.DEVELOPMENT, own.HELD_OUT, own.BROUGHT, own.NIST, own.UNSEEN, fp.catalog.ENTRIES]
    groups += [own.SINGULAR, own.FRONTS]
    assert len(set().union(*groups)) == sum(map(len, groups))


def test_the_error_over_the_spread_ignores_where_the_field_has_its_zero():
    problem = fp.Problem(
        fp.Box(x=(0, 1)),
        ["u"],
        {"slope": fp.Equation(lambda u_x: u_x - 1), "end": fp.Dirichlet("x_min", u=300)},
        reference=lambda x: 300 + x,
    )
    scores = solver.scored(fp.solve(problem, Formula(lambda x: 300.001 + x)))
    assert scores["error"] == pytest.approx(1e-3 / 300.5, rel=1e-3)
    assert scores["over spread"] == pytest.approx(1e-3 * 12**0.5, rel=1e-3)


def run(error, seconds=1.0, estimate=None, converged=True):
    scores = {"error": error, "over spread": error, "offset": 1.0, "cells": 4}
    return scores | {"seconds": seconds, "estimate": estimate, "converged": converged}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "RESULTS", tmp_path)
    return lambda name, result: (tmp_path / f"{name}.json").write_text(json.dumps(result))


def test_a_set_shows_its_default_calls_and_is_marked_if_one_problem_misses_its_target():
    rescued = {"runs": [run(1e-6, seconds=0.2), run(1e-10, seconds=0.3)]}
    results = {"heat": {"runs": [run(1e-10, seconds=0.4)]}, "wave": rescued}
    row = patches.set_row("all", results)
    assert row == ["all", "2 of 2", "5.0e-7", "1.0e-6", "0.3 s", "0.4 s"]
    for miss in (run(1e-8), run(1e-10, seconds=2), run(1e-10) | {"shock": 0.01}):
        assert patches.set_row("all", results | {"reaction": {"runs": [miss]}})[0] == "all †"


def test_a_problem_that_is_not_converged_says_so():
    row = patches.problem_row("diode", {"runs": [run(1e-9, estimate=1e-2, converged=False)]})
    assert row == ["`diode` †", "1.0e-9", "1 s", "1.0e-2, not converged", "4"]


def test_a_measurement_is_recorded_with_its_options(write, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["patches.py", "targets", "heat"])
    monkeypatch.setattr(patches, "replace_table", lambda *_: None)
    patches.main()
    default = patches.recorded("targets", "heat")["runs"][0]
    assert default["options"] == {}
    assert default["error"] < 1e-9


def test_the_verdict_leaves_out_only_what_cannot_be_judged():
    runs = [run(0.1, estimate=1e-4), run(1e-5, estimate=2e-5), run(1e-5), run(1e-14, estimate=0.0)]
    row = patches.verdict_row("all", {"heat": {"runs": runs}})
    assert row == ["all †", "1", "4", "1", "0", "1", "1", "1 of 2, 50.0%"]


def test_costs_are_scaled_to_ten_times_the_cells(write):
    more = {"k": 1, "gigabytes": 0.1, "evaluation": 0.5}
    runs = [run(1e-8) | more, run(1e-8, seconds=400) | more | {"cells": 400}]
    write("scaling-ripples", {"runs": runs})
    assert "| Ten times the cells | 20 times the time |" in patches.scaling_tables()[1]
