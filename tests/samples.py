"""The solves behind the files in `data/`, which released versions wrote.

`python tests/samples.py FOLDER` writes them with the installed version, and records in
`expected.json` what it reads back. Run it once for each release that changes a format.
"""

import json
import math
import sys
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import flowpinn as fp
from flowpinn.adaptive.inverse import Inversion
from flowpinn.adaptive.marching import March
from flowpinn.adaptive.optimisation import Optimisation
from flowpinn.adaptive.refining import Refinement
from flowpinn.problem.corners import find_corners
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.loop import Loop


def poisson(domain, walls="boundary"):
    conditions = {"poisson": fp.Equation(lambda lap_u: lap_u + 1), "rim": fp.Dirichlet(walls, u=0)}
    return fp.Problem(domain, ["u"], conditions)


def plate():
    return poisson(fp.Box(x=(0, 2), y=(0, 1)) - fp.Ball(x=1, y=0.5, radius=0.2, name="hole"))


def triangle():
    return poisson(fp.Polygon([(0, 0), (1, 1), (1, -1)]))


def cooling():
    t = np.linspace(0, 60, 40)
    table = {"t": t, "T": 20 + 70 * np.exp(-0.03 * t) + 0.4 * np.sin(np.arange(40.0) ** 2)}
    conditions = {
        "cooling": fp.Equation(lambda rate, room, T, T_t: T_t + rate * (T - room)),
        "readings": fp.Data(table, noise=0.3),
    }
    unknowns = {"rate": fp.Unknown(0.1, positive=True), "room": fp.Unknown(15, bounds=(0, 40))}
    return fp.Problem(fp.Box(t=(0, 60)), ["T"], conditions, unknowns=unknowns)


def exchange():
    """Nothing states the level of u, so 0.5.1 guessed its size, and that of k, far too large."""
    x = np.linspace(0, 1, 20)
    conditions = {
        "heated": fp.Equation(lambda k, u_xx: u_xx + k),
        "walls": fp.Robin("boundary", u=(1, 1, 300)),
        "slopes": fp.Data({"x": x, "u_x": 1 - 2 * x}),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})


def family():
    conditions = {"decay": fp.Equation(lambda k, u, u_t: u_t + k * u), "start": fp.Initial(u=1)}
    return fp.Problem(fp.Box(t=(0, 1)) * fp.Parameters(k=(1, 2)), ["u"], conditions)


def layered_rod():
    conditions = {
        "inside": fp.Equation(lambda u_xx: u_xx),
        "joint": fp.Interface(
            lambda x: x - 0.5, flux=lambda x, u_n: torch.where(x < 0.5, 1.0, 100.0) * u_n
        ),
        "ends": fp.Dirichlet("boundary", u=lambda x: x),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


def switched():
    heater = fp.Equation(lambda t, u, u_t: u_t + u - torch.where(t < 0.4, 1.0, 0.0))
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], {"heater": heater, "start": fp.Initial(u=0)})


