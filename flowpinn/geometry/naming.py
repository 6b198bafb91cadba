"""The names that select the walls of a shape."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import BOUNDARY, TIME, face_names
from flowpinn.geometry.solids.solid import Primitive, Tile


def checked_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name and "." not in name):
        return name
    raise ProblemError(f"A name must be text without a dot, as in name='inlet', not {name!r}.")


def check_free(primitives: Sequence[Primitive], axes: Iterable[str]) -> None:
    """Refuse a name that already means something else on these axes."""
    reserved = {BOUNDARY, *(face for axis in (TIME, *axes) for face in face_names(axis))}
    if taken := sorted(reserved & _chosen(primitives)):
        meaning = "the whole boundary" if taken[0] == BOUNDARY else "a face of the bounding box"
        raise ProblemError(f"The name {taken[0]!r} stands for {meaning}. Choose another.")


def titles(primitives: Sequence[Primitive]) -> dict[Primitive, str]:
    """Each one's name, or else its kind: "ball" if that is unambiguous, or "ball1", "ball2", …."""
    taken = _chosen(primitives)
    unnamed = Counter(each.kind for each in set(primitives) if not each.name)
    found = {}
    for each in dict.fromkeys(primitives):
        title, number = each.name or each.kind, 0
        while not each.name and (title in taken or (not number and unnamed[each.kind] > 1)):
            number += 1
            title = f"{each.kind}{number}"
        found[each] = title
        taken.add(title)
    return found


def wall_names(wall: Tile, title: str) -> list[str]:
    """The names that select a wall of the primitive called `title`, the most exact one last."""
    if wall.part is None:
        return [title]
    return [title, *_edge_name(wall), f"{title}.{wall.part}"]


def _edge_name(wall: Tile) -> list[str]:
    """A name that the user gave to an edge stands alone too, unlike that of a box's face."""
    return (
        [wall.part] if wall.part and wall.owner and wall.owner.kind in ("polygon", "mesh") else []
    )


def _chosen(primitives: Sequence[Primitive]) -> set[str]:
    edges = {name for each in primitives for wall in each.walls for name in _edge_name(wall)}
    return edges | {each.name for each in primitives if each.name}
