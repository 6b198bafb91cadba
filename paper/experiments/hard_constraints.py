"""The experiments of *Stability in Training PINNs for Stiff PDEs*.

All follow its protocol: seven tanh layers on unscaled inputs, fixed Latin-hypercube points, term
weights of 1, and Adam followed by a tenth as many steps of L-BFGS. A hard start is the printed
ansatz e^{-Ct} u0 + t·u, and without periodic features the loss matches values alone.

What it leaves open is taken from its first author's notebooks, and so are the problems.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import ClassVar, NamedTuple

import torch

import flowpinn as fp
from experiments import notebooks
from experiments.cell import Cell, Config, Scale, Setup, published
from experiments.printed import (
    EqualPoints,
    SelfAdaptiveAsInTorch,
    SelfAdaptiveFromOne,
    with_edge_points,
    with_printed_losses,
    without_seams,
)
from flowpinn import methods
from flowpinn.methods.headline import notebook_network
from flowpinn.training import Stage

IC1, IC2 = 1.0, 0.1
MODES = {"paper": 16, "laptop": 4, "tiny": 2}
"""The notebooks have 16. With a quarter of the points, so many fit those points alone."""
MODES_TRIED = (1, 2, 4, 8, 16, 32)
FIRST_LAYERS_TRIED = (1.0, 0.1)
FIRST_LAYERS = {"allen_cahn_case1": 0.1, "cahn_hilliard": 0.1}
"""The problems whose first try missed its target, with the pilot's best factor."""
SPEEDS = (30, 40, 50, 60)


class Switches(NamedTuple):
    """An ablation's row: periodic features, C of a hard start, self-adaptive weights, batches."""

    periodic: bool = False
    decay: float | None = None
    adaptive: bool = False
    batched: bool = False


def _rows(*rows: str) -> tuple[Switches, ...]:
    return tuple(
        Switches(
            "P" in row, IC1 if "1" in row else IC2 if "2" in row else None, "S" in row, "B" in row
        )
        for row in rows
    )


# P: periodic features; 1, 2: IC1, IC2; S: self-adaptive weights; B: mini-batches.
SCALAR_ROWS = _rows("P1S", "P2S", "P1", "P2", "P", "PS", "1", "1S", "2", "2S", "S", "")
SYSTEM_ROWS = _rows(
    "P1SB", "P2SB", "P1B", "P2B", "P1S", "P2S", "P1", "P2", "P", "1", "2", "S", "B", ""
)
ADVECTION_ROWS = _rows("P1S", "P1", "PS", "1S", "P", "1", "S", "")
ABLATIONS = {
    "allen_cahn_case1": SCALAR_ROWS,
    "allen_cahn_case2": SCALAR_ROWS,
    "kuramoto_sivashinsky": SCALAR_ROWS,
    "cahn_hilliard": SCALAR_ROWS,
    "gray_scott": SYSTEM_ROWS,
    "schrodinger": SYSTEM_ROWS,
    "advection60": ADVECTION_ROWS,
}
FULL_SCHEME = {
    "allen_cahn_case1": SCALAR_ROWS[0],
    "allen_cahn_case2": SCALAR_ROWS[0],
    "cahn_hilliard": SCALAR_ROWS[0],
    "kuramoto_sivashinsky": SCALAR_ROWS[1],
    "gray_scott": SYSTEM_ROWS[1],
    "schrodinger": SYSTEM_ROWS[0],
    **{f"advection{speed}": ADVECTION_ROWS[0] for speed in SPEEDS},
    "allen_cahn_2d": SCALAR_ROWS[0],
}
"""The row that the paper puts forward for each problem. Our results have no say in it."""
TABLE_1_PROBLEMS = tuple(FULL_SCHEME)[:4]
TABLE_1_METHODS = ("causal", "RBA", "HC-PINN")
HEADLINE = tuple(FULL_SCHEME)[:6]
FIGURE_1 = (*HEADLINE, "advection50", "advection60")
TABLE_7_METHODS = ("HC-PINN", "CINN", "baseline")
TABLE_7_SEEDS = {"paper": range(10), "laptop": range(3), "tiny": range(1)}

