"""The five targets, all on the clock without start-up."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from race.contestants import FLOW_PROBLEMS
from race.equations import EQUATIONS
from race.problems import scored_levels
from race.timings import WITHOUT, lasting, quickest, sooner


@dataclass(frozen=True)
class Target:
    """A claim about the records of some problems in one race.

    Attributes:
        column: the title of its ratios in that race's table.
        ratio: from a problem's name, its looks and a clock to how many times sooner we are, or to
            None where the peers reach nothing to compare with.
        judge: from the ratios by problem to what was measured, in words, and whether it is enough.
    """

    claim: str
    column: str
    race: str
    problems: tuple[str, ...]
    ratio: Callable
    judge: Callable

    def ratios(self, records, clock=WITHOUT):
        found = {n: self.ratio(n, records[n], clock) for n in self.problems if n in records}
        return {name: ratio for name, ratio in found.items() if ratio is not None}


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 100 else f"{ratio:.2g}×" if ratio < 1 else f"{ratio:.1f}×"


def _geometric_mean(ratios):
    return math.prod(ratios) ** (1 / len(ratios))


def _against_trained(ours, peers, timed, _, looks, clock):
    return min(sooner(looks[ours], looks[peer], timed, clock) for peer in peers)


def _against_solvers(peers, levels, name, looks, clock):
    """The geometric mean over the levels that any of the peers reaches, against the quickest."""
    theirs = [look for peer in peers for look in looks[peer]]
    reached = [e for e in levels or scored_levels(name) if math.isfinite(quickest(theirs, e))]
    ratios = [quickest(theirs, e, clock) / quickest(looks["flowpinn"], e, clock) for e in reached]
    return _geometric_mean(ratios) if ratios else None


def _everywhere(wanted, ratios):
    worst, met = min(ratios, key=ratios.get), sum(ratio >= wanted for ratio in ratios.values())
    words = f"met on {met} of {len(ratios)}; the least is {times(ratios[worst])}, on `{worst}`"
    return words, met == len(ratios)


def _in_the_mean(wanted, ratios):
    mean = _geometric_mean(ratios.values())
    return f"{times(mean)} on the {len(ratios)} where a peer reaches a level", mean >= wanted


def _level_and_ahead(ratios):
    mean, ahead = _geometric_mean(ratios.values()), sum(ratio >= 2 for ratio in ratios.values())
    return f"{times(mean)} on {len(ratios)}, and 2× on {ahead}", mean >= 1 and ahead >= 3


_ALL, _NATURAL = tuple(EQUATIONS), ("jinns", "scimba")
_STEADY = tuple(n for n in _ALL if not EQUATIONS[n].start and 1e-6 in scored_levels(n))
TARGETS = [
    Target(
        "DeepXDE's final error 200× sooner, on every problem",
        "Sooner than DeepXDE",
        "trained",
        _ALL,
        partial(_against_trained, "flowpinn", ["DeepXDE"], quickest),
        partial(_everywhere, 200),
    ),
    Target(
        "That of jinns and of scimba 20× sooner, on every problem",
        "Sooner than jinns and scimba",
        "trained",
        _ALL,
        partial(_against_trained, "flowpinn", _NATURAL, quickest),
        partial(_everywhere, 20),
    ),
    Target(
        "2× sooner than the better of fastlsq and pyrfm, in the geometric mean",
        "Sooner than fastlsq and pyrfm",
        "quick",
        _ALL,
        partial(_against_solvers, ["fastlsq", "pyrfm"], None),
        partial(_in_the_mean, 2),
    ),
    Target(
        "To 1e-6 on steady problems, level with NGSolve in the geometric mean, and 2× on three",
        "Sooner than NGSolve to 1e-6",
        "quick",
        _STEADY,
        partial(_against_solvers, ["NGSolve"], [1e-6]),
        _level_and_ahead,
    ),
    Target(
        "Flows alone 3× sooner than jinns and scimba, on five problems",
        "Flows sooner than those two",
        "trained",
        FLOW_PROBLEMS,
        partial(_against_trained, "flows", _NATURAL, lasting),
        partial(_everywhere, 3),
    ),
]
