"""Derivatives of a network by its inputs, and their per-point derivatives by its weights."""

from flowpinn.derivatives.derivative_set import DerivativeSet, MultiIndex, unit_index
from flowpinn.derivatives.jet import Jet
from flowpinn.derivatives.nested import nested_derivatives, nested_rows
from flowpinn.derivatives.pooled import PooledDerivativeSet
from flowpinn.derivatives.rows import Rows
from flowpinn.derivatives.tape import Tape

__all__ = [
    "DerivativeSet",
    "Jet",
    "MultiIndex",
    "PooledDerivativeSet",
    "Rows",
    "Tape",
    "nested_derivatives",
    "nested_rows",
    "unit_index",
]
