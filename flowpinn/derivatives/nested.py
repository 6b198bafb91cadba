"""Derivatives of any pointwise function, by differentiating it again and again."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, func, nn

from flowpinn.derivatives.derivative_set import DerivativeSet, MultiIndex, step_down
from flowpinn.derivatives.pooled import PooledDerivativeSet
from flowpinn.derivatives.rows import Rows

_POINTS_PER_CHUNK = 512


def nested_derivatives(
    function: Callable[[Tensor], Tensor], points: Tensor, derivative_set: DerivativeSet
) -> Tensor:
    """The stack `(streams, N, F)` of a function from `(N, axes)` to `(N, F)`, by autograd."""
    if isinstance(derivative_set, PooledDerivativeSet):
        return derivative_set.pool(nested_derivatives(function, points, derivative_set.full))
    if derivative_set.order == 0:
        return function(points)[None]
    with torch.inference_mode(False), torch.enable_grad():
        if not points.requires_grad:
            points = points.clone().requires_grad_()
        streams = {derivative_set.indices[0]: function(points)}
        gradients: dict[MultiIndex, Tensor] = {}
        for index in derivative_set.indices[1:]:
            lower, axis = step_down(index)
            if lower not in gradients:
                columns = streams[lower].unbind(dim=1)
                gradients[lower] = torch.stack([_gradient(c, points) for c in columns], dim=1)
            streams[index] = gradients[lower][..., axis]
    return torch.stack(list(streams.values()))


def _gradient(column: Tensor, points: Tensor) -> Tensor:
    if not column.requires_grad:  # a derivative past the degree of a polynomial
        return torch.zeros_like(points)
    return torch.autograd.grad(column.sum(), points, create_graph=True, materialize_grads=True)[0]


@torch.no_grad()
def nested_rows(
    module: nn.Module,
    points: Tensor,
    derivative_set: DerivativeSet,
    cotangent: Tensor,
    parameters: Sequence[Tensor],
) -> list[Rows]:
    """For each parameter θ, the `(N, θ.numel())` matrix ∂/∂θ Σ_sf (cotangent · stack)[s, n, f]."""
    if isinstance(derivative_set, PooledDerivativeSet):
        blank = cotangent.new_zeros(len(derivative_set.full), *cotangent.shape[1:])
        (spread,) = func.vjp(derivative_set.pool, blank)[1](cotangent)
        return nested_rows(module, points, derivative_set.full, spread, parameters)

    def derivative(weights: dict[str, Tensor], point: Tensor, index: MultiIndex) -> Tensor:
        if not any(index):
            return _call_with(module, weights, point[None])[0]
        lower, axis = step_down(index)
        direction = torch.eye(len(point), dtype=point.dtype, device=point.device)[axis]
        return func.jvp(lambda moved: derivative(weights, moved, lower), (point,), (direction,))[1]

    used = [stream for stream in range(len(derivative_set)) if cotangent[stream].any()] or [0]

    def pairing(weights: dict[str, Tensor], point: Tensor, factors: Tensor) -> Tensor:
        stack = torch.stack([derivative(weights, point, derivative_set.indices[s]) for s in used])
        return (factors * stack).sum()

    names: dict[Tensor, str] = {p: name for name, p in module.named_parameters()}
    weights = {names[p]: p.detach() for p in parameters}
    rows = func.vmap(func.grad(pairing), in_dims=(None, 0, 1), chunk_size=_POINTS_PER_CHUNK)(
        weights, points, cotangent[used]
    )
    return [Rows.of(block.reshape(len(points), -1)) for block in rows.values()]


def _call_with(module: nn.Module, weights: dict[str, Tensor], points: Tensor) -> Tensor:
    """Name each slot once: asked to tie them itself, torch fails to restore a layer used twice."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    slots = {
        slot: weights[names[parameter]]
        for prefix, layer in module.named_modules()
        for slot, parameter in layer.named_parameters(prefix, False, remove_duplicate=False)
        if names[parameter] in weights
    }
    return func.functional_call(module, slots, points, tie_weights=False)
