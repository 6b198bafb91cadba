"""Who runs in each of the two races, and why one is left out of a problem."""

from dataclasses import dataclass

from race.equations import EQUATIONS


@dataclass(frozen=True)
class Race:
    """Its libraries, and the seconds that each has for a run, or for each rung of a ladder."""

    libraries: tuple[str, ...]
    seconds: float


RACES = {
    # That is about three times as long as flowpinn needs for 1e-9 on the hardest problem.
    "quick": Race(("flowpinn", "fastlsq", "pyrfm", "NGSolve", "SciPy", "spectral"), 10),
    # This one takes an hour as it is.
    "trained": Race(("flowpinn", "flows", "DeepXDE", "jinns", "scimba"), 60),
}
OURS = ("flowpinn", "flows", "spectral")
FLOW_PROBLEMS = ("heat", "convection", "allen_cahn_case2", "schrodinger", "kuramoto_sivashinsky")


def why_not(library, name):
    """The reason that a library has no result on a problem, or None if it runs."""
    equation = EQUATIONS[name]
    if library == "flows" and name not in FLOW_PROBLEMS:
        return "they are tuned for five problems only"
    if library == "NGSolve" and equation.start:
        return "it is entered on steady problems only, though it can march in time"
    if library == "SciPy" and not equation.start and len(equation.box) > 1:
        return "it has no solver for steady problems in a plane"
    if library == "spectral" and (not equation.start or equation.guesses):
        return "it solves only periodic problems in time, without unknowns"
    return None
