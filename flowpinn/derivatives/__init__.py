"""Derivatives of a network by its inputs, and their per-point derivatives by its weights."""

from flowpinn.derivatives.basis import Basis, MultiIndex, unit_index
from flowpinn.derivatives.jet import Jet
from flowpinn.derivatives.laplacian import PooledBasis
from flowpinn.derivatives.nested import nested_derivatives, nested_rows
from flowpinn.derivatives.rows import Rows
from flowpinn.derivatives.tape import Tape

__all__ = [
    "Basis",
    "Jet",
    "MultiIndex",
    "PooledBasis",
    "Rows",
    "Tape",
    "nested_derivatives",
    "nested_rows",
    "unit_index",
]
