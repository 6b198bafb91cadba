"""Watching torch compute a function at one point, to find the steps that compute it at any.

`torch.export` cannot do this part. It fixes the number of points wherever a function calls `len`,
and it cannot follow the tensors by which a problem's functions get their unknowns, nor read the
constants by which their switches are found. Here all tensors are real, so any Python may run on
those that do not depend on the point, and its results become constants.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from flowpinn.problem.recorder import tensors_in
from flowpinn.solution.program.graph import REDUCTIONS, Graph, Operand, Step, leading_to
from flowpinn.solution.program.origins import Origins
from flowpinn.solution.program.rewrites import Dialect

# These read only the shape and the type of a tensor, or give another view of its memory.
_BLIND = {f"{fill}_like" for fill in ("zeros", "ones", "full", "empty")}
_BLIND |= {f"new_{fill}" for fill in ("zeros", "ones", "full", "empty", "empty_strided")}
_BLIND |= {"_new_zeros_with_same_feature_meta", "_has_same_storage_numel", "is_same_size"}
_BLIND |= {"_unsafe_view", "unsafe_split"}
# These move the entries of their first argument, to places that the others decide.
_MOVING = {"cat", "stack", "clone", "repeat", "flip", "roll", "index", "index_select", "gather"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# These give a result whose shape, or a branch of Python whose course, depends on the values.
_BRANCHING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "index"}
_LEAVING = {"numpy", "__array__", "tolist"}


class Untraceable(Exception):
    """A computation that no program can repeat. The message completes "because …"."""


def record(function: Callable[[Tensor], Tensor], point: Tensor, dialect: Dialect) -> list[Step]:
    """The steps of a function from `(1, axes)` to `(1, fields)`, ending with its result."""
    graph, point = Graph(), point.clone()
    origins = Origins(graph)
    origins.write(point, origins.new_labels(graph.step("points", [], point[0].shape, point.dtype)))
    with torch.no_grad(), _Exits(origins), Recording(graph, origins, dialect):
        result = function(point)
    return leading_to(graph.joined([origins.read(result[0])]))


class Recording(TorchDispatchMode):
    """Within it, each operation on a tensor that depends on the point adds steps to a graph."""

    def __init__(self, graph: Graph, origins: Origins, dialect: Dialect) -> None:
        super().__init__()
        self._graph, self._origins, self._dialect = graph, origins, dialect
        self._begun: list[object] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and guarding against that would import the compiler."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, origins = kwargs or {}, func.overloadpacket.__name__, self._origins
        if func.is_view or name in _BLIND or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        varies = any(map(origins.varies, tensors_in([*args, *kwargs.values()])))
        if name.endswith("_") and (varies or origins.knows(args[0])):
            return self._in_place(name, func, args, kwargs)
        if not varies:
            return func(*args, **kwargs)
        if name in self._dialect.rewrites:
            with self:
                result = self._dialect.rewrites[name](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if (labels := self._labels(name, func, args, kwargs)) is not None:
            origins.write(
                result := func(*args, **kwargs).contiguous(), labels.reshape(result.shape)
            )
            return result
        if name in _BRANCHING:
            raise Untraceable(
                "a function branches on the coordinates, with `if`, `.item()` or a mask as an "
                "index. Write torch.where in its place"
            )
        return self._decomposed(name, func, args, kwargs)

    def _decomposed(self, name: str, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        """By torch's own formula. That of a basic operation leads back to itself."""
        simpler = getattr(func, "impl_aten", None) or decomposition_table.get(func)
        result = NotImplemented
        if func not in self._begun:
            self._begun.append(func)
            try:
                with self:
                    result = (simpler or func.decompose)(*args, **kwargs)
            finally:
                self._begun.pop()
        if result is NotImplemented:
            raise Untraceable(f"this format has no form of torch's {name}. Write it another way")
        return result

    def _in_place(self, name: str, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Tensor:
        target = args[0]
        with self:
            if name == "copy_":
                value = args[1].to(target.dtype)
            else:
                plain = getattr(getattr(torch.ops.aten, name[:-1]), func._overloadname)
                value = plain(*args, **kwargs).to(target.dtype)
        self._origins.write(target, self._origins.labels(value).clone())
        return target.copy_(value)

    def _labels(self, name: str, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Tensor | None:
        """Those of an operation's result, or None if it must be put in simpler terms first."""
        origins, (first, *others) = self._origins, args
        if name in _MOVING and not any(map(origins.varies, tensors_in(others))):
            labels = origins.labels(first) if isinstance(first, Tensor) else None
            return func([*map(origins.labels, first)] if labels is None else labels, *others)
        if name == "constant_pad_nd":
            filler = origins.new_labels(first.new_tensor(others[1] if others[1:] else 0))
            return func(origins.labels(first) - filler, others[0], 0) + filler
        step = self._step(name, func, args, kwargs)
        return None if step is None else origins.new_labels(step)

    def _step(self, name: str, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Operand | None:
        graph, origins = self._graph, self._origins
        if name == "_to_copy":
            return graph.cast(origins.read(args[0]), kwargs.get("dtype") or args[0].dtype)
        if name == "index":
            table, (index, *others) = args
            if others or origins.varies(table) or index.dtype != torch.int64:
                return None
            rows = graph.reshaped(origins.read(index), _squeezed(index.shape))
            return graph.step("lookup", [table, rows], (*rows.shape, *table.shape[1:]), table.dtype)
        if name in ("mm", "bmm"):
            left, right = map(origins.read, args)
            if name == "mm" and isinstance(right, Tensor):  # one product for all the points
                left = graph.reshaped(left, (*_squeezed(left.shape[:1]), left.shape[1]))
            return graph.step(
                "matmul", [left, right], (*left.shape[:-1], right.shape[-1]), left.dtype
            )
        if name in REDUCTIONS:
            return self._reduced(name, func(*args, **kwargs).dtype, *args[:2])
        if name in self._dialect.entrywise and not kwargs:
            return self._entrywise(name, args, func(*args))
        return None

    def _reduced(
        self, name: str, dtype: torch.dtype, tensor: Tensor, over: int | Sequence[int] | None = None
    ) -> Operand:
        graph, tensor = self._graph, torch.atleast_1d(tensor)
        listed = [over] if isinstance(over, int) else over or range(tensor.ndim)
        reduced = sorted(dim % tensor.ndim for dim in listed)
        kept = [dim for dim in range(tensor.ndim) if dim not in reduced]
        value = self._origins.read(tensor.permute(*kept, *reduced))
        shape = _squeezed([tensor.shape[dim] for dim in kept])
        value = graph.reshaped(value, (*shape, tensor.numel() // math.prod(shape)))
        value = value if name.startswith("arg") else graph.cast(value, dtype)
        return graph.step(name, [value], shape, dtype, (len(shape) + 1,))

    def _entrywise(self, name: str, args: Sequence[Any], result: Tensor) -> Step:
        """Its operands get one type and one rank, so that no format need know torch's rules."""
        graph, operands = self._graph, []
        dtypes = [torch.result_type(*args) if name in _COMPARISONS else result.dtype] * len(args)
        dtypes[0] = torch.bool if name == "where" else dtypes[0]
        for each, dtype in zip(args, dtypes, strict=True):
            value = torch.tensor(each, dtype=dtype) if isinstance(each, int | float) else each
            sizes = (1,) * (result.ndim - value.ndim) + tuple(value.shape)
            shape = [own for own, size in zip(sizes, result.shape, strict=True) if size != 1]
            operands.append(graph.cast(graph.reshaped(self._origins.read(value), shape), dtype))
        return graph.step(name, operands, _squeezed(result.shape), result.dtype)


class _Exits(TorchFunctionMode):
    """Within it, no number that depends on the point may leave torch unseen."""

    def __init__(self, origins: Origins) -> None:
        super().__init__()
        self._origins = origins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVING:
            with _disable_current_modes():
                if self._origins.varies(args[0]):
                    raise Untraceable(
                        "a function hands the coordinates to NumPy or to Python. Write it in "
                        "torch, with torch.sin for np.sin"
                    )
        return func(*args, **(kwargs or {}))


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
