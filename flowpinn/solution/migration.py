"""From the description in an older solution file to that of today's format."""

import re
from collections.abc import Mapping
from typing import Any

from flowpinn.verdict import Reason

# Formats 1 and 2 have the verdict's message alone. These are the words that tell them apart.
_REASONS = {
    "cannot determine": Reason.TOO_FEW_EQUATIONS,
    "needs a condition$": Reason.BARE_BOUNDARY,
    "more than the stated noise": Reason.MISFIT_OVER_NOISE,
    "does not look like noise": Reason.MISFIT_UNLIKE_NOISE,
    "noise cannot be recognised": Reason.TOO_FEW_ROWS,
    "do not determine": Reason.UNDETERMINED_UNKNOWN,
    "has not settled": Reason.UNSETTLED_UNKNOWN,
    "a condition is missing": Reason.UNDETERMINED_FIELD,
    "they are amplified": Reason.AMPLIFIED,
    "they put the error": Reason.LARGE_ERROR,
    "": Reason.LARGE_RESIDUAL,
}


def migrated(version: int, description: Mapping[str, Any]) -> dict[str, Any]:
    description = dict(description)
    if version < 2:  # it had only boxes, and no parameter axes or unknowns
        problem = description["problem"] | {"parameters": [], "unknowns": {}, "shape": None}
        description |= {"problem": problem, "unknowns": {}}
    if version < 3:
        verdict = dict(description["verdict"])
        doubt = verdict.get("doubt", "")
        reason = next(reason for words, reason in _REASONS.items() if re.search(words, doubt))
        verdict["reason"] = (Reason.CONVERGED if verdict.pop("converged") else reason).name
        description["verdict"] = verdict
    if version < 5:  # it had no unknown functions, and kept no covariance
        description |= {"spans": {}, "variations": None}
    return description
