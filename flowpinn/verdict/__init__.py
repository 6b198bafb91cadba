"""Whether a model solves its problem, by one set of tests for every kind of model."""

from flowpinn.verdict.conclusion import conclude
from flowpinn.verdict.noise import split_noise
from flowpinn.verdict.outcome import Reason, Verdict
from flowpinn.verdict.readings import TOLERANCE, Reading, Readings, ResidualMonitor
from flowpinn.verdict.subject import Subject
from flowpinn.verdict.uncertainty import Uncertainty
from flowpinn.verdict.variations import Variations

__all__ = [
    "TOLERANCE",
    "Reading",
    "Readings",
    "Reason",
    "ResidualMonitor",
    "Subject",
    "Uncertainty",
    "Variations",
    "Verdict",
    "conclude",
    "split_noise",
]
