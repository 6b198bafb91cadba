"""Trainable tensors that a user's function reaches on its own, which no solve would train."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from flowpinn.errors import ProblemError
from flowpinn.problem.conditions import Condition
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.problem import Problem
from flowpinn.problem.snapshot import captured
from flowpinn.problem.trial import trial_state

_POINTS = 64
_DEEPEST = 6  # references that are followed from a condition in search of a tensor's name
_SHOWN = 6


def check_trainable(problem: Problem, trained: Iterable[Tensor]) -> bool:
    """Raise `ProblemError` if a residual depends on a tensor that asks for a gradient, other than
    the `trained` ones. Returns whether one depends on those."""
    allowed, uses_some = set(map(id, trained)), False
    for constraint in problem.constraints:
        # A function may differentiate its own arguments, but those are new at every call.
        first, second = (_leaves(constraint, len(problem.fields)) for _ in range(2))
        uses_some |= not allowed.isdisjoint(first)
        if strays := (first.keys() & second.keys()) - allowed:
            names = dict(_named_tensors(problem.conditions[constraint.name], "", _DEEPEST))
            found = sorted(
                names.get(k, f"a tensor of shape {tuple(first[k].shape)}") for k in strays
            )
            listed = ", ".join(found[:_SHOWN]) + ", …" * (len(found) > _SHOWN)
            raise ProblemError(
                f"Condition {constraint.name!r} uses trainable tensors that solve does not own, "
                f"and would never train: {listed}. State a number to be found as an fp.Unknown and "
                "a function as an fp.UnknownFunction. Or make them part of the model, and pass "
                "only stages that follow the gradient, such as fp.LBFGS(), with no windows. If "
                "they are already trained, freeze them with requires_grad_(False)."
            )
    return uses_some


@torch.enable_grad()
def _leaves(constraint: Constraint, fields: int) -> dict[int, Tensor]:
    """The tensors in which the graph of its residuals ends, by identity."""
    residuals = constraint.residuals(trial_state(constraint, fields, _POINTS))
    waiting, seen, leaves = [r.grad_fn for r in residuals.values()], set(), {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None:
                leaves[id(leaf)] = leaf
    return leaves


def _named_tensors(value: object, name: str, depth: int) -> Iterator[tuple[int, str]]:
    """The identity of each tensor that can be reached, with the name that the user knows it by."""
    if isinstance(value, Tensor):
        yield id(value), name
    elif isinstance(value, nn.Module):
        yield from ((id(p), key) for key, p in value.named_parameters(name))
    elif depth:
        for key, inner in _references(value).items():
            yield from _named_tensors(inner, key or name, depth - 1)


def _references(value: object) -> Mapping[str, object]:
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters
        return captured(value) | {key: parameter.default for key, parameter in parameters.items()}
    if isinstance(value, partial):
        return {"": value.func, **value.keywords}
    if isinstance(value, Condition):
        return vars(value)
    if isinstance(value, tuple):
        return {f"item {at}": item for at, item in enumerate(value)}
    return value if isinstance(value, dict) else {}
