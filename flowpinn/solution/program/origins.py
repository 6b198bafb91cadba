"""Where each number in memory came from, while a computation is recorded."""

import math

import torch
from torch import Tensor

from flowpinn.solution.program.graph import Graph, Operand, Step

_SPAN = 2**32  # more entries than any value has


class Origins:
    """A label for each entry of the tensors that may depend on the point.

    A label is the number of a step or a constant, times `_SPAN`, plus a place in it. Labels are
    kept by memory, so every view of a tensor has them, and sees what is written through another.
    An operation that only moves entries can be run on their labels, and needs no step.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._sources, self._varies = graph, list[Operand](), list[bool]()
        # Each tensor is held, so that its address is not given to another.
        self._memory: dict[int, tuple[Tensor, Tensor]] = {}

    def knows(self, tensor: Tensor) -> bool:
        return _address(tensor) in self._memory

    def varies(self, value: object) -> bool:
        """Whether it is a tensor of which some entry depends on the point."""
        if not (isinstance(value, Tensor) and self.knows(value)):
            return False
        return any(self._varies[at] for at in (self.labels(value) // _SPAN).unique().tolist())

    def new_labels(self, source: Operand) -> Tensor:
        self._sources.append(source if isinstance(source, Step) else source.clone())
        self._varies.append(isinstance(source, Step))
        first = (len(self._sources) - 1) * _SPAN
        return torch.arange(first, first + math.prod(source.shape)).reshape(source.shape)

    def labels(self, tensor: Tensor) -> Tensor:
        """Those of a tensor's entries, in its shape."""
        if not self.knows(tensor):
            return self.new_labels(tensor)
        labels = self._memory[_address(tensor)][1]
        return labels.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def write(self, tensor: Tensor, labels: Tensor) -> None:
        """Note that a tensor now holds these entries. The rest of its memory is as it was."""
        if not tensor.numel():
            return
        if not self.knows(tensor):
            whole = tensor.new_empty(0).set_(tensor.untyped_storage())
            self._memory[_address(tensor)] = tensor, self.new_labels(whole)
        self.labels(tensor).copy_(labels)

    def read(self, tensor: Tensor) -> Operand:
        """The step that gives a tensor's entries, or the tensor itself if it is constant."""
        if not self.varies(tensor):
            return tensor
        graph, labels = self._graph, self.labels(tensor).flatten()
        distinct, order = labels.unique(return_inverse=True)
        numbers, counts = (distinct // _SPAN).unique_consecutive(return_counts=True)
        if len(numbers) == 1:
            row = graph.taken(self._sources[int(numbers)], labels % _SPAN)
            return graph.reshaped(graph.cast(row, tensor.dtype), tensor.shape)
        rows = [
            graph.cast(graph.taken(self._sources[number], places), tensor.dtype)
            for number, places in zip(
                numbers.tolist(), (distinct % _SPAN).split(counts.tolist()), strict=True
            )
        ]
        return graph.reshaped(graph.taken(graph.joined(rows), order), tensor.shape)


def _address(tensor: Tensor) -> int:
    """That of its memory, or 0 if it has none, as the zeros of forward differentiation have not."""
    return 0 if tensor._is_zerotensor() else tensor.untyped_storage().data_ptr()
