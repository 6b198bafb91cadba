"""Time the everyday jobs of own/jobs.py, and write their table in docs/benchmarks.md.

    python benchmarks/jobs.py              run those that have no recorded result
    python benchmarks/jobs.py volterra     run these again

A time is that of the whole job, from stating the problem to its figures. Run nothing else beside.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

from own import jobs
from pages import markdown, marked, replace_table, short
from process import commit

RESULTS = Path(__file__).parent / "results" / "jobs.json"
GROWTH = 3  # times the seconds, that ten times the triangles may take
TARGETS = {  # the job, the limit of each figure or of all, and the seconds
    "plate_with_hole": (jobs.plate_with_hole, 1e-6, 10),
    "l_membrane": (jobs.l_membrane, 1e-7, 20),
    "hydrogen": (jobs.hydrogen, 1e-7, 20),
    "cylinder_drag": (jobs.cylinder_drag, {"drag": 1e-4, "lift": 1e-2}, 60),
    "conjugate_heat": (jobs.conjugate_heat, 1e-6, 20),
    "fokker_planck": (jobs.fokker_planck, 1e-8, 5),
    "volterra": (jobs.volterra, 1e-8, 5),
    "fredholm": (jobs.fredholm, 1e-8, 5),
    "growing_film": (jobs.growing_film, 1e-5, None),
    "diode": (jobs.diode, 1e-2, None),
    "hidden_load": (jobs.hidden_load, 2, None),
    "stl_part": (jobs.stl_part, 1e-3, 120),
    "stl_part_10x": (partial(jobs.stl_part, 500_000), 1e-3, None),
}


def recorded():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def row(name, results):
    (_, limits, seconds), result = TARGETS[name], results[name]
    seconds = round(GROWTH * results["stl_part"]["seconds"]) if name.endswith("10x") else seconds
    limits = limits if isinstance(limits, dict) else dict.fromkeys(result["figures"], limits)
    is_met = result["converged"] and all(result["figures"][key] <= limits[key] for key in limits)
    is_met &= seconds is None or result["seconds"] <= seconds
    return [
        marked(f"`{name}`", is_met),
        ", ".join(f"{key} {short(figure)}" for key, figure in result["figures"].items()),
        f"{result['seconds']:.1f} s",
        "yes" if result["converged"] else "no",
    ]


def table():
    results = recorded()
    rows = [row(name, results) for name in TARGETS if name in results]
    return markdown(["Job", "Errors", "Time", "Converged"], rows)


def main(names):
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"Unknown jobs {sorted(unknown)}. Choose from {', '.join(TARGETS)}.")
    for name in names or [name for name in TARGETS if name not in recorded()]:
        began = time.perf_counter()
        figures, converged = TARGETS[name][0]()
        result = {"commit": commit(), "seconds": round(time.perf_counter() - began, 2)}
        results = recorded() | {name: result | {"figures": figures, "converged": converged}}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        print(*row(name, results), flush=True)
    replace_table("benchmarks.md", table())


if __name__ == "__main__":
    main(sys.argv[1:])
