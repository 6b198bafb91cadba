"""Domains and the points drawn in them."""

from flowpinn.geometry.box import Box
from flowpinn.geometry.domain import BOUNDARY, END, START, TIME, Domain, Region, Sample
from flowpinn.geometry.sampling import SAMPLERS, Sampler, Stream, random_stream

__all__ = [
    "BOUNDARY",
    "END",
    "SAMPLERS",
    "START",
    "TIME",
    "Box",
    "Domain",
    "Region",
    "Sample",
    "Sampler",
    "Stream",
    "random_stream",
]
