"""The experiments of *Physics-Informed Residual Flows*.

All follow its protocol: unscaled inputs, Glorot's weights, a fixed grid, and L-BFGS with a memory
of 100. A pilot chooses what it leaves open. Tables share a cell wherever they have the same model.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, ClassVar

import torch
from torch import nn

import flowpinn as fp
from experiments.cell import Cell, Config, Scale, Setup, published
from experiments.printed import on_a_grid, with_printed_losses
from flowpinn import methods
from flowpinn.training import Stage

PROBLEMS = ("wave", "reaction", "convection", "heat")
HEADLINE, SEEDS = ("PINN", "ResPINN", "O-PINN"), (0, 1, 2)
TABLE_1 = (
    "PINNsFormer",
    "PINNsFormer-encoder",
    "PINNsFormer-linear",
    "PINNsFormer-mlp",
    "PINNMamba",
    "PINNMamba-none",
    "PINNMamba-mlp",
)
TABLE_2 = (
    "PINN",
    "QRes",
    "FLS",
    "PINNsFormer",
    "RoPINN",
    "KAN",
    "PINNMamba",
    "SOAP",
    "PirateNet",
    "ResPINN",
)
TABLE_3 = ("O-PINN-tanh", "O-PINN", "ResPINN-tanh", "ResPINN")
TABLE_7 = (("PINN", 64), ("ResPINN", 32), ("ResPINN", 64))
TABLE_8 = ("PINN", "ResPINN", "PINNsFormer", "PINNMamba", "PirateNet")
MAPPED = ("PINN", "PINNsFormer", "PINNMamba", "ResPINN")

_SIZES = {
    "paper": {"width_exponent": 1.0, "grid": 101, "steps": 20_000},
    "laptop": {"width_exponent": 0.8334, "grid": 51, "steps": 6000, "core_seconds": 900},
    "tiny": {"width_exponent": 0.25, "grid": 5, "steps": 2},
}
_PILOT_SEED, _PILOT_STEPS = 10, 3000
PILOT_WEIGHTS = (1, 10, 100)
PILOT_SHAPES = {
    "PINN": ({"depth": 2}, {"depth": 6}, {"depth": 9}),
    "ResPINN": ({"alpha": 0.3}, {"alpha": 1.0}, {"linear_ends": True}),
}
WEIGHTS = {
    "PINN": {"wave": 100, "reaction": 10, "convection": 10, "heat": 1},
    "ResPINN": {"wave": 100, "reaction": 10, "convection": 100, "heat": 1},
}
"""The pilot's best. O-PINN takes those of ResPINN, and the other methods those of the PINN.

No other shape beat ResPINN's, and the PINN failed alike at every depth, so it keeps the paper's.
"""
_UPDATES_IN_A_CALL = 20
_TIMED_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class ResidualFlows(Config):
    """A published width w becomes w ** `width_exponent`. `steps` counts updates of the weights.

    The grid has `grid`² nodes, on `times` rows of time.
    `weight` is that of each initial and boundary term, beside the equation's. `alpha` is a
    ResPINN's step, and `linear_ends` leaves out the last activation of its blocks. `depth` is the
    PINN's; at any depth, it has about as many weights.
    """

    model: str
    bits: int
    width_exponent: float
    grid: int
    steps: int
    times: int
    weight: float = 1
    alpha: float = 0.1
    linear_ends: bool = False
    depth: int = 3

    study: ClassVar[str] = "residual-flows"

    @property
    def variant(self) -> str:
        return f"{self.model}-float{self.bits}"

    @property
    def pictured(self) -> bool:
        return self.model in MAPPED and self.bits == 32 and self.seed == 0

    @property
    def studied(self) -> bool:
        is_pair = self.model in ("PINN", "ResPINN") and self.problem in ("convection", "wave")
        return self.pictured and is_pair and self.scale == "laptop"

    def width(self, published: int) -> int:
        return 2 * round(published**self.width_exponent / 2)


@dataclass(frozen=True, kw_only=True)
class Pilot(ResidualFlows):
    """A short run, on a seed that no table uses."""

    study: ClassVar[str] = "residual-flows-pilot"

    @property
    def variant(self) -> str:
        shape = f"depth{self.depth}" if self.model == "PINN" else f"alpha{self.alpha:g}"
        return f"{self.model}-{shape}{'-linear' * self.linear_ends}-weight{self.weight:g}"


@dataclass(frozen=True, kw_only=True)
class Timed(ResidualFlows):
    """A few steps, for their cost. Run these one at a time, on one machine."""

    study: ClassVar[str] = "residual-flows-timed"

    @property
    def pictured(self) -> bool:
        return False

    @property
    def resumable(self) -> bool:
        return False


def set_up(config: ResidualFlows) -> Setup:
    problem = with_printed_losses(getattr(fp.catalog, config.problem)())
    problem = on_a_grid(problem, config.times)
    model = _model(config, problem).to({32: torch.float32, 64: torch.float64}[config.bits])
    weights = {c.name: config.weight for c in problem.constraints if not c.is_equation}
    if config.model.startswith("PINNMamba"):  # its authors' weights
        weights = {"wrap": 10} if config.problem == "convection" else {}
    return Setup(problem, model, [_stage(config)], weights)


def _model(config: ResidualFlows, problem: fp.Problem) -> nn.Module:
    """Settings that differ by problem are their authors'."""
    width, (family, _, variant) = config.width, config.model.replace("O-P", "OP").partition("-")
    latent = {"width": width(64), "activation": variant or "wavelet"}
    match family:
        case "PINN" | "RoPINN" | "SOAP":
            narrowing = math.sqrt(2 / (config.depth - 1))
            build = partial(methods.PINN, width=round(narrowing * width(512)), depth=config.depth)
        case "FLS":
            build = partial(methods.FLS, width=width(512))
        case "QRes":
            build = partial(methods.QRes, width=width(256))
        case "KAN":  # with a few hundred weights, it has nothing to shrink
            build = partial(methods.KAN, widths=(5,) if config.problem == "reaction" else (5, 5))
        case "PirateNet":  # the only form of it with the 724k weights that the paper reports
            plain = {"periodic": False, "factorised": False, "fit_start": False}
            build = partial(methods.PirateNet, width=width(256), **plain)
        case "PINNsFormer":
            sizes = {"width": width(32), "hidden": width(256), "head": width(512)}
            build = partial(methods.PINNsFormer, variant=variant or "full", **sizes)
        case "PINNMamba":
            sizes = {"width": width(32), "states": width(8), "head": width(512)}
            alignment = 0.1 / 7 if config.problem == "wave" else 1000
            build = partial(
                methods.PINNMamba, variant=variant or "full", alignment=alignment, **sizes
            )
        case "ResPINN":
            build = partial(methods.ResPINN, alpha=config.alpha, **latent)
        case "OPINN":
            build = partial(methods.OPINN, **latent)
    model = build(problem, seed=config.seed)
    for block in model.flow.fields if config.linear_ends else ():
        del block.layers[-1]
    return model


