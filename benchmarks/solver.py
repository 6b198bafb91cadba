"""Solve, time and score problems by name, for patches.py."""

import dataclasses
import math
import sys
import time
import warnings
from functools import lru_cache

import numpy as np
import torch

import flowpinn as fp
from own import BROUGHT, DEVELOPMENT, FRONTS, HELD_OUT, NIST, SINGULAR, UNSEEN
from process import peak_gigabytes

OWN = DEVELOPMENT | HELD_OUT | BROUGHT | NIST | UNSEEN | SINGULAR | FRONTS


def built(name, folder=None):
    if name in OWN:
        made = OWN[name]()
        return made[0] if isinstance(made, tuple) else made
    return fp.catalog.ENTRIES[name].problem(
        **({"folder": folder} if name == "poisson_2d_ms" else {})
    )


@lru_cache(maxsize=1)
def reference_of(name, folder):
    """A spectral one has twice the catalogue's points and steps."""
    reference = built(name, folder).reference
    is_spectral = isinstance(getattr(reference, "solver", None), fp.reference.SpectralSolution)
    return reference.refined(2) if is_spectral else reference


def timed(problem, **options):
    began = time.perf_counter()
    solution = fp.solve(problem, progress=False, **options)
    seconds, cells = time.perf_counter() - began, getattr(solution.model, "cells", None)
    return solution, {
        "seconds": seconds,
        "estimate": solution.verdict.error,
        "converged": solution.converged,
        "cells": None if cells is None else len(cells),
    }


def scored(solution):
    """`error` is relative to a field's size; `over spread`, like the estimate, to its deviation.

    A constant field has its size for a spread. `offset` is the largest size over spread. With
    shocks, the norm is L1, and `shock` is how far the steepest one ends from its place.
    """
    if solution.verdict.viscosity:
        return {"error": max(e.l1 for e in solution.errors().values()), "shock": strayed(solution)}
    problem, errors = solution.problem, solution.errors()
    points = problem.domain.fixed_points(2**14, fp.geometry.Stream.SCORING)
    offsets = {}
    for field, exact in problem.reference_values(points).items():
        size, spread = exact.square().mean().sqrt().item(), exact.std().item()
        offsets[field] = size / spread if spread > 1e-12 * size else 1.0
    l2 = np.nan_to_num([errors[field].l2 for field in offsets], nan=math.inf, posinf=math.inf)
    return {
        "error": l2.max(),
        "over spread": (l2 * [*offsets.values()]).max(),
        "offset": max(offsets.values()),
    }


def strayed(solution):
    """The distance between the last field's steepest places at the end, as a share of the width."""
    problem = solution.problem
    (_, end), (low, high) = problem.domain.bounds.values()
    x = torch.linspace(low, high, 100_001, dtype=torch.float64)
    points = torch.stack([torch.full_like(x, end), x], dim=1)
    exact = problem.reference_values(points)[problem.fields[-1]].diff().abs()
    found = solution.model(points)[:, -1].diff().abs()
    has_left = exact.max() < 10 * exact.quantile(0.999)
    return None if has_left else abs(exact.argmax() - found.argmax()).item() / len(exact)


def scored_run(name, folder, **options):
    """Each run has a new problem, so that it finds nothing that another left there."""
    problem = dataclasses.replace(built(name, folder), reference=reference_of(name, folder))
    began = time.perf_counter()
    try:
        solution, result = timed(problem, **options)
    except Exception as failure:  # a result like any other, which the tables show
        print(f"{name} with {options}: {failure!r}", file=sys.stderr)
        result = {"seconds": time.perf_counter() - began, "failure": type(failure).__name__}
        return result | {"error": math.inf, "estimate": None, "converged": False, "cells": None}
    return result | scored(solution)


def warm_up():
    def exact(t, x):
        return x**2 + 2 * t

    conditions = {
        "heat": fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        "start": fp.Initial(u=exact),
        "ends": fp.Dirichlet("boundary", u=exact),
    }
    with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
        timed(fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions), seconds=3)


def rippled(k):
    """Poisson's equation for sin kπx sin kπy, whose cells grow as k²."""

    def exact(x, y):
        return torch.sin(k * math.pi * x) * torch.sin(k * math.pi * y)

    conditions = {
        "poisson": fp.Equation(lambda x, y, lap_u: lap_u + 2 * (k * math.pi) ** 2 * exact(x, y)),
        "walls": fp.Dirichlet("boundary", u=0),
    }
    return fp.Problem(fp.Box(x=(0, 1), y=(0, 1)), ["u"], conditions, reference=exact)


def ripples(k):
    """The costs of solving that. Call it in a new process."""
    problem, imported = rippled(k), peak_gigabytes()
    warm_up()
    warm = peak_gigabytes()
    solution, result = timed(problem)
    result |= {"gigabytes": peak_gigabytes() - imported, "of which warm-up": warm - imported}
    x, y = np.random.default_rng(0).random((2, 10**6))
    began = time.perf_counter()
    solution(x=x, y=y)
    return {"k": k, "evaluation": time.perf_counter() - began} | result | scored(solution)
