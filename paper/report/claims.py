"""How runs decide a claim. The rules are the same for every claim, and the report states them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from report.runs import Runs, number

MARGIN = 3
"""Smaller ratios decide nothing: two published tables differ by more on one and the same model."""
UNSOLVED = 0.2
"""Two runs with larger errors have both failed, and tell nothing apart."""
RULES = (
    "A claim is a list of comparisons of the L2 error off the grid. A comparison is for it if the "
    f"claimed side's error is {MARGIN} times smaller, against it if the other's is, and leans for "
    "it if the claimed side is ahead by less. With several seeds that holds of medians, and a "
    "win with overlapping ranges only leans. “As good as” needs only that the other side is not "
    "that much better, and “essential” fails if a run does as well without. A comparison is "
    f"undecided if both errors are over {UNSOLVED}, or if equal steps were meant and the clock "
    "stopped the worse side at under half of the other's evaluations. One comparison against a "
    "claim contradicts it. It is supported if over half are for it and all the rest lean for it. "
    "Otherwise our runs cannot tell."
)

Outcome: TypeAlias = Literal["for", "leaning for", "against", "undecided", "failed", "not run"]


class Finding(NamedTuple):
    outcome: Outcome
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
        clear, leaning = self.counts["for"], self.counts["leaning for"]
        is_shown = clear + leaning == len(self.findings) and clear > leaning
        return "supported" if is_shown else "cannot tell"


def lacking(subject: str, *entries: Runs) -> Finding | None:
    """The finding if any of these has no figure."""
    lacks = {runs.lack for runs in entries if runs.lack}
    return Finding("failed" if "failed" in lacks else "not run", subject) if lacks else None


def better(subject: str, first: Runs, second: Runs, equal_time: bool = False) -> Finding:
    """The first has the smaller error."""
    if unclear := _unclear(subject, first, second, equal_time):
        return unclear
    if first.error < second.error:
        outcome = "for" if _wins(first, second) else "leaning for"
    else:
        outcome = "against" if _wins(second, first) else "undecided"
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


def reproduces(subject: str, runs: Runs, published: float, is_full_size: bool) -> Finding:
    """The error is within the margin of the published one. A smaller run may well miss it."""
    if lack := lacking(subject, runs):
        return lack
    miss: Outcome = "against" if is_full_size else "undecided"
    detail = f"{number(runs.error, 2)} against {number(published, 2)} published"
    return Finding("for" if runs.error < MARGIN * published else miss, subject, detail)


def _wins(winner: Runs, loser: Runs) -> bool:
    return MARGIN * winner.error <= loser.error and max(winner.errors()) < min(loser.errors())


def _unclear(subject: str, first: Runs, second: Runs, equal_time: bool) -> Finding | None:
    if lack := lacking(subject, first, second):
        return lack
    best, worst = sorted([first, second], key=lambda runs: runs.error)
    is_starved = worst.ran_out_of_time and 2 * worst.evaluations < best.evaluations
    if best.error > UNSOLVED or (is_starved and not equal_time):
        return Finding("undecided", subject, _errors(first, second))
    return None


def _errors(first: Runs, second: Runs) -> str:
    return f"{number(first.error, 2)} against {number(second.error, 2)}"