def thin_layer():
    conditions = {
        "transport": fp.Equation(lambda u_x, u_xx: u_x - 0.005 * u_xx),
        "ends": fp.Dirichlet("boundary", u=lambda x: x),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


def quench():
    conditions = {
        "heat": fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        "start": fp.Initial(u=1),
        "ends": fp.Dirichlet("boundary", u=0),
    }
    return fp.Problem(fp.Box(t=(0, 0.2), x=(0, 1)), ["u"], conditions)


def growth(rate=1.0):
    conditions = {"growth": fp.Equation(lambda u, u_t: u_t - rate * u), "start": fp.Initial(u=1)}
    return fp.Problem(fp.Box(t=(0, 12)), ["u"], conditions)


def loose_end():
    conditions = {"bend": fp.Equation(lambda u_xx: u_xx - 1), "left": fp.Dirichlet("x_min", u=0)}
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


def narrow_source():
    conditions = {
        "heat": fp.Equation(lambda x, u_xx: u_xx + 1 / (1 + (200 * (x - 0.3)) ** 2)),
        "ends": fp.Dirichlet("boundary", u=0),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


def coated_plate():
    """A hole in a round coat, which conducts ten times as well as the plate around it."""

    def level(x, y):
        return x**2 + y**2 - 0.6**2

    conditions = {
        "heat": fp.Equation(lambda lap_u: lap_u),
        "coat": fp.Interface(
            level, flux=lambda x, y, u_n: torch.where(level(x, y) < 0, 10.0, 1.0) * u_n
        ),
        "walls": fp.Dirichlet("boundary", u=lambda x, y: coated_plate_solution(x, y)),
    }
    domain = fp.Box(x=(-1, 1), y=(-1, 1)) - fp.Ball(x=0, y=0, radius=0.3, name="hole")
    return fp.Problem(domain, ["u"], conditions, reference=coated_plate_solution)


def coated_plate_solution(x, y):
    rise = torch.log((x**2 + y**2) / 0.6**2) / 2
    return rise.clamp(min=0) + rise.clamp(max=0) / 10


def small(problem, **options):
    return fp.ResPINN(problem, width=5, **options)


BRIEF = fp.GaussNewton(12, points=128)

# Each is a problem and the other arguments of `solve`.
SOLUTIONS = {
    "shape": (triangle, {"model": small, "stages": BRIEF}),
    "inverse": (cooling, {}),
    "parameters": (family, {"model": small, "stages": BRIEF}),
    "interface": (layered_rod, {}),
    "breaks": (switched, {}),
    "boundary-layers": (thin_layer, {}),
    "corners": (quench, {"model": lambda p: small(p, corners=find_corners(p)), "stages": BRIEF}),
    "halos": (plate, {"model": partial(small, halos=[("hole", 0.1)]), "stages": BRIEF}),
    "opinn": (fp.catalog.heat, {"model": partial(fp.OPINN, width=4), "stages": BRIEF}),
    # Up to 0.6.0, the default solve chose windows for this by itself.
    "chosen-windows": (growth, {"model": small, "stages": BRIEF, "windows": 3}),
    "undetermined": (loose_end, {}),
}


def with_flow(problem):
    return fp.Patches(problem, fp.EulerFlow(width=6, blocks=2), degree=8)


# Since 0.7.0. Loose tolerances keep the files small.
PATCH_SOLUTIONS = {
    "patches-marched": (fp.catalog.heat, {}),
    "patches-curved": (coated_plate, {"tolerance": 1e-4}),
    "patches-inverse": (cooling, {}),
    "patches-with-flow": (fp.catalog.heat, {"model": with_flow, "tolerance": 1e-5}),
}


def with_law():
    t = np.linspace(0, 2, 40)
    table = {"t": t, "u": np.tanh(t) + 0.01 * np.sin(1e3 * t**2)}
    conditions = {"rate": fp.Equation(lambda f, u_t: u_t - f), "seen": fp.Data(table, noise=0.01)}
    unknowns = {"f": fp.UnknownFunction(1.0, of="u")}
    return fp.Problem(fp.Box(t=(0, 2)), ["u"], conditions, unknowns=unknowns)


def regulator():
    conditions = {"motion": fp.Equation(lambda x_t, f: x_t - f), "start": fp.Initial(x=1)}
    return fp.Problem(
        fp.Box(t=(0, 2)), ["x", "f"], conditions | {"cost": fp.Minimize(lambda x, f: (x, f))}
    )


# Since 0.8.0, fits keep their variations. A continuous flow's are partly those of a stand-in.
FITS = {
    "patches-law": (with_law, {}),
    "opinn-fit": (cooling, {"model": partial(fp.OPINN, width=4), "stages": BRIEF}),
}


def decaying(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / math.sqrt(step + 1))


EVERY_STAGE = [
    fp.Adam(4, 3e-3, final_lr=1e-3, points=24, batches=2, weighting=fp.GradientNormBalance(2)),
    fp.TorchOptimizer(3, points=16, optimizer=lambda p: torch.optim.NAdam(p), schedule=decaying),
    fp.Adam(3, points=16, weighting=[fp.SelfAdaptive(), fp.NTKBalance()]),
    fp.LBFGS(4, points=16, memory=3),
    fp.GaussNewton(20, points=32, resampling=fp.RAD(k=2), weighting=fp.Huber()),
]

# The same, with the number of steps after which Ctrl-C is pressed.
CHECKPOINTS = {
    "default": (thin_layer, {}, 6),
    "default-inverse": (cooling, {}, 36),
    "stages": (cooling, {"model": small, "stages": EVERY_STAGE}, 20),
    "rescaled": (exchange, {"model": small, "stages": fp.GaussNewton(40, points=64)}, 12),
    "windows": (growth, {"model": small, "stages": BRIEF, "windows": 3, "seed": 2}, 17),
    "through": (
        partial(growth, -0.5),
        {"model": small, "stages": BRIEF, "through": [growth(-0.1)], "weights": {"start": 10}},
        15,
    ),
}


PATCH_CHECKPOINTS = {
    "patches-marched": (fp.catalog.wave, {}, 3),
    "patches-steady": (narrow_source, {}, 1),
    "patches-inverse": (cooling, {}, 2),
}


@contextmanager
def flows_by_default():
    """Make `solve` choose a flow, as it does on many axes and did on any before 0.7.0."""
    with patch.object(sys.modules["flowpinn.dispatch"], "suit_patches", lambda _: False):
        yield


def interrupted(problem, options, steps, path):
    """Solve, keeping every step in the checkpoint, and press Ctrl-C after so many."""
    left = iter(range(steps))

    def counting(owner, name):
        step = getattr(owner, name)

        def counted(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return step(*arguments)

        return patch.object(owner, name, counted)

    with (
        counting(Loop, "_step"),
        counting(March, "advanced"),
        counting(Refinement, "advanced"),
        counting(Inversion, "advanced"),
        counting(Optimisation, "advanced"),
        patch.object(Checkpoint, "is_due", True),
    ):
        return fp.solve(problem, **options, checkpoint=path)


def stages_of(solution):
    return [
        [stage.name, stage.steps, stage.reason.name, stage.window, stage.remedy, stage.kept]
        for stage in solution.history.stages
    ]


def account(solution):
    """What a user can read from a solution, as plain data."""
    problem, verdict = solution.problem, solution.verdict
    box = np.array(list(problem.domain.bounds.values()))
    spread = (np.arange(1, 13)[:, None] * np.sqrt([2, 3][: len(box)])) % 1
    points = torch.from_numpy(box[:, 0] + spread * (box[:, 1] - box[:, 0]))
    points = points[problem.domain.contains(points)]
    fields = solution(**dict(zip(problem.axes, points.T, strict=True)))
    return {
        "values": {name: values.tolist() for name, values in fields.items()},
        "unknowns": solution.unknowns,
        "standard errors": solution.standard_errors,
        "stages": stages_of(solution),
        "steps": solution.history.steps.tolist(),
        "loss": solution.history.loss.tolist(),
        "converged": solution.converged,
        "verdict": str(verdict),
        "residuals": dict(verdict.residuals),
    }


def write_solutions(folder, samples):
    for name, (build, options) in samples.items():
        path = folder / f"{name}.safetensors"
        fp.solve(build(), **options).save(path)
        yield name, account(fp.load(path, build()))


def write_checkpoints(folder, samples):
    for name, (build, options, steps) in samples.items():
        path = folder / f"{name}-checkpoint.safetensors"
        path.unlink(missing_ok=True)  # or the solve would go on from it
        stopped = interrupted(build(), options, steps, path)
        assert stopped.history.stop_reason is fp.StopReason.INTERRUPTED, name
        unbroken = fp.solve(build(), **options)
        yield name, {"stopped": account(stopped), "unbroken": account(unbroken)}


def bands(solution):
    """What a user can read of a fit's uncertainty, as plain data."""
    ((axis, ends),) = solution.problem.domain.bounds.items()
    places = {axis: np.linspace(*ends, 5)}
    found = {"values": solution(**places), "bands": solution.std(**places)}
    return {
        key: {name: each.tolist() for name, each in part.items()} for key, part in found.items()
    }


def write_fits(folder):
    (path := folder / "patches-control-checkpoint.safetensors").unlink(missing_ok=True)
    interrupted(regulator(), {}, 2, path)
    for name, (build, options) in FITS.items():
        fp.solve(build(), **options).save(path := folder / f"{name}.safetensors")
        yield name, bands(fp.load(path, build()))


def write(folder):
    solutions = dict(write_solutions(folder, PATCH_SOLUTIONS))
    checkpoints = dict(write_checkpoints(folder, PATCH_CHECKPOINTS))
    with flows_by_default():
        solutions.update(write_solutions(folder, SOLUTIONS))
        checkpoints.update(write_checkpoints(folder, CHECKPOINTS))
    expected = {
        "solutions": solutions,
        "checkpoints": checkpoints,
        "fits": dict(write_fits(folder)),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    write(Path(sys.argv[1]))
