"""The named parts of a shape, such as its materials, and the joints between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import as_listed, suggestion
from flowpinn.errors import ProblemError
from flowpinn.geometry.boxes import Indices
from flowpinn.geometry.domain import BOUNDARY, MARGIN, Domain, Region, Sample
from flowpinn.geometry.naming import wall_names
from flowpinn.geometry.sampling import Sampler
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.solids.compound import Difference, Union
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.solid import Solid, resolution
from flowpinn.geometry.solids.traceable import is_traced
from flowpinn.geometry.surfaces import Surface

REST = "the rest"
"""The name of what belongs to no part that a problem mentions."""

_STEP = 5.0  # times the distance within which a point counts as on a wall
_SURPLUS, _DOUBLINGS = 2, 10  # of the points drawn on a wall, until enough lie in some parts


@dataclass(frozen=True)
class Joint:
    """Walls inside a shape, whose normals point out of one part and into another."""

    shape: Shape
    covers: Sequence[Cover]

    @cached_property
    def surfaces(self) -> Sequence[Surface]:
        return self.shape.traced({"": self.covers})[""]

    def sample(self, count: int, sampler: Sampler) -> Sample:
        return self.shape.sample_walls(self.covers, count, sampler)

    def beside(self, sample: Sample, side: int) -> Sample:
        """Its points, moved just far enough to lie behind it (`side` -1) or before it (1)."""
        steps = _STEP * sample.points.new_tensor([*resolution(self.shape.bounds).values()])
        shifts = steps * torch.nn.functional.normalize(sample.normals * steps, eps=0)
        return Sample(sample.points + side * shifts, sample.normals)


class Partition:
    """A shape divided into some of its named parts and the rest, each known by its number."""

    def __init__(self, shape: Domain, names: Iterable[str]) -> None:
        assert isinstance(shape, Shape)
        known = shape.solid.parts if shape.solid else {}
        self.shape, self._joints = shape, dict[tuple[int, int], Joint]()
        solids = {name: known[name] for name in (_checked(name, known) for name in names)}
        if empty := [name for name, solid in solids.items() if not _has_room(solid)]:
            raise ProblemError(f"combining the shapes left nothing of the part {empty[0]!r}.")
        assert shape.solid is not None
        if _has_room(rest := Difference(shape.solid, reduce(Union, solids.values()))):
            solids[REST] = rest
        self.names, self._solids = list(solids), list(solids.values())

    def __len__(self) -> int:
        return len(self.names)

    def parts(self, names: str | Sequence[str]) -> "Parts":
        listed = (as_listed(name, self.names) for name in listed_names(names))
        return Parts(self, frozenset(map(self.names.index, listed)))

    def labels(self, points: Tensor) -> Indices:
        """The part of each point `(N, axes)`. One on a joint may get either."""
        table, bounds = points.detach().cpu().double().numpy(), self.shape.bounds
        labels = np.full(len(table), -1)
        for reach in (None, *self._reaches):
            for label, solid in enumerate(self._solids):
                if len(rows := np.flatnonzero(labels < 0)):
                    overlap = solid.overlap(dict(zip(bounds, table[rows].T, strict=True)), reach)
                    labels[rows[overlap >= 0]] = label
        return labels.clip(min=0)

    def label_tensor(self, points: Tensor) -> Tensor:
        """The same as a tensor beside the points, in a way that a program can hold."""
        if not is_traced():
            return torch.from_numpy(self.labels(points)).to(points.device)
        columns = dict(zip(self.shape.bounds, points.double().T, strict=True))
        labels = points.new_zeros(len(points), dtype=torch.int64)
        for reach in reversed([{}, *self._reaches]):  # so that the first to hold a point keeps it
            for label, solid in reversed([*enumerate(self._solids)]):
                labels = labels.where(solid.traced_overlap(columns, reach) < 0, label)
        return labels

    @property
    def _reaches(self) -> list[dict[str, float]]:
        """How far a point that lies in no part may be from one: by rounding, or by the margin."""
        bounds = self.shape.bounds
        return [resolution(bounds), {a: MARGIN * (high - low) for a, (low, high) in bounds.items()}]

    def shape_of(self, label: int) -> Shape:
        return self._shapes[label]

    @cached_property
    def _shapes(self) -> list[Shape]:
        return [self.shape.over(solid) for solid in self._solids]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The parts that meet."""
        return [pair for pair in combinations(range(len(self)), 2) if self.joint(*pair).covers]

    @property
    def surfaces(self) -> list[Surface]:
        """Those of all the joints, if the shape's walls can be traced."""
        pairs = self.pairs if self.shape.has_walls else ()
        return [surface for pair in pairs for surface in self.joint(*pair).surfaces]

    def joint(self, first: int, second: int) -> Joint:
        """The walls from one part into another, of which there may be none."""
        if (first, second) not in self._joints:
            covers = map(Cover, Union(self._solids[first], self._solids[second]).joint)
            self._joints[first, second] = Joint(self.shape, [c for c in covers if c.rate])
        return self._joints[first, second]


