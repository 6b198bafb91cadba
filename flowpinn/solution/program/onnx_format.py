"""Programs as ONNX files. Only this file knows onnx and onnxruntime, which are optional.

The steps are written directly, since `torch.onnx` rounds some constants to float32.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.solution.program.elementary import ELEMENTARY
from flowpinn.solution.program.graph import Step, constants_of
from flowpinn.solution.program.rewrites import REWRITES, Dialect

# The oldest in which every reduction takes its axes as an input, and its version of the format.
_OPSET, _IR_VERSION = 18, 8
_ALIKE = "abs add ceil div exp floor log mul neg pow reciprocal round sign sin sqrt sub tanh"
_ENTRYWISE = MappingProxyType(
    {name: name.title() for name in _ALIKE.split()}
    | {f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")}
    | {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
    | {"minimum": "Min", "maximum": "Max", "where": "Where"}
)
_REDUCTIONS = MappingProxyType(
    {"sum": "ReduceSum", "prod": "ReduceProd", "amax": "ReduceMax", "amin": "ReduceMin"}
)
_NEAR_ONE = 2e-7  # more than the spacing of float32 there
_ONLY_ERRORS = 3  # the runtime's level of logging

DIALECT = Dialect(_ENTRYWISE, MappingProxyType({**REWRITES, **ELEMENTARY}))


def check_installed() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ImportError(
            "An ONNX file needs onnx, and onnxruntime to check it. Install them with "
            "`pip install onnx onnxruntime`, or export to .pt2."
        )


def encoded(steps: Sequence[Step], point: Tensor, metadata: Mapping[str, str]) -> bytes:
    """The file of these steps, for points like `point` `(1, axes)`. It holds all its constants."""
    from onnx import helper, numpy_helper

    nodes = _Nodes(steps)
    takes, gives = [
        [helper.make_tensor_value_info(name, _element(point.dtype), ["N", size])]
        for name, size in (("points", point.shape[1]), ("fields", steps[-1].shape[0]))
    ]
    used = {name for _, inputs, _, _ in nodes.made for name in inputs}
    graph = helper.make_graph(
        [
            helper.make_node(kind, given, [name], **options)
            for kind, given, name, options in nodes.made
        ],
        "solution",
        takes,
        gives,
        [
            numpy_helper.from_array(array, name)
            for name, array in nodes.constants.items()
            if name in used
        ],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="flowpinn",
    )
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def loaded(content: bytes) -> Callable[[Tensor], Tensor]:
    """The program of a file, as the runtime runs it by default."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ONLY_ERRORS, 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda points: torch.from_numpy(session.run(None, {"points": points.numpy()})[0])


def _element(dtype: torch.dtype) -> int:
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


class _Nodes:
    """The nodes that are `made` of some steps, as (kind, inputs, output, attributes)."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.made: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}
        self._names: dict[Step, str] = {}
        self._constant_names = constants_of(steps)
        for step in steps:
            self._names[step] = "points" if step.operation == "points" else self._nodes_of(step)
        self.made.append(("Identity", [self._names[steps[-1]]], "fields", {}))

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.made.append((kind, list(inputs), name := f"step_{len(self.made)}", attributes))
        return name

    def _integers(self, *values: int) -> str:
        name = "_".join(map(str, ["integers", *values]))
        self.constants[name] = np.array(values, dtype=np.int64)
        return name

    def _name(self, operand: Step | Tensor) -> str:
        if isinstance(operand, Step):
            return self._names[operand]
        self.constants[name := self._constant_names[operand]] = operand.numpy()
        return name

    def _nodes_of(self, step: Step) -> str:
        """Add them, and return the name of their result."""
        inputs, node, integers = [*map(self._name, step.operands)], self._node, self._integers
        match step.operation:
            case "reshape":
                return node("Reshape", *inputs, integers(-1, *step.shape))
            case "cast":
                return node("Cast", *inputs, to=_element(step.dtype))
            case "spread":
                shape = node("Concat", node("Shape", "points", end=1), integers(1), axis=0)
                return node("Expand", *inputs, shape)
            case "join":
                return node("Concat", *inputs, axis=1)
            case "slice":
                return node("Slice", *inputs, *map(integers, step.places), integers(1))
            case "take" | "lookup":
                return node("Gather", *inputs, axis=int(step.operation == "take"))
            case "matmul":
                return node("MatMul", *inputs)
            case "argmax" | "argmin":
                kind = f"Arg{step.operation[3:].title()}"
                return node(kind, *inputs, axis=step.places[0], keepdims=0)
            case name if name in _REDUCTIONS:
                return node(_REDUCTIONS[name], *inputs, integers(*step.places), keepdims=0)
        return self._entrywise(step, inputs)

    def _entrywise(self, step: Step, inputs: list[str]) -> str:
        kind = _ENTRYWISE[step.operation]
        if step.dtype == torch.bool and kind in ("Where", "Add", "Mul", "Min", "Max"):
            numbers = [self._node("Cast", each, to=_element(torch.int64)) for each in inputs]
            numbers[0] = inputs[0] if kind == "Where" else numbers[0]
            return self._node("Cast", self._node(kind, *numbers), to=_element(torch.bool))
        if kind in ("Mul", "Div") and step.dtype == torch.float64:
            for at, operand in enumerate(step.operands):
                if isinstance(operand, Tensor) and operand.numel() == 1:
                    return self._scaled(step, inputs, at, operand.item())
        return self._node(kind, *inputs)

    def _scaled(self, step: Step, inputs: list[str], at: int, factor: float) -> str:
        """A product or a quotient with one number, which the runtime must not round to float32.

        It does so to a scalar beside a product of matrices, so this has the rank of the result.
        And it drops a number that rounds to 1, so that is doubled, and the result is corrected.
        """

        def constant(number: float) -> str:
            name = f"number_{len(self.made)}"
            self.constants[name] = np.full([1] * (1 + len(step.shape)), number)
            return name

        kind, is_near_one = _ENTRYWISE[step.operation], 0 < abs(factor - 1) < _NEAR_ONE
        inputs[at] = constant(factor * (1 + is_near_one))
        result = self._node(kind, *inputs)
        if not is_near_one:
            return result
        return self._node("Mul", result, constant(2.0 if (kind, at) == ("Div", 1) else 0.5))