def _stage(config: ResidualFlows) -> Stage:
    grid = {
        "points": config.grid**2,
        "boundary_points": config.times,
        "sampler": "grid",
        "resample_every": None,
    }
    if config.model == "SOAP":
        return methods.SOAP(config.steps, warmup=config.steps // 20, final_lr=1e-4, **grid)
    if config.model == "RoPINN":
        calls = -(-config.steps // _UPDATES_IN_A_CALL)
        return methods.RoPINN(calls, window=5 if config.problem == "convection" else 10, **grid)
    return fp.LBFGS(config.steps, memory=100, **grid)


def cell(scale: Scale, problem: str, model: str, bits: int = 32, seed: int = 0) -> Cell:
    weight = WEIGHTS["ResPINN" if model.startswith(("ResPINN", "O-PINN")) else "PINN"][problem]
    choices = {"problem": problem, "model": model, "bits": bits, "seed": seed, "weight": weight}
    # On fewer rows, a flow may meet the equation on each and do what it likes between them.
    times = 101 if (scale, problem) == ("laptop", "convection") else _SIZES[scale]["grid"]
    return Cell(set_up, ResidualFlows(scale=scale, times=times, **choices, **_SIZES[scale]))


def entry(scale: Scale, problem: str, model: str, bits: int = 32) -> list[Cell]:
    """A cell for each seed of one entry of a table."""
    seeds = SEEDS if scale == "laptop" and model in HEADLINE else SEEDS[:1]
    return [cell(scale, problem, model, bits, seed) for seed in seeds]


def _entries(scale: Scale, choices: Iterable[tuple[Any, ...]]) -> list[Cell]:
    return [each for choice in choices for each in entry(scale, *choice)]


def pilot_cell(scale: Scale, problem: str, model: str, **choices: object) -> Cell:
    sizes = _SIZES[scale] | {"core_seconds": None, "times": _SIZES[scale]["grid"]}
    sizes["steps"] = min(sizes["steps"], _PILOT_STEPS)
    settings = {"scale": scale, "problem": problem, "model": model, "bits": 32, "seed": _PILOT_SEED}
    return Cell(set_up, Pilot(**settings, **sizes, **choices))


def pilot(scale: Scale) -> list[Cell]:
    """Both models get three weights on each equation but heat, and more shapes on convection."""
    shaped = [
        pilot_cell(scale, "convection", model, weight=10, **shape)
        for model in ("ResPINN", "PINN")
        for shape in PILOT_SHAPES[model]
    ]
    choices = product(("ResPINN", "PINN"), PROBLEMS[:3], PILOT_WEIGHTS)
    return [*(pilot_cell(scale, p, m, weight=w) for m, p, w in choices), *shaped]


def headline(scale: Scale) -> list[Cell]:
    return _entries(scale, product(PROBLEMS, HEADLINE))


def table_1(scale: Scale) -> list[Cell]:
    return _entries(scale, product(PROBLEMS[:3], TABLE_1))


def table_2(scale: Scale) -> list[Cell]:
    return _entries(scale, product(PROBLEMS, TABLE_2))


def table_3(scale: Scale) -> list[Cell]:
    return _entries(scale, product(PROBLEMS[:3], TABLE_3))


def table_7(scale: Scale) -> list[Cell]:
    return _entries(scale, ((problem, *column) for problem, column in product(PROBLEMS, TABLE_7)))


def table_8(scale: Scale) -> list[Cell]:
    """At the published size, whatever the scale."""
    full = (cell(published(scale), "wave", model).config.to_data() for model in TABLE_8)
    return [Cell(set_up, Timed(**c | {"steps": min(c["steps"], _TIMED_STEPS)})) for c in full]


def maps(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(PROBLEMS, MAPPED)]


def published_size(scale: Scale) -> list[Cell]:
    """The paper's headline pair at its published size, whatever the scale."""
    choices = product(("ResPINN", "PINN"), ("reaction", "convection"))
    return [cell(published(scale), p, model) for model, p in choices]
