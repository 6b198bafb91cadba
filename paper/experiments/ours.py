"""Does the architecture still matter under a strong optimiser?

Three flows, with soft or hard conditions, under L-BFGS or Gauss-Newton. All have the same number
of weights, precision, points and processor time, and the library's scaling, initialisation,
periodic features and term weights.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import ClassVar

import flowpinn as fp
from experiments.cell import Cell, Config, Scale, Setup

PROBLEMS = ("convection", "wave", "allen_cahn_case2")
MODELS = ("MLP", "ResPINN", "O-PINN")
CONDITIONS = ("soft", "hard")
OPTIMISERS = ("L-BFGS", "Gauss-Newton")
SEEDS = (0, 1, 2)

_SIZES = {
    "paper": {"width": 32, "points": 8192, "core_seconds": 1200},
    "laptop": {"width": 16, "points": 2048, "core_seconds": 120},
    "tiny": {"width": 5, "points": 64, "core_seconds": 60},
}
_UNTIL_TIME_IS_UP = 10**9


@dataclass(frozen=True, kw_only=True)
class Ours(Config):
    model: str
    conditions: str
    optimiser: str
    width: int
    points: int

    study: ClassVar[str] = "ours"

    @property
    def variant(self) -> str:
        return f"{self.model}-{self.conditions}-{self.optimiser}"


def set_up(config: Ours) -> Setup:
    problem = getattr(fp.catalog, config.problem)()
    preset = {
        "MLP": partial(fp.MLP, width=config.width, depth=5),
        "ResPINN": partial(fp.ResPINN, width=config.width, blocks=2, layers=2),
        # One RK4 step of one block, which must hold the weights of two.
        "O-PINN": partial(fp.OPINN, width=int(config.width * math.sqrt(2)), layers=2, steps=1),
    }[config.model]
    output = fp.HardConstraints(problem) if config.conditions == "hard" else None
    stage = {"L-BFGS": fp.LBFGS, "Gauss-Newton": fp.GaussNewton}[config.optimiser]
    model = preset(problem, output=output, seed=config.seed)
    steps = 2 if config.scale == "tiny" else _UNTIL_TIME_IS_UP
    return Setup(problem, model, [stage(steps, points=config.points)])


def cell(
    scale: Scale, problem: str, model: str, conditions: str, optimiser: str, seed: int
) -> Cell:
    choices = {"model": model, "conditions": conditions, "optimiser": optimiser}
    return Cell(set_up, Ours(scale=scale, problem=problem, seed=seed, **choices, **_SIZES[scale]))


def architectures(scale: Scale) -> list[Cell]:
    return [
        cell(scale, *choices, seed)
        for seed in SEEDS
        for choices in product(PROBLEMS, MODELS, CONDITIONS, OPTIMISERS)
    ]
