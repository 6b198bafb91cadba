"""A computation at one point, in the few kinds of step that every format can batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

REDUCTIONS = ("sum", "prod", "amax", "amin", "argmax", "argmin")


@dataclass(frozen=True, eq=False)
class Step:
    """A value of `shape` for each point, which in a program is a tensor `(N, *shape)`.

    Its `operation` is one of these, or else the name in torch of a function entry by entry.

    - "points" is the input.
    - "reshape" and "cast" give their operand this step's shape or type.
    - "spread" gives each point its own copy of a constant row.
    - "join" concatenates rows. "slice" and "take" pick entries of a row, the one from `places[0]`
      up to `places[1]`, and the other by a constant index.
    - "lookup" picks rows of a constant table by a varying index.
    - "matmul" is the product of matrices.
    - One of `REDUCTIONS` runs over the dimension `places[0]` of the batched operand.
    """

    operation: str
    operands: tuple["Operand", ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    places: tuple[int, ...] = ()


Operand: TypeAlias = Step | Tensor
"""A tensor is a constant, which all points share."""


class Graph:
    """Makes the steps of one computation, and each of them and of their constants only once."""

    def __init__(self) -> None:
        self._steps: dict[object, Step] = {}
        self._constants: dict[object, Tensor] = {}

    def step(
        self,
        operation: str,
        operands: Sequence[Operand],
        shape: Sequence[int],
        dtype: torch.dtype,
        places: tuple[int, ...] = (),
    ) -> Step:
        kept = tuple(each if isinstance(each, Step) else self._kept(each) for each in operands)
        key = operation, tuple(map(id, kept)), tuple(shape), dtype, places
        return self._steps.setdefault(key, Step(operation, kept, tuple(shape), dtype, places))

    def reshaped(self, value: Operand, shape: Sequence[int]) -> Operand:
        if isinstance(value, Tensor):
            return value.reshape(shape)
        if value.operation == "reshape":
            return self.reshaped(value.operands[0], shape)
        is_same = value.shape == tuple(shape)
        return value if is_same else self.step("reshape", [value], shape, value.dtype)

    def cast(self, value: Operand, dtype: torch.dtype) -> Operand:
        if isinstance(value, Tensor):
            return value.to(dtype)
        return value if value.dtype == dtype else self.step("cast", [value], value.shape, dtype)

    def taken(self, value: Operand, index: Tensor) -> Operand:
        """These entries `(n,)` of a value, counted as if it were flat."""
        if isinstance(value, Tensor):
            return value.flatten()[index]
        first, size = int(index[0]), math.prod(value.shape)
        row = self.reshaped(value, [size])
        if not (index.diff() == 1).all():
            return self.step("take", [row, index], index.shape, value.dtype)
        ends = first, first + len(index)
        if ends == (0, size):
            return row
        return self.step("slice", [row], index.shape, value.dtype, ends)

    def joined(self, rows: Sequence[Operand]) -> Step:
        """Flat values of one type, end to end. Constants are repeated for each point."""
        spread = [
            row if isinstance(row, Step) else self.step("spread", [row], row.shape, row.dtype)
            for row in rows
        ]
        if len(spread) == 1:
            return spread[0]
        return self.step("join", spread, [sum(row.shape[0] for row in spread)], spread[0].dtype)

    def _kept(self, constant: Tensor) -> Tensor:
        """A copy, since the code that is watched may go on to change its own."""
        copy = constant.detach().clone(memory_format=torch.contiguous_format)
        return self._constants.setdefault((copy.dtype, copy.shape, copy.numpy().tobytes()), copy)


def leading_to(result: Step) -> list[Step]:
    """The steps that a result needs, each just before its first use, so that few are held."""
    order, pending = dict[Step, None](), [result]
    while pending:
        operands = (each for each in pending[-1].operands if isinstance(each, Step))
        if (needed := next((each for each in operands if each not in order), None)) is None:
            order[pending.pop()] = None
        else:
            pending.append(needed)
    return list(order)


def constants_of(steps: Sequence[Step]) -> dict[Tensor, str]:
    """A name for each constant that these steps read."""
    found = dict.fromkeys(c for step in steps for c in step.operands if isinstance(c, Tensor))
    return {constant: f"constant_{at}" for at, constant in enumerate(found)}
