"""The processes that share one solve."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from flowpinn.errors import IntegrationError


@dataclass(frozen=True)
class Communicator:
    """Keeps the processes that share a solve in step, by sums, broadcasts and one clock.

    Every member runs the same program on the same numbers, and makes these calls in one order.

    With no `group` there is one member, and nothing is sent.
    """

    group: "distributed.ProcessGroup | None" = None

    def __post_init__(self) -> None:
        if self.group is not None and not isinstance(self.group, distributed.ProcessGroup):
            raise TypeError(
                "group must be a process group that this process is in, such as "
                f"torch.distributed.group.WORLD, not {self.group!r}."
            )

    @property
    def size(self) -> int:
        return 1 if self.group is None else self.group.size()

    @property
    def rank(self) -> int:
        return 0 if self.group is None else self.group.rank()

    def sum(self, tensor: Tensor) -> Tensor:
        """Over the members, in place."""
        if self.group is not None:
            distributed.all_reduce(tensor, group=self.group)
        return tensor

    def sum_each(self, tensors: Sequence[Tensor]) -> None:
        """The same for several, in one message."""
        if self.group is not None:
            totals = self.sum(torch.cat([tensor.flatten() for tensor in tensors]))
            parts = totals.split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    @torch.no_grad()
    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Give them the first member's values."""
        for tensor in tensors if self.group is not None else ():
            copy = tensor.contiguous()
            distributed.broadcast(copy, group=self.group, group_src=0)
            tensor.copy_(copy)

    def now(self) -> float:
        """The first member's clock, so that all run out of time together."""
        return self._largest(time.perf_counter() if self.rank == 0 else 0)[0]

    def check_agreement(self, what: str, *numbers: float) -> None:
        if self.group is None:
            return
        if self._largest(*numbers) != [-n for n in self._largest(*(-n for n in numbers))]:
            raise RuntimeError(
                f"The processes disagree about {what}. Each must make the same call to solve, on "
                "the same kind of hardware with as many threads, and see the same checkpoint."
            )

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """If one member cannot integrate its points' flow, the others must not wait for it."""
        try:
            yield
        except IntegrationError:
            self._largest(1)
            raise
        if self._largest(0)[0]:
            raise IntegrationError("Another process could not integrate the flow.")

    def _largest(self, *numbers: float) -> list[float]:
        if self.group is None:
            return list(numbers)
        device = _device_for_numbers(self.group)
        tensor = torch.tensor(numbers, dtype=torch.float64, device=device).nan_to_num()
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, group=self.group)
        return tensor.tolist()


def _device_for_numbers(group: "distributed.ProcessGroup") -> str:
    """The CPU if the group has a backend for it, and otherwise a device for which it has one."""
    # A group's own name does not tell: it is "undefined" after a plain `init_process_group()`.
    pairs = distributed.get_backend_config(group).split(",")
    devices = [pair.partition(":")[0] for pair in pairs]
    return "cpu" if "cpu" in devices else devices[0]
