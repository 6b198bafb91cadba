"""A few changes of a solution that stand for all that could happen to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample

_FAINT = 1e-3  # of the total deviation: a change that is smaller everywhere is not worth keeping


@dataclass(frozen=True, eq=False)
class Variations(ABC):
    """K changes of the fields and the unknowns together, to first order.

    As a verdict finds them, their outer products sum to the covariance. Only the first U then
    change the U unknowns, and the fields follow those as the conditions and the data require.

    Attributes:
        unknowns: `(U, K)`, in the user's units. It is in float64 on the CPU, as all results are.
        shared: the scalars that it has in common with other experiments, and `experiment` is its
            own number among those.
    """

    unknowns: Tensor
    _: KW_ONLY
    shared: Sequence[str] = ()
    experiment: int = 0

    @property
    def count(self) -> int:
        return self.unknowns.shape[1]

    @abstractmethod
    def moves(self, sample: Sample, derivative_set: DerivativeSet, partials: Tensor) -> Tensor:
        """Those of some values, `(values, N, K)`, from their partials by a state's stack."""

    @abstractmethod
    def to_data(self) -> dict[str, Any]:
        """As numbers, tensors and containers of them, whose names are part of the file format."""


def principal(changes: Tensor) -> Tensor:
    """A mixing `(K, fewer)` that keeps all but the faint of `(rows, K)` changes.

    The rows come in blocks, each scaled so that all changes together have a norm of 1 in it.
    """
    squares, mixing = torch.linalg.eigh(changes.T @ changes)
    return mixing[:, squares > _FAINT**2].flip(1)


def orthonormal(columns: Tensor) -> Tensor:
    """A basis of their span, in their order, however much their sizes differ."""
    return torch.linalg.qr(columns / columns.norm(dim=0).clamp(min=1e-300)).Q
