"""Point sets in the unit cube, and the independent random streams that they are drawn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.arguments import whole_number

SAMPLERS = ("sobol", "latin", "uniform", "grid")


class Stream(IntEnum):
    """What random numbers are for. Under one seed, no two purposes share any."""

    PROBE = 0
    EMBEDDING = 1
    FLOW = 2
    ENDS = 3
    BALANCE = 4
    TRAINING = 5
    HELD_OUT = 6
    VERDICT = 7
    SCORING = 8
    SENSITIVITY = 9
    STEPPER = 10


def random_stream(purpose: Stream, seed: int = 0) -> np.random.Generator:
    return np.random.default_rng([whole_number("seed", seed, least=0), purpose])


def stream_state(rng: np.random.Generator) -> dict[str, Any]:
    """As plain data. The samplers use a spawned child, so the count of those is part of it."""
    seeds = rng.bit_generator.seed_seq
    assert isinstance(seeds, np.random.SeedSequence)
    return {"seeds": seeds.state, "bits": rng.bit_generator.state}


def resumed_stream(state: Mapping[str, Any]) -> np.random.Generator:
    rng = np.random.default_rng(np.random.SeedSequence(**state["seeds"]))
    rng.bit_generator.state = state["bits"]
    return rng


@dataclass(frozen=True)
class Sampler:
    """Draws points in [0, 1]^d by one of `SAMPLERS`.

    A grid includes the edges. A `shifted` grid is moved by a random fraction of a cell instead,
    so that drawing it again gives new points.
    """

    rng: np.random.Generator
    kind: str = "sobol"
    shifted: bool = False

    def __call__(self, count: int, dimension: int) -> Tensor:
        """Return `(count, dimension)` points; a grid has the nearest count of the form m^d."""
        if dimension == 0:
            return torch.zeros(1, 0, dtype=torch.float64)
        match self.kind:
            case "sobol":
                points = _sobol(count, dimension, self.rng.spawn(1)[0])
            case "latin":
                points = scipy.stats.qmc.LatinHypercube(dimension, rng=self.rng).random(count)
            case "uniform":
                points = self.rng.random((count, dimension))
            case _:
                points = self._grid(count, dimension)
        return torch.from_numpy(points)

    def batches(self, requests: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """Points for each `(count, dimension)`.

        Sobol points are cut from one sequence: any run of it is even, and starting one is slow.
        """
        counts, dimensions = zip(*requests, strict=True)
        if self.kind != "sobol" or not all(dimensions):
            return [self(*request).numpy() for request in requests]
        runs = np.split(self(sum(counts), max(dimensions)).numpy(), np.cumsum(counts)[:-1])
        return [run[:, :dimension] for run, dimension in zip(runs, dimensions, strict=True)]

    def _grid(self, count: int, dimension: int) -> np.ndarray:
        side = round(count ** (1 / dimension))
        if side < 2:
            raise ValueError(
                f"A grid in {dimension} dimensions needs {2**dimension:,} points or more on each "
                f"region, not {count:,}. Ask for more points, or use sampler='sobol'."
            )
        nodes = np.indices((side,) * dimension).reshape(dimension, -1).T
        return (nodes + self.rng.random(dimension)) / side if self.shifted else nodes / (side - 1)


def _sobol(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Sobol's points under a random linear scramble and shift of their bits (Matoušek, 1998).

    They are those of `scipy.stats.qmc.Sobol`, whose import takes longer than most solves.
    """
    engine = torch.quasirandom.SobolEngine
    values, levels = 2 ** np.arange(engine.MAXBIT), math.ceil(math.log2(count))
    shift, mixing = (
        rng.integers(2, size=(dimension, *[engine.MAXBIT] * rank), dtype=np.uint32)
        for rank in (1, 2)
    )
    with torch.device("cpu"):
        directions = engine(dimension).sobolstate[:, None, :levels].numpy()
    bits = directions // values[::-1, None] % 2
    steps = values[::-1] @ ((np.tril(mixing, -1) @ bits + bits) % 2)
    points = np.empty((dimension, 2**levels), np.int32)
    points[:, 0] = shift @ values
    for level, step in enumerate(steps.T.astype(np.int32)):  # in the order of the Gray code
        points[:, 2**level : 2 << level] = points[:, 2**level - 1 :: -1] ^ step[:, None]
    return np.stack([*points[:, :count] / 2**engine.MAXBIT], axis=1)


def probe_points(count: int, dimension: int) -> np.ndarray:
    """Sobol points `(count, dimension)` that are the same at every call."""
    return Sampler(random_stream(Stream.PROBE))(count, dimension).numpy()