_SIZES = {
    "paper": {"width_exponent": 1.0, "points": 16_384, "steps": 50_000},
    "laptop": {"width_exponent": 1.0, "points": 4096, "steps": 10_000},
    "tiny": {"width_exponent": 0.25, "points": 25, "steps": 2},
}
_BOUNDARY_POINTS = 128
_ALLEN_CAHN_POINTS = 96**2  # of the notebooks; the paper prints 16,384
_BATCHES = 5
_PILOT_SEEDS, _PILOT_STEPS = (10, 11), 2000


@dataclass(frozen=True, kw_only=True)
class HardConstraints(Config):
    """A published width w becomes w ** `width_exponent`. `steps` counts Adam's passes over the
    points, each of which is five updates if `batched`. `polished` adds L-BFGS. The first layer
    starts from Glorot's weights times `first_layer`. `closer` adds two details of the notebooks:
    points on the edges, and torch's ε for the adaptive weights."""

    method: str = "PINN"
    modes: int = 0
    decay: float | None = None
    adaptive: bool = False
    batched: bool = False
    polished: bool = True
    first_layer: float = 1.0
    closer: bool = False
    width_exponent: float
    points: int
    steps: int

    study: ClassVar[str] = "hard-constraints"

    @property
    def variant(self) -> str:
        parts = {
            self.method: True,
            f"m{self.modes}": self.modes,
            f"C{self.decay}": self.decay,
            f"first{self.first_layer}": self.first_layer != 1,
            "closer": self.closer,
            "adaptive": self.adaptive,
            "batched": self.batched,
            f"adam{self.steps}": True,
            "lbfgs": self.polished,
        }
        return "-".join(part for part, is_on in parts.items() if is_on)

    @property
    def pictured(self) -> bool:
        is_drawn = self.problem in (*FIGURE_1, "allen_cahn_2d")
        return is_drawn and self == full_scheme(self.scale, self.problem).config

    def width(self, published: int) -> int:
        return round(published**self.width_exponent)


def set_up(config: HardConstraints) -> Setup:
    problem = notebooks.problem(config.problem)
    if config.method in ("causal", "RBA"):
        recipe = methods.causal_training if config.method == "causal" else methods.enhanced_rba
        sizes = {"steps": config.steps, "width": config.width(128), "points": config.points}
        model, (adam,), weights = recipe(problem, seed=config.seed, **sizes).values()
        # The paper gives its rivals "the same data".
        adam = replace(adam, sampler="latin", boundary_points=_BOUNDARY_POINTS)
        return Setup(without_seams(problem), model.to(torch.float32), [adam], weights)
    periodic = problem = with_edge_points(problem) if config.closer else problem
    start = partial(fp.HardConstraints, without_seams(problem), ramp="linear", scaled=False)
    problem = without_seams(problem) if config.modes else with_printed_losses(problem)
    sizes = {"width": config.width(32), "depth": 7, "seed": config.seed}
    output = None if config.decay is None else start(decay=config.decay)
    if config.method == "CINN":
        speed = float(config.problem.removeprefix("advection"))
        model = methods.CINN(problem, {"x": speed}, **sizes)
    else:
        model = notebook_network(
            periodic, modes=config.modes, output=output, first_layer=config.first_layer, **sizes
        )
    return Setup(problem, model.to(torch.float32), _stages(config), weights={})


