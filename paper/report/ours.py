"""The section on our own experiment."""

from itertools import product
from statistics import geometric_mean

from experiments import ours
from experiments.cell import Scale
from report import figures
from report.claims import Claim, better, no_worse
from report.document import Document, spoken
from report.runs import Runs, number
from sweep.store import Store

Entries = dict[tuple[str, str, str, str], Runs]
"""By problem, model, conditions and optimiser."""


def write(document: Document, store: Store, scale: Scale) -> None:
    choices = product(ours.PROBLEMS, ours.MODELS, ours.CONDITIONS, ours.OPTIMISERS)
    entries = {c: Runs.of(store, (ours.cell(scale, *c, s) for s in ours.SEEDS)) for c in choices}
    config = ours.architectures(scale)[0].config
    document.heading("Architecture under a strong optimiser", level=1)
    document.text(
        "Neither paper tried Gauss-Newton. Here an MLP of five sine layers of width "
        f"{config.width}, the same layers as two residual blocks, and one wider block under one "
        f"RK4 step (O-PINN) each get {config.core_seconds:g} s of one core, float64 and "
        f"{config.points:,} points, with seeds {', '.join(map(str, ours.SEEDS))}. All have the "
        "library's scaling, initialisation, periodic features and term weights. Soft leaves the "
        "initial and wall values to the loss, and hard builds them in, by the library's ansatz and "
        "not the printed one. L-BFGS keeps its points; Gauss-Newton draws new ones at each step."
    )
    panels = {
        spoken(problem): {
            f"{optimiser}, {conditions}": {
                model: entries[problem, model, conditions, optimiser] for model in ours.MODELS
            }
            for optimiser, conditions in product(ours.OPTIMISERS, ours.CONDITIONS)
        }
        for problem in ours.PROBLEMS
    }
    document.figure(figures.seeds_by_model(panels), f"Each dot is one seed, at {scale} scale.")
    _table(document, entries)
    document.heading("What the runs show")
    if not any(runs.lack for runs in entries.values()):
        document.text(_effects(entries))
    for claim in _claims(entries):
        document.claim(claim)


def _table(document: Document, entries: Entries) -> None:
    def cells(runs: Runs) -> list[str]:
        if runs.lack:
            return [runs.lack, "", ""]
        span = " – ".join(number(end(runs.errors()), 1) for end in (min, max))
        return [number(runs.error), span, f"{runs.evaluations:,.0f}"]

    rows = []
    for problem, model, conditions in product(ours.PROBLEMS, ours.MODELS, ours.CONDITIONS):
        pair = [entries[problem, model, conditions, optimiser] for optimiser in ours.OPTIMISERS]
        weights = next((f"{r['weights']:,}" for runs in pair for r in runs.finished), "")
        row = [spoken(problem), f"{model}, {conditions}", weights]
        rows.append(row + [text for runs in pair for text in cells(runs)])
    columns = [c for o in ours.OPTIMISERS for c in (f"{o}\nmedian L2", "range", "evalu-\nations")]
    document.table(["problem", "model", "weights", *columns], rows, labels=2)


def _effects(entries: Entries) -> str:
    def gain(place: int, before: str, after: str, optimiser: str | None = None) -> str:
        ratios = [
            runs.error / entries[*key[:place], after, *key[place + 1 :]].error
            for key, runs in entries.items()
            if key[place] == before and optimiser in (None, key[3])
        ]
        return f"{float(f'{geometric_mean(ratios):.2g}'):,g}"

    sentences = [
        f"Under {optimiser}, going from the MLP to ResPINN divides it by "
        f"{gain(1, 'MLP', 'ResPINN', optimiser)}, to O-PINN by "
        f"{gain(1, 'MLP', 'O-PINN', optimiser)}, and from soft to hard conditions by "
        f"{gain(2, 'soft', 'hard', optimiser)}."
        for optimiser in ours.OPTIMISERS
    ]
    return (
        "As a geometric mean over everything else, going from L-BFGS to Gauss-Newton divides the "
        f"median error by {gain(3, *ours.OPTIMISERS)}. {' '.join(sentences)}"
    )


def _claims(entries: Entries) -> list[Claim]:
    weak, strong = ours.OPTIMISERS
    settings = list(product(ours.PROBLEMS, ours.CONDITIONS))
    networks = list(product(ours.PROBLEMS, ours.MODELS))
    claims = [
        Claim.of(
            "Gauss-Newton beats L-BFGS on every network.",
            (
                better(
                    f"{spoken(p)}, {m}, {c}", entries[p, m, c, strong], entries[p, m, c, weak], True
                )
                for (p, m), c in product(networks, ours.CONDITIONS)
            ),
        ),
        Claim.of(
            "A plain, soft MLP under Gauss-Newton beats every network under L-BFGS.",
            (
                better(
                    f"{spoken(p)}, {m}, {c}",
                    entries[p, "MLP", "soft", strong],
                    entries[p, m, c, weak],
                    True,
                )
                for (p, m), c in product(networks, ours.CONDITIONS)
            ),
        ),
    ]
    for o in ours.OPTIMISERS:
        claims += [
            Claim.of(
                f"Under {o}, {model} beats the MLP.",
                (
                    better(
                        f"{spoken(p)}, {c}", entries[p, model, c, o], entries[p, "MLP", c, o], True
                    )
                    for p, c in settings
                ),
            )
            for model in ours.MODELS[1:]
        ]
        hard = (
            better(f"{spoken(p)}, {m}", entries[p, m, "hard", o], entries[p, m, "soft", o], True)
            for p, m in networks
        )
        claims.append(Claim.of(f"Under {o}, hard conditions beat soft ones.", hard))
    level = (
        no_worse(
            f"{spoken(p)}, {c}, {m}", entries[p, "MLP", c, strong], entries[p, m, c, strong], True
        )
        for (p, c), m in product(settings, ours.MODELS[1:])
    )
    return [
        *claims,
        Claim.of(f"Under {strong}, the MLP is as good as either residual flow.", level),
    ]
