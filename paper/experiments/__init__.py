"""Each experiment is a function from a scale to its cells. They are listed in running order."""

from collections.abc import Callable, Mapping

from experiments import ours
from experiments.cell import Cell, Scale

EXPERIMENTS: Mapping[str, Callable[[Scale], list[Cell]]] = {
    "ours": ours.architectures,
}
