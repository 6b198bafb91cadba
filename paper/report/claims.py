"""How runs decide a claim. The rules are the same for every claim, and the report states them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from report.runs import Runs, number

MARGIN = 3
"""Smaller ratios decide nothing: two published tables differ by more on one and the same model."""
UNSOLVED = 0.2
"""Two runs with larger errors have both failed, and tell nothing apart."""
RULES = (
    "A claim is a list of comparisons of the L2 error off the grid. One side wins if its error is "
    f"{MARGIN} times smaller; with several seeds, if its median is and the seeds' ranges do not "
    "overlap. “As good as” needs only that the other side is not that much better, and “essential” "
    "fails if a run does as well without. A comparison is undecided if both errors are over "
    f"{UNSOLVED}, or if equal steps were meant and the clock stopped the worse side at under half "
    "of the other's evaluations. One comparison against a claim contradicts it. It is supported "
    "if all its cells were run, none is against it and over half are for it. Otherwise our runs "
    "cannot tell."
)


class Finding(NamedTuple):
    outcome: Literal["for", "against", "undecided", "not run"]
    subject: str
    detail: str = ""


@dataclass(frozen=True)
class Claim:
    statement: str
    findings: tuple[Finding, ...]

    @staticmethod
    def of(statement: str, findings: Iterable[Finding]) -> "Claim":
        return Claim(statement, tuple(findings))

    @property
    def counts(self) -> Counter[str]:
        return Counter(finding.outcome for finding in self.findings)

    @property
    def verdict(self) -> str:
        if self.counts["against"]:
            return "contradicted"
        is_shown = not self.counts["not run"] and 2 * self.counts["for"] > len(self.findings)
        return "supported" if is_shown else "cannot tell"


def better(subject: str, first: Runs, second: Runs, equal_time: bool = False) -> Finding:
    """The first has the smaller error."""
    if unclear := _unclear(subject, first, second, equal_time):
        return unclear
    outcome = "for" if _wins(first, second) else "against" if _wins(second, first) else "undecided"
    return Finding(outcome, subject, _errors(first, second))


def essential(subject: str, with_it: Runs, without: Runs) -> Finding:
    """As `better`, but it is against the claim if a run without it merely does as well."""
    if unclear := _unclear(subject, with_it, without, equal_time=False):
        return unclear
    finding = better(subject, with_it, without)
    return finding._replace(outcome="against") if without.error <= with_it.error else finding


def no_worse(subject: str, first: Runs, second: Runs, equal_time: bool = False) -> Finding:
    """The first is about as accurate as the second, or more so."""
    if unclear := _unclear(subject, first, second, equal_time):
        return unclear
    is_near = first.error < MARGIN * second.error
    outcome = "for" if is_near else "against" if _wins(second, first) else "undecided"
    return Finding(outcome, subject, _errors(first, second))


def _wins(winner: Runs, loser: Runs) -> bool:
    return MARGIN * winner.error <= loser.error and max(winner.errors()) < min(loser.errors())


def _unclear(subject: str, first: Runs, second: Runs, equal_time: bool) -> Finding | None:
    if first.lack or second.lack:
        return Finding("not run", subject)
    best, worst = sorted([first, second], key=lambda runs: runs.error)
    is_starved = worst.ran_out_of_time and 2 * worst.evaluations < best.evaluations
    if best.error > UNSOLVED or (is_starved and not equal_time):
        return Finding("undecided", subject, _errors(first, second))
    return None


def _errors(first: Runs, second: Runs) -> str:
    return f"{number(first.error, 2)} against {number(second.error, 2)}"
