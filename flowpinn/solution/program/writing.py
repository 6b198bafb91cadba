"""Making a solution's program, and checking it against the solution before it is written."""

import copy
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowpinn.atomic import atomic_file, file_path
from flowpinn.errors import ExportError, IntegrationError, ProblemError
from flowpinn.geometry import Stream
from flowpinn.geometry.solids.traceable import UntraceableSolid
from flowpinn.objective import Network
from flowpinn.problem import Problem
from flowpinn.solution.evaluation import Evaluator
from flowpinn.solution.program import onnx_format, torch_format
from flowpinn.solution.program.recording import Untraceable, record
from flowpinn.solution.program.stand_ins import Unbranched

_POINTS = 2048  # enough to meet a fault in a few thousandths of the domain
# Of a field's largest value. Another order of the same arithmetic stays far under these, and in
# float64 one constant that was rounded to float32 does not.
_ROUNDING = {torch.float64: 1e-10, torch.float32: 1e-3}
_SLACK = 100  # an adaptive flow bounds the error of each step, and those add up and grow
_OTHERWISE = "or export a flow that is fitted to the solution: fp.distil(solution).solution"


def is_program(path: str | PathLike[str]) -> bool:
    """Whether a file of this name holds a program, and not a grid."""
    return Path(path).suffix.lower() in (".pt2", ".onnx")


@torch.inference_mode(False)
@torch.no_grad()
def write_program(
    path: str | PathLike[str], evaluator: Evaluator, nodes: Mapping[str, Any]
) -> None:
    """Write the fields as a program from `(N, axes)` to `(N, fields)`, in the suffix's format.

    Raises:
        ExportError: if no program computes them. Any earlier file is then left as it was.
    """
    path, problem = file_path(path), evaluator.problem
    if nodes:
        raise ProblemError(
            f"A program takes its points when it is run, so it has no use for {', '.join(nodes)}. "
            "Leave that out, or export a grid to .npz."
        )
    form = onnx_format if path.suffix.lower() == ".onnx" else torch_format
    if form is onnx_format:
        onnx_format.check_installed()
    points = problem.domain.fixed_points(_POINTS, Stream.PROBE).to(evaluator.network.like)
    expected, points = _table(evaluator, points).cpu(), points.cpu()
    metadata = {"axes": json.dumps(problem.axes), "fields": json.dumps([*problem.fields])}
    try:
        model = Unbranched(evaluator.network.module, points)
        stand_in = _evaluating(model, evaluator)
        steps = record(lambda point: _table(stand_in, point), points[:1], form.DIALECT)
        content = form.encoded(steps, points[:1], metadata)
        program = form.loaded(content)
        found = torch.cat([program(points[-1:]), program(points[:-1])]).roll(-1, dims=0)
    except Exception as error:
        raise ExportError(f"Cannot write {path.name}, because {_cause(error)}.") from error
    tolerance = max(_ROUNDING[points.dtype], _SLACK * model.tolerance)
    if miss := _disagreement(problem, points, found, expected, tolerance):
        raise ExportError(
            f"Cannot write {path.name}, because its program gives {miss}. The model or a function "
            "in it must depend on the other points, on chance, or on code outside torch. Write it "
            f"in torch, point by point, {_OTHERWISE}."
        )
    with atomic_file(path) as file:
        file.write(content)


def _table(evaluator: Evaluator, points: Tensor) -> Tensor:
    return torch.stack([*evaluator.fields(points).values()], dim=1)


def _evaluating(model: Unbranched, evaluator: Evaluator) -> Evaluator:
    """The same evaluator, but of this model and on the CPU."""
    other = copy.copy(evaluator)
    other.network, other.scalars = Network(model), evaluator.scalars.cpu()
    return other


def _cause(error: BaseException) -> str:
    """What went wrong and how to mend it, from under any errors that were raised on the way out."""
    while error.__cause__ is not None and not isinstance(error, Untraceable):
        error = error.__cause__
    if isinstance(error, UntraceableSolid):  # a flow would have to test the same solid
        return str(error)
    if isinstance(error, Untraceable | IntegrationError):
        return f"{error}, {_OTHERWISE}"
    raised = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
    return f"tracing it raised {raised}. Write the model in plain torch, {_OTHERWISE}"


def _disagreement(
    problem: Problem, points: Tensor, found: Tensor, expected: Tensor, tolerance: float
) -> str | None:
    """Say where a program's fields `(N, fields)` are not the solution's; None if they all are."""
    sizes = expected.nan_to_num(0, 0, 0).abs().amax(dim=0)
    is_same = (found == expected) | (found.isnan() & expected.isnan())
    for at, field in (~(is_same | ((found - expected).abs() <= tolerance * sizes))).nonzero()[:1]:
        return (
            f"{[*problem.fields][field]} = {found[at, field]:.12g} at "
            f"{problem.domain.describe(points[at])}, where the solution has "
            f"{expected[at, field]:.12g}"
        )
    return None
