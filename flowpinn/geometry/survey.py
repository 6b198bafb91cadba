"""All that is measured of a solid, once: what is left of it, its bounds and its named pieces."""

from collections import defaultdict

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import BOUNDARY, Region, face_names
from flowpinn.geometry.naming import titles, wall_names
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.extent import tight_bounds
from flowpinn.geometry.solids.solid import Solid, Tile, resolution


class Survey:
    """The measured boundary of a shape, with the names that select its parts.

    `pieces` share no wall, `names` select pieces, and `removed` are names with nothing left.
    """

    def __init__(self, solid: Solid) -> None:
        self.interior = [cover for cover in map(Cover, solid.interior) if cover.rate]
        walls = [cover for cover in map(Cover, solid.walls) if cover.rate]
        if not self.interior or not walls:
            raise ProblemError(
                f"The shape {solid} is empty, or too thin to find a point in. Check the positions "
                "and sizes of its parts, and that a - b takes the hole b from a."
            )
        self.bounds = tight_bounds(solid, walls)
        self._resolution = resolution(solid.hull)

        title = titles(solid.primitives)
        self.pieces: dict[str, list[Cover]] = {}
        selected = defaultdict(list)
        for wall in walls:
            assert wall.tile.owner is not None
            names, faces = wall_names(wall.tile, title[wall.tile.owner]), self._faces(wall.tile)
            piece = " on ".join([names[-1], *faces])
            self.pieces.setdefault(piece, []).append(wall)
            for name in (*faces, *names, BOUNDARY):
                selected[name].append(piece)
        self.names: dict[str, Region] = {n: tuple(dict.fromkeys(p)) for n, p in selected.items()}
        self.removed = {
            name
            for primitive in title
            for wall in primitive.walls
            for name in wall_names(wall, title[primitive])
        } - set(self.names)

    def _faces(self, wall: Tile) -> list[str]:
        """The face of the bounding box that a wall lies on, if there is one."""
        if (level := wall.level) is None:
            return []
        side = level.direction > 0
        on_it = abs(level.position - self.bounds[level.axis][side]) <= self._resolution[level.axis]
        return [face_names(level.axis)[side]] if on_it else []
