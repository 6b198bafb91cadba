"""The experiments of *Physics-Informed Residual Flows*.

All follow its protocol: unscaled inputs, Glorot's weights, a fixed grid, term weights of 1, and
L-BFGS with a memory of 100. Tables share a cell wherever they have the same model.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import ClassVar

import torch
from torch import nn

import flowpinn as fp
from experiments.cell import Cell, Config, Scale, Setup
from experiments.printed import with_printed_losses
from flowpinn import methods
from flowpinn.training import Stage

PROBLEMS = ("wave", "reaction", "convection", "heat")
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
    "laptop": {"width_exponent": 0.667, "grid": 41, "steps": 3000, "core_seconds": 180},
    "tiny": {"width_exponent": 0.25, "grid": 5, "steps": 2},
}
_BLOCKS = 10
_UPDATES_IN_A_CALL = 20


@dataclass(frozen=True, kw_only=True)
class ResidualFlows(Config):
    """A published width w becomes w ** `width_exponent`. `steps` counts updates of the weights."""

    model: str
    bits: int
    width_exponent: float
    grid: int
    steps: int

    study: ClassVar[str] = "residual-flows"

    @property
    def variant(self) -> str:
        is_cut = self.scale == "paper" and self.core_seconds
        return f"{self.model}-float{self.bits}" + (f"-{self.core_seconds:g}s" if is_cut else "")

    @property
    def pictured(self) -> bool:
        return self.model in MAPPED and self.bits == 32

    def width(self, published: int) -> int:
        return 2 * round(published**self.width_exponent / 2)


def set_up(config: ResidualFlows) -> Setup:
    problem = with_printed_losses(getattr(fp.catalog, config.problem)())
    model = _model(config, problem).to({32: torch.float32, 64: torch.float64}[config.bits])
    is_weighted = config.model.startswith("PINNMamba") and config.problem == "convection"
    return Setup(problem, model, [_stage(config)], {"wrap": 10} if is_weighted else {})


def _model(config: ResidualFlows, problem: fp.Problem) -> nn.Module:
    """Settings that differ by problem are their authors'."""
    width, (family, _, variant) = config.width, config.model.replace("O-P", "OP").partition("-")
    latent = {"width": width(64), "layers": 3, "activation": variant or "wavelet"}
    match family:
        case "PINN" | "RoPINN" | "SOAP":
            build = partial(methods.PINN, width=width(512))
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
        case "ResPINN":  # the paper gives no α; this one crosses the same depth as O-PINN
            flow = fp.EulerFlow(blocks=_BLOCKS, alpha=1 / _BLOCKS, **latent)
            build = partial(methods.PINN, flow=flow, linear_encoder=True)
        case "OPINN":
            build = partial(methods.PINN, flow=fp.ODEFlow(steps=2, **latent), linear_encoder=True)
    return build(problem, seed=config.seed)


def _stage(config: ResidualFlows) -> Stage:
    grid = {
        "points": config.grid**2,
        "boundary_points": config.grid,
        "sampler": "grid",
        "resample_every": None,
    }
    if config.model == "SOAP":
        return methods.SOAP(config.steps, warmup=config.steps // 20, final_lr=1e-4, **grid)
    if config.model == "RoPINN":
        calls = -(-config.steps // _UPDATES_IN_A_CALL)
        return methods.RoPINN(calls, window=5 if config.problem == "convection" else 10, **grid)
    return fp.LBFGS(config.steps, memory=100, **grid)


def cell(scale: Scale, problem: str, model: str, bits: int = 32) -> Cell:
    config = ResidualFlows(scale=scale, problem=problem, model=model, bits=bits, **_SIZES[scale])
    return Cell(set_up, config)


def table_1(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(PROBLEMS[:3], TABLE_1)]


def table_2(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(PROBLEMS, TABLE_2)]


def table_3(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(PROBLEMS[:3], TABLE_3)]


def table_7(scale: Scale) -> list[Cell]:
    return [cell(scale, problem, *column) for problem, column in product(PROBLEMS, TABLE_7)]


def table_8(scale: Scale) -> list[Cell]:
    return [cell(scale, "wave", model) for model in TABLE_8]


def maps(scale: Scale) -> list[Cell]:
    return [cell(scale, *choice) for choice in product(PROBLEMS, MAPPED)]


def twenty_minutes(scale: Scale) -> list[Cell]:
    """The paper's headline pair at its published size, for as long as a laptop can be spared."""
    choices = product(("reaction", "convection"), ("PINN", "ResPINN"))
    if scale == "tiny":
        return [cell(scale, *choice) for choice in choices]
    return [Cell(set_up, replace(cell("paper", *c).config, core_seconds=1200)) for c in choices]