@dataclass(frozen=True)
class Parts:
    """Some parts of a partition: where a field exists, or where a condition holds."""

    partition: Partition
    labels: frozenset[int]

    def __and__(self, other: "Parts") -> "Parts":
        return Parts(self.partition, self.labels & other.labels)

    def __or__(self, other: "Parts") -> "Parts":
        return Parts(self.partition, self.labels | other.labels)

    def __invert__(self) -> "Parts":
        return Parts(self.partition, frozenset(range(len(self.partition))) - self.labels)

    def __bool__(self) -> bool:
        return bool(self.labels)

    def __str__(self) -> str:
        return " and ".join(map(repr, self.names))

    @property
    def names(self) -> list[str]:
        return [self.partition.names[label] for label in sorted(self.labels)]

    def holds(self, points: Tensor) -> Tensor:
        """Whether each point `(N, axes)` of the shape lies in them."""
        labels = self.partition.label_tensor(points)
        return (labels[:, None] == labels.new_tensor([*self.labels])).any(dim=1)

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        """Up to about `count` points of the shape's interior or boundary that lie in them."""
        if not region:  # in equal shares, so that a thin part gets its due
            shapes = [self.partition.shape_of(label) for label in sorted(self.labels)]
            shares = [(count + at) // len(shapes) for at in range(len(shapes))]
            return Sample.join(
                [each.sample((), n, sampler) for each, n in zip(shapes, shares, strict=True) if n]
            )
        for doubling in range(_DOUBLINGS):
            drawn = self.partition.shape.sample(region, count * _SURPLUS**doubling, sampler)
            if _SURPLUS * len((own := drawn[self.holds(drawn.points)]).points) > count:
                break
        return own

    def inner_walls(self, names: Sequence[str]) -> Joint:
        """Those of their joints with other parts that these names select, facing outward."""
        partition, covers = self.partition, list[Cover]()
        takes_all = not {BOUNDARY, *self.names}.isdisjoint(names)
        for own in sorted(self.labels):
            for other in sorted((~self).labels):
                ours, theirs = partition.joint(own, other), partition.joint(other, own)
                if takes_all or partition.names[other] in names:
                    covers += ours.covers
                else:
                    covers += _named(ours, names) or map(_turned, _named(theirs, names))
        return Joint(partition.shape, covers)


def listed_names(names: object) -> list[str]:
    """One name of a part or a boundary, or a list of them, as a list."""
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ProblemError(f"expected a name in quotes, or a list of them, not {names!r}.")
    return list(map(str, listed))


def _checked(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if (name := as_listed(name, known)) not in known:
        have = f"it has {', '.join(map(repr, known))}" if known else "it has no named part"
        raise ProblemError(
            f"the domain has no part {name!r}; {have}.{suggestion(name, known)} Name a shape and "
            "add it with |, as in plate | fp.Ball(x=0, y=0, name='core')."
        )
    return name


def _has_room(solid: Solid) -> bool:
    return any(Cover(tile).rate for tile in solid.interior)


def _named(joint: Joint, names: Sequence[str]) -> list[Cover]:
    return [
        cover
        for cover in joint.covers
        if (owner := cover.tile.owner)
        and not set(wall_names(cover.tile, owner.name or owner.kind)).isdisjoint(names)
    ]


def _turned(cover: Cover) -> Cover:
    return Cover(replace(cover.tile, turned=not cover.tile.turned))
