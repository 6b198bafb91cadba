"""The tables and the picture, from records of the looks by race, problem and library."""

import math

import numpy as np
from matplotlib.figure import Figure

from pages import markdown, short
from race.contestants import RACES, why_not
from race.equations import EQUATIONS
from race.problems import scored_levels
from race.targets import TARGETS, times
from race.timings import LEVELS, WITH, WITHOUT, best, quickest

_LIBRARIES = [*dict.fromkeys(each for race in RACES.values() for each in race.libraries)]


def _seconds(seconds):
    return "–" if math.isinf(seconds) else f"{float(f'{seconds:.2g}'):g}"


def _cell(name, looks, clock):
    """The seconds to each level that can be scored, and the best error if one is not reached."""
    if looks is None:
        return "n/a"
    found = [quickest(looks, level, clock) for level in scored_levels(name)]
    ending = f" ({short(best(looks))})" if looks and clock == WITHOUT else ""
    return " / ".join(map(_seconds, found)) + ending * math.isinf(found[-1])


def _times(race, records, clock):
    libraries = RACES[race].libraries
    targets = [each for each in TARGETS if each.race == race]
    ratios = [target.ratios(records, clock) for target in targets]

    def cells(name):
        if name not in records:
            return ["not run", *[""] * (len(libraries) + len(targets) - 1)]
        found = [_cell(name, records[name].get(library), clock) for library in libraries]
        return found + [times(each[name]) if name in each else "" for each in ratios]

    levels = " / ".join(short(level).replace(".0", "") for level in LEVELS)
    title = f"Seconds to {levels}, {'with' if clock == WITH else 'without'} start-up"
    header = [title, *libraries, *(target.column for target in targets)]
    return markdown(header, ([f"`{name}`", *cells(name)] for name in EQUATIONS))


def _verdict(target, records):
    if not (ratios := target.ratios(records)):
        return [target.claim, "", "not run"]
    words, met = target.judge(ratios)
    missing = sum(name not in records for name in target.problems)
    so_far = f" so far, with {missing} not run" if missing else ""
    return [target.claim, words, ("met" if met else "**missed**") + so_far]


def _left_out():
    for library in _LIBRARIES:
        if reasons := [reason for name in EQUATIONS if (reason := why_not(library, name))]:
            yield library, str(len(reasons)), "; ".join(dict.fromkeys(reasons))


def tables(records):
    verdicts = (_verdict(target, records[target.race]) for target in TARGETS)
    return [
        markdown(["Target, without start-up", "Measured", "Verdict"], verdicts),
        *(_times(race, records[race], clock) for race in RACES for clock in (WITHOUT, WITH)),
        markdown(["Marked n/a", "Problems", "Because"], _left_out()),
    ]


def _draw(ax, looks, **style):
    seconds, _, errors = np.reshape(sorted(looks), (-1, 3)).T
    ax.plot(seconds, np.fmin.accumulate(errors), drawstyle="steps-post", **style)


def picture(records):
    """The least error that each library has within a time. flowpinn has a curve from each race."""
    figure = Figure((13, 12), layout="constrained")
    panels = figure.subplots(math.ceil(len(EQUATIONS) / 4), 4, sharex=True, sharey=True).ravel()
    for ax, name in zip(panels, EQUATIONS, strict=False):
        found = records["trained"].get(name, {}) | records["quick"].get(name, {})
        for at, library in enumerate(_LIBRARIES):
            style = {"color": f"C{at}", "linewidth": 3 if library == "flowpinn" else 1.2}
            marker = "." if library in RACES["quick"].libraries else None
            _draw(ax, found.get(library, []), marker=marker, label=library, **style)
        again = records["trained"].get(name, {}).get("flowpinn", [])
        _draw(ax, again, color="C0", linestyle=":", label="flowpinn, in the trained race")
        ax.set(title=name, xlim=(1e-3, 150), ylim=(1e-12, 3), xscale="log", yscale="log")
        ax.grid(alpha=0.3)
    figure.supxlabel("seconds without start-up")
    figure.supylabel("relative L2 error")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=6, frameon=False)
    return figure
