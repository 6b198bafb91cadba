"""Domains and the points drawn in them."""

from flowpinn.geometry.ball import Ball
from flowpinn.geometry.box import Box, Parameters
from flowpinn.geometry.domain import (
    BOUNDARY,
    END,
    MARGIN,
    START,
    TIME,
    Domain,
    Region,
    Sample,
    face_names,
    with_coordinate,
)
from flowpinn.geometry.mesh import Mesh
from flowpinn.geometry.polygon import Polygon
from flowpinn.geometry.sampling import SAMPLERS, Sampler, Stream, random_stream
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.slit import Slit

__all__ = [
    "BOUNDARY",
    "END",
    "MARGIN",
    "SAMPLERS",
    "START",
    "TIME",
    "Ball",
    "Box",
    "Domain",
    "Mesh",
    "Parameters",
    "Polygon",
    "Region",
    "Sample",
    "Sampler",
    "Shape",
    "Slit",
    "Stream",
    "face_names",
    "random_stream",
    "with_coordinate",
]
