"""Tables 5 and 6 of *Physics-Informed Residual Flows*: PINNacle's tasks, and harder problems.

The protocol is our own at every scale. Two networks with equal weights get the same points and
processor time under Gauss-Newton, with points by residual and the library's term weights.
"""

import os
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import flowpinn as fp
from experiments.cell import Cell, Config, Scale, Setup

TABLE_5_PROBLEMS = (
    "burgers_1d",
    "poisson_2d_c",
    "poisson_2d_cg",
    "ns_2d_c",
    "ns_2d_cg",
    "wave_1d_c",
    "poisson_nd",
    "heat_nd",
    "poisson_2d_ms",
)
TABLE_6_PROBLEMS = ("allen_cahn", "kdv")

_SIZES = {
    "paper": {"width": 32, "residuals": 16_384, "core_seconds": 1200},
    "laptop": {"width": 16, "residuals": 3072, "core_seconds": 120},
    "tiny": {"width": 4, "residuals": 96, "core_seconds": 60},
}
_UNTIL_TIME_IS_UP = 10**9


@dataclass(frozen=True, kw_only=True)
class Task(Config):
    """`residuals` counts those of the equations in each step."""

    model: str
    activation: str
    blocks: int
    width: int
    residuals: int

    study: ClassVar[str] = "tasks"

    @property
    def variant(self) -> str:
        return self.model

    @property
    def gridded(self) -> bool:
        return False


def set_up(config: Task) -> Setup:
    """`poisson_2d_ms` reads its coefficients from the folder in the variable PINNACLE."""
    folder = [os.environ.get("PINNACLE")] * (config.problem == "poisson_2d_ms")
    problem = getattr(fp.catalog, config.problem)(*folder)
    sizes = {"width": config.width, "seed": config.seed}
    ours = {"activation": config.activation, "breaks": problem.breaks, **sizes}
    match config.model:
        case "MLP":
            model = fp.MLP(problem, depth=config.blocks + 1, **ours)
        case "ResPINN":
            model = fp.ResPINN(problem, blocks=config.blocks, **ours)
        case "PirateNet":  # its two gates and one block are five square layers
            model = fp.methods.PirateNet(problem, blocks=1, **sizes)
    steps = 2 if config.scale == "tiny" else _UNTIL_TIME_IS_UP
    points = config.residuals // len(problem.fields)
    return Setup(problem, model, [fp.GaussNewton(steps, points=points, resampling=fp.RAD())])


def cell(scale: Scale, problem: str, model: str) -> Cell:
    """Table 6 takes PirateNet's activation and number of layers."""
    activation, blocks = ("tanh", 5) if problem in TABLE_6_PROBLEMS else ("sine", 4)
    choices = {"model": model, "activation": activation, "blocks": blocks}
    return Cell(set_up, Task(scale=scale, problem=problem, **choices, **_SIZES[scale]))


def table_5(scale: Scale) -> list[Cell]:
    problems = TABLE_5_PROBLEMS[:-1] if scale == "tiny" else TABLE_5_PROBLEMS  # which need no files
    return [cell(scale, *choice) for choice in product(problems, ("MLP", "ResPINN"))]


def table_6(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(TABLE_6_PROBLEMS, ("PirateNet", "ResPINN"))]