def _stages(config: HardConstraints) -> list[Stage]:
    adaptive = SelfAdaptiveAsInTorch if config.closer else SelfAdaptiveFromOne
    shared = {
        "points": config.points,
        "boundary_points": _BOUNDARY_POINTS,
        "sampler": "latin",
        "resample_every": None,
        "weighting": adaptive() if config.adaptive else EqualPoints(),
    }
    batches = _BATCHES if config.batched else 1
    final = 1e-3 * 0.99 ** (config.steps / 1000)
    adam = fp.Adam(batches * config.steps, final_lr=final, batches=batches, **shared)
    return [adam, fp.LBFGS(max(config.steps // 10, 1), **shared)] if config.polished else [adam]


def cell(scale: Scale, problem: str, row: Switches = Switches(), **changes: object) -> Cell:  # noqa: B008
    options = _SIZES[scale] | row._asdict()
    options["modes"] = MODES[scale] if options.pop("periodic") else 0
    if row.periodic and problem in FIRST_LAYERS and scale != "laptop":
        options |= {"first_layer": FIRST_LAYERS[problem], "closer": True}
    if "allen_cahn" in problem and scale == "paper":
        options["points"] = 10_000 if problem == "allen_cahn_2d" else _ALLEN_CAHN_POINTS
    return Cell(set_up, HardConstraints(scale=scale, problem=problem, **options | changes))


def full_scheme(scale: Scale, problem: str, **changes: object) -> Cell:
    return cell(scale, problem, FULL_SCHEME[problem], **changes)


def table_1_cell(scale: Scale, problem: str, method: str) -> Cell:
    """Adam alone for all three, as the table's caption says."""
    if method == "HC-PINN":
        return full_scheme(scale, problem, polished=False)
    return cell(scale, problem, method=method, polished=False)


def table_7_cell(scale: Scale, speed: int, method: str, seed: int) -> Cell:
    if method == "HC-PINN":
        return full_scheme(scale, f"advection{speed}", seed=seed)
    return cell(
        scale, f"advection{speed}", method="CINN" if method == "CINN" else "PINN", seed=seed
    )


def modes_cell(scale: Scale, problem: str, modes: int) -> Cell:
    return full_scheme(scale, problem, modes=modes)


def headline(scale: Scale) -> list[Cell]:
    """The full scheme and the plain baseline, at the published size whatever the scale."""
    return [make(published(scale), name) for make in (full_scheme, cell) for name in HEADLINE]


def pilot(scale: Scale) -> list[Cell]:
    """The headline's first steps, on seeds that no table uses."""
    size = published(scale)
    short = {"steps": min(_SIZES[size]["steps"], _PILOT_STEPS), "polished": False}
    return [
        full_scheme(size, problem, first_layer=factor, seed=seed, **short)
        for problem, factor, seed in product(FIRST_LAYERS, FIRST_LAYERS_TRIED, _PILOT_SEEDS)
    ]


def first_tries(scale: Scale) -> list[Cell]:
    """The headline's runs that missed, as the other four problems are run."""
    return [full_scheme(published(scale), p, first_layer=1.0, closer=False) for p in FIRST_LAYERS]


def table_1(scale: Scale) -> list[Cell]:
    return [table_1_cell(scale, *choice) for choice in product(TABLE_1_PROBLEMS, TABLE_1_METHODS)]


def ablation(problem: str, scale: Scale) -> list[Cell]:
    return [cell(scale, problem, row) for row in ABLATIONS[problem]]


def table_7(scale: Scale) -> list[Cell]:
    choices = product(TABLE_7_SEEDS[scale], SPEEDS, TABLE_7_METHODS)
    return [table_7_cell(scale, speed, method, seed) for seed, speed, method in choices]


def sensitivity(scale: Scale) -> list[Cell]:
    return [modes_cell(scale, *choice) for choice in product(TABLE_1_PROBLEMS[:2], MODES_TRIED)]


def figure_1(scale: Scale) -> list[Cell]:
    return [full_scheme(scale, problem) for problem in FIGURE_1]


def snapshots(scale: Scale) -> list[Cell]:
    return [full_scheme(scale, "allen_cahn_2d")]
