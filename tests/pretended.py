"""A pretended GPU, which finds tensors that are on the wrong device without needing a real one.

The numbers stay on the CPU. A mark on a tensor's storage says that it is on the device, so views,
parameters and subclasses share its place. Only calls from Python are seen: a backward pass is not
checked, and neither is whether a real device has a kernel for an operation.
"""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")

# These read only the shape or the kind of their other arguments, or may copy between devices.
_FOLLOW_THE_FIRST = {"copy_", "expand_as", "reshape_as", "view_as", "tensor_split", "__deepcopy__"}
_MAKE_NOTHING = {"backward", "result_type", "_has_compatible_shallow_copy_type", "is_same_size"}
_KEEP_EACH_PLACE = {"broadcast_tensors", "atleast_1d", "atleast_2d"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray"}
# Elsewhere, a scalar on the CPU may be an operand.
_REFUSE_SCALARS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "equal"}


class Pretended(TorchFunctionMode):
    """Inside `with Pretended() as device`, tensors can be moved to `device` and obey its rules.

    It passes for CUDA, or with `float64=False` for Apple's MPS, which refuses that precision.
    """

    def __init__(self, float64=True):
        super().__init__()
        self.float64, self.device = float64, torch.device("cuda" if float64 else "mps", 0)

    def __enter__(self):
        super().__enter__()
        return self.device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if any(kind is not Tensor for kind in types) and torch._C._is_torch_function_enabled():
            return NotImplemented  # the subclass goes first, so that its own calls are seen too
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            return self._attribute(function, args[0])
        if name == "__set__":
            if function.__self__.__name__ == "grad" and args[1] is not None:
                self._common_place(name, list(args), scalars=False)
            return function(*args)
        if name in _MAKE_NOTHING or name in _KEEP_EACH_PLACE:
            return function(*args, **kwargs)
        if name in ("to", "_parse_to", "cpu", "cuda", "type_as"):
            return self._transfer(name, args, kwargs)
        if function is torch.autograd.grad:
            gradients = function(*args, **kwargs)
            return tuple(map(self._beside, gradients, _tensors(args[1:2])))
        if name.startswith("_foreach_"):
            return self._for_each(function, args, kwargs)
        if name in ("numpy", "__array__") and _is_marked(args[0]) and not kwargs.get("force"):
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return self._operate(function, args, kwargs)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", None)
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and _is_marked(tensor):
            return self.device if name == "device" else name == f"is_{self.device.type}"
        value = getter(tensor)
        return self._mark(value) if name == "grad" and _is_marked(tensor) else value

    def _transfer(self, name, args, kwargs):
        if name == "_parse_to":  # how a module reads the arguments of its `to`
            return self._destination(args, kwargs)
        tensor, *rest = args
        if name in ("cpu", "cuda"):
            rest = [name]
        options = dict(kwargs)
        copy = options.pop("copy", False)
        device, dtype, *_ = self._destination(rest, options)
        there = _is_marked(tensor) if device is None else self._is_meant(device)
        if _is_marked(tensor):  # MPS may convert before it copies, even on the way to the CPU
            self._check_precision(dtype)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or there != _is_marked(tensor))
        return self._mark(moved) if there else moved

    def _destination(self, args, kwargs):
        device, *rest = torch._C._nn._parse_to(*args, **kwargs)
        return (self.device if any(map(_is_marked, _tensors(args))) else device, *rest)

    def _is_meant(self, device):
        kind = torch.device(device).type
        if kind not in ("cpu", "meta", self.device.type):
            raise RuntimeError(f"There is no {kind} here, only {self.device}.")
        return kind == self.device.type

    def _operate(self, function, args, kwargs):
        name, operands = function.__name__, _tensors([*args, *kwargs.values()])
        if kwargs.get("device") is not None:
            there = self._is_meant(kwargs["device"])
            kwargs = kwargs | {"device": CPU} if there else kwargs
            if name in _CONSTRUCTORS and args and isinstance(args[0], Tensor):
                args = [args[0].to(copy=_is_marked(args[0]) != there), *args[1:]]
        elif name in _CONSTRUCTORS or name in _FOLLOW_THE_FIRST or name.startswith("new_"):
            there = bool(args) and isinstance(args[0], Tensor) and _is_marked(args[0])
        elif name in ("__getitem__", "__setitem__"):
            there = self._indexed_place(*args)
        else:
            written = kwargs.get("out", args[0] if args and _is_in_place(name) else None)
            there = self._common_place(name, operands, name not in _REFUSE_SCALARS, written)
        if there and kwargs.get("generator") is not None:
            raise RuntimeError(
                f"Expected a '{self.device.type}' device type for generator but found 'cpu'"
            )
        result = function(*args, **kwargs)
        return self._mark(result) if there else result

    def _common_place(self, name, operands, scalars=True, written=None):
        """Whether the operands are on the device, given that they must all be in one place."""
        strays = [tensor for tensor in operands if not _is_marked(tensor)]
        if len(strays) == len(operands):
            return False
        if any(tensor.ndim or not scalars or tensor is written for tensor in strays):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{self.device} and cpu! (when checking the arguments of {name})"
            )
        return True

    def _indexed_place(self, tensor, index, value=None):
        """Indices may be on the CPU. A slice copies from anywhere, but a selection does not."""
        indices, there = [each for each in _tensors([index]) if each.ndim], _is_marked(tensor)
        if not there and any(map(_is_marked, indices)):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        if indices and isinstance(value, Tensor) and value.ndim:
            self._common_place("index_put_", [tensor, value], written=tensor)
        return there

    def _for_each(self, function, args, kwargs):
        name, places = function.__name__, []
        for at, first in enumerate(args[0]):
            operands = _tensors([arg[at] if isinstance(arg, list | tuple) else arg for arg in args])
            written = first if _is_in_place(name) else None
            places.append(self._common_place(name, operands, written=written))
        results = function(*args, **kwargs)
        for result, there in zip(results or (), places, strict=False):
            if there:
                self._mark(result)
        return results

    def _beside(self, gradient, tensor):
        """A gradient is where its tensor is. It is copied, as autograd shares storage freely."""
        if gradient is None or _is_marked(gradient) == _is_marked(tensor):
            return gradient
        return self._mark(gradient.clone()) if _is_marked(tensor) else gradient.clone()

    def _mark(self, result):
        for tensor in _tensors([result]):
            self._check_precision(tensor.dtype)
            _storage(tensor).marked = True
        return result

    def _check_precision(self, dtype):
        if dtype == torch.float64 and not self.float64:
            raise TypeError(
                "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't "
                "support float64. Please use float32 instead."
            )


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if tensor.is_sparse:
        tensor = tensor._values()
    return tensor.untyped_storage()


def _is_marked(tensor):
    return getattr(_storage(tensor), "marked", False)


def _is_in_place(name):
    if name.endswith("__"):
        return name in ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__")
    return name.endswith("_")
