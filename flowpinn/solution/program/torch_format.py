"""Programs as the .pt2 archives of `torch.export`."""

import io
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from flowpinn.solution.program.elementary import ELEMENTARY
from flowpinn.solution.program.graph import REDUCTIONS, Step, constants_of
from flowpinn.solution.program.onnx_format import DIALECT as ONNX
from flowpinn.solution.program.rewrites import REWRITES, Dialect

_SPECIAL = (
    "erfinv lgamma digamma i0 special_i0e special_i1 special_i1e special_erfcx special_airy_ai "
    "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 "
    "special_modified_bessel_i0 special_modified_bessel_i1 "
    "special_modified_bessel_k0 special_modified_bessel_k1"
)
_EXAMPLE_POINTS = 2  # the fewest that torch does not take for a size that is fixed
_MOST_POINTS = 2**40  # past any memory; torch 2.6 needs some bound to trace a slice

DIALECT = Dialect({*ONNX.entrywise, *ELEMENTARY, *_SPECIAL.split()}, REWRITES)


def encoded(steps: Sequence[Step], point: Tensor, metadata: Mapping[str, str]) -> bytes:
    """The file of these steps, for points like `point` `(1, axes)`."""
    example, count = point.repeat(_EXAMPLE_POINTS, 1), torch.export.Dim("N", max=_MOST_POINTS)
    program = torch.export.export(
        Program(steps), (example,), dynamic_shapes=[{0: count}], strict=False
    )
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the files of this installation
    torch.export.save(program, buffer := io.BytesIO(), extra_files=dict(metadata))
    return buffer.getvalue()


def loaded(content: bytes) -> Callable[[Tensor], Tensor]:
    """The program of a file."""
    return torch.export.load(io.BytesIO(content)).module()


class Program(nn.Module):
    """Some steps as a module from `(N, axes)` to `(N, fields)`, with their constants as buffers."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        names = constants_of(steps)
        for constant, name in names.items():
            self.register_buffer(name, constant)
        # Out of the module's sight, since export would take the steps' tensors for more state.
        self._run = lambda points: _run(steps, points, lambda each: getattr(self, names[each]))

    def forward(self, points: Tensor) -> Tensor:
        return self._run(points)


def _run(steps: Sequence[Step], points: Tensor, buffer_of: Callable[[Tensor], Tensor]) -> Tensor:
    values: dict[Step, Tensor] = {}
    for step in steps:
        operands = (values[o] if isinstance(o, Step) else buffer_of(o) for o in step.operands)
        values[step] = _computed(step, points, *operands)
    return values[steps[-1]].contiguous()


def _computed(step: Step, points: Tensor, *operands: Tensor) -> Tensor:
    match step.operation:
        case "points":
            return points
        case "reshape":
            return operands[0].reshape(points.shape[0], *step.shape)
        case "cast":
            return operands[0].to(step.dtype)
        case "spread":
            return operands[0].repeat(points.shape[0], 1)
        case "join":
            return torch.cat(operands, dim=1)
        case "slice":
            return operands[0][:, slice(*step.places)]
        case "take":
            return operands[0].index_select(1, operands[1])
        case "lookup":
            return operands[0][operands[1]]
        case "matmul":
            return operands[0] @ operands[1]
        case name if name in REDUCTIONS:
            return getattr(torch, name)(*operands, *step.places)
    return getattr(torch.ops.aten, step.operation)(*operands)
