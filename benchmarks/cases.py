"""The accuracy targets of flows. As a script, this runs one case."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import flowpinn as fp


@dataclass(frozen=True)
class Case:
    """A target for the error and the time of `solve`, which is a function of the seed."""

    name: str
    target: float
    seconds: int
    solve: Callable[[int], fp.Solution]
    seeds: tuple[int, ...] = (0, 1, 2)
    gigabytes: float = 2
    at: dict[str, float] = field(default_factory=dict)

    def command(self, seed: int, folder: str) -> list[str]:
        return [sys.executable, __file__, self.name, str(seed), folder]


def preset(make_model, make_problem, seconds):
    def solve(seed):
        problem = make_problem()
        return fp.solve(problem, make_model(problem, seed=seed), seed=seed, seconds=seconds)

    return solve


def recipe(name, **parameters):
    return partial(fp.catalog.ENTRIES[name].solve, **parameters)


stiff = partial(Case, gigabytes=4)

CASES = {
    case.name: case
    for case in [
        Case("mlp-heat", 1e-5, 30, preset(fp.MLP, fp.catalog.heat, seconds=10)),
        Case("respinn-heat", 1e-5, 30, preset(fp.ResPINN, fp.catalog.heat, seconds=10)),
        Case("opinn-heat", 1e-5, 30, preset(fp.OPINN, fp.catalog.heat, seconds=20)),
        Case("opinn-convection", 1e-4, 300, preset(fp.OPINN, fp.catalog.convection, seconds=45)),
        Case("hcpinn-heat", 1e-5, 30, preset(fp.HCPINN, fp.catalog.heat, seconds=10)),
        *(
            stiff(f"allen_cahn_2d-t{t}", target, 1200, recipe("allen_cahn_2d"), (0,), at={"t": t})
            for t, target in ((0.5, 8e-5), (1, 1.3e-4))
        ),
    ]
}

if __name__ == "__main__":
    name, seed, folder = sys.argv[1:]
    solution = CASES[name].solve(int(seed))
    errors = {key: {"l2": e.l2} for key, e in solution.errors(**CASES[name].at).items()}
    metrics = {"converged": solution.converged, "errors": errors}
    Path(folder, "metrics.json").write_text(json.dumps(metrics))
