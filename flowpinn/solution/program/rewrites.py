"""Operations of torch in terms of simpler ones, where torch's own decompositions do not serve.

Each takes the arguments of the operation of its name, and returns `NotImplemented` for those
that need no rewriting, or that it cannot rewrite.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Dialect(NamedTuple):
    """What a format can compute: its functions `entrywise`, and `rewrites` for some others."""

    entrywise: Collection[str]
    rewrites: Mapping[str, Callable[..., Any]]


def _scaled(operation: Callable[..., Tensor], a: Tensor, b: Any, alpha: float | None = None) -> Any:
    return NotImplemented if alpha is None else operation(a, b * alpha)


def _div(a: Tensor, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return NotImplemented
    quotient = a.double() / b
    return getattr(quotient, rounding_mode)().to(torch.result_type(a, b))


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for bound, limited in ((min, torch.maximum), (max, torch.minimum)):
        if bound is not None:
            x = limited(x, torch.as_tensor(bound, dtype=torch.result_type(x, bound)))
    return x


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _var(x: Tensor, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
    total = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return total / (x.numel() // total.numel() - (1 if correction is None else correction))


def _extreme(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return getattr(x, f"a{name}")()
    return getattr(x, f"a{name}")(dim, keepdim), getattr(x, f"arg{name}")(dim, keepdim)


def _any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool().sum(dim, keepdim) > 0


def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    sums = [x.narrow(dim, 0, end + 1).sum(dim, dtype=dtype) for end in range(x.shape[dim])]
    return torch.stack(sums, dim)


def _searchsorted(edges: Tensor, x: Tensor, right: bool = False, side: str = "", **_: Any) -> Any:
    if edges.ndim > 1:
        return NotImplemented
    return (x[..., None] >= edges if right or side == "right" else x[..., None] > edges).sum(-1)


def _index_put(x: Tensor, indices: Sequence[Any], value: Tensor, accumulate: bool = False) -> Any:
    if accumulate or any(index is None for index in indices):
        return NotImplemented
    mask, *others = indices
    if mask.dtype == torch.bool and not others and not value.ndim:
        return torch.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), value, x)
    return NotImplemented


def _minors(matrices: Tensor) -> Tensor:
    """The signed minor of each entry of small matrices `(…, n, n)`."""
    size = matrices.shape[-1]
    if size == 1:
        return torch.ones_like(matrices)
    rest = torch.tensor([[at for at in range(size) if at != gone] for gone in range(size)])
    signs = (-1) ** torch.arange(size)
    parts = matrices[..., rest[:, None, :, None], rest[None, :, None, :]]
    return _det(parts) * signs * signs[:, None]


def _det(matrices: Tensor) -> Tensor:
    return (matrices[..., 0, :] * _minors(matrices)[..., 0, :]).sum(dim=-1)


def _by_cofactors(results: Callable[[Tensor], Any], matrices: Tensor, **_: Any) -> Any:
    """For the coefficients about a point source. Past three axes, that is slow and unstable."""
    return results(matrices) if matrices.shape[-1] <= 3 else NotImplemented


def _inverse(matrices: Tensor) -> tuple[Tensor, Tensor]:
    no_errors = torch.zeros(matrices.shape[:-2], dtype=torch.int32)
    return _minors(matrices).mT / _det(matrices)[..., None, None], no_errors


def _logical(operation: Callable[..., Tensor], *operands: Any) -> Any:
    tensors = [*map(torch.as_tensor, operands)]
    is_logical = all(each.dtype == torch.bool for each in tensors)
    return operation(*tensors) if is_logical else NotImplemented


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    largest = torch.finfo(x.dtype).max
    x = x.where(x != math.inf, largest if posinf is None else posinf)
    return x.where(x != -math.inf, -largest if neginf is None else neginf).where(x == x, nan or 0)


REWRITES: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        "add": partial(_scaled, torch.add),
        "sub": partial(_scaled, torch.sub),
        "rsub": lambda a, b, alpha=1: -alpha * a + b,
        "div": _div,
        "floor_divide": partial(_div, rounding_mode="floor"),
        "remainder": lambda a, b: a - b * torch.div(a, b, rounding_mode="floor"),
        "fmod": lambda a, b: a - b * torch.div(a, b, rounding_mode="trunc"),
        "trunc": lambda x: x.sign() * x.abs().floor(),
        "sgn": torch.sign,
        "isnan": lambda x: x != x,
        "nan_to_num": _nan_to_num,
        "clamp": _clamp,
        "clamp_min": _clamp,
        "clamp_max": lambda x, max: _clamp(x, max=max),
        "bitwise_and": partial(_logical, torch.logical_and),
        "bitwise_or": partial(_logical, torch.logical_or),
        "bitwise_xor": partial(_logical, torch.logical_xor),
        "bitwise_not": partial(_logical, torch.logical_not),
        "addmm": lambda bias, a, b, beta=1, alpha=1: torch.add(beta * bias, a @ b, alpha=alpha),
        "mean": _mean,
        "var": _var,
        "max": partial(_extreme, "max"),
        "min": partial(_extreme, "min"),
        "any": _any,
        "all": lambda x, *over: ~_any(~x.bool(), *over),
        "cumsum": _cumsum,
        "searchsorted": _searchsorted,
        "bucketize": lambda x, edges, **options: _searchsorted(edges, x, **options),
        "index_put": _index_put,
        "linalg_inv_ex": partial(_by_cofactors, _inverse),
        # Its other two results are the factors, which only a backward pass reads.
        "_linalg_det": partial(_by_cofactors, lambda a: (_det(a), a.new_empty(0), a.new_empty(0))),
    }
)
