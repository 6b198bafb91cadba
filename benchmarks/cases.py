"""The accuracy targets. As a script, this runs one case that is not a `flowpinn solve`."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import flowpinn as fp


@dataclass(frozen=True)
class Case:
    """Without `solve`, a function of the seed, the case is `flowpinn solve NAME`."""

    name: str
    target: float
    seconds: int
    solve: Callable[[int], fp.Solution] | None = None
    seeds: tuple[int, ...] = (0, 1, 2)
    gigabytes: float = 2
    at: dict[str, float] = field(default_factory=dict)

    def command(self, seed: int, folder: str) -> list[str]:
        if self.solve is None:
            arguments = ["solve", self.name, "--seed", str(seed), "--out", folder]
            return [sys.executable, "-m", "flowpinn", *arguments]
        return [sys.executable, __file__, self.name, str(seed), folder]


def untuned(make_problem):
    return lambda seed: fp.solve(make_problem(), seed=seed)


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
        Case("convection", 1e-5, 60),
        Case("reaction", 1e-5, 60),
        Case("wave", 1e-6, 60),
        Case("heat", 1e-8, 60),
        Case("untuned-convection", 1e-4, 60, untuned(fp.catalog.convection)),
        Case("untuned-reaction", 1e-4, 60, untuned(fp.catalog.reaction)),
        Case("untuned-wave", 1e-4, 60, untuned(fp.catalog.wave)),
        Case("untuned-heat", 1e-4, 60, untuned(fp.catalog.heat)),
        Case("mlp-heat", 1e-5, 30, preset(fp.MLP, fp.catalog.heat, seconds=10)),
        Case("respinn-heat", 1e-5, 30, preset(fp.ResPINN, fp.catalog.heat, seconds=10)),
        Case("opinn-heat", 1e-5, 30, preset(fp.OPINN, fp.catalog.heat, seconds=20)),
        Case("opinn-convection", 1e-4, 300, preset(fp.OPINN, fp.catalog.convection, seconds=45)),
        Case("hcpinn-heat", 1e-5, 30, preset(fp.HCPINN, fp.catalog.heat, seconds=10)),
        stiff("allen_cahn_case1", 8e-5, 300),
        stiff("allen_cahn_case2", 1e-5, 300),
        stiff("cahn_hilliard", 1e-4, 600),
        stiff("kuramoto_sivashinsky", 3e-5, 300),
        stiff("gray_scott", 1e-6, 120),
        stiff("schrodinger", 3e-7, 120),
        *(
            stiff(f"advection-c{c}", 2e-5, 120, recipe("advection", c=c), (0,))
            for c in (30, 40, 50, 60)
        ),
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
