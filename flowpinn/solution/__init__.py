"""The result of a solve: evaluation, errors, history, and files."""

from flowpinn.solution.history import History, Record, StageSummary, StopReason
from flowpinn.solution.solution import Errors, Solution, load

__all__ = ["Errors", "History", "Record", "Solution", "StageSummary", "StopReason", "load"]
