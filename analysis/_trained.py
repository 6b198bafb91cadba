"""An MLP and a ResPINN with the same layers and first weights, trained alike.

As in the paper's Figure 1, they differ only by a skip around every two layers. They are far
smaller than the paper's, and trained by Gauss-Newton, so that a study takes about a minute.
"""

import flowpinn as fp

WIDTH, BLOCKS, STEPS = 14, 3, 60


def trained_pair(problem, report):
    models = {
        "MLP": fp.MLP(problem, width=WIDTH, depth=1 + 2 * BLOCKS),
        "ResPINN": fp.ResPINN(problem, width=WIDTH, blocks=BLOCKS, layers=2),
    }
    for name, model in models.items():
        solution = fp.solve(problem, model, fp.GaussNewton(report.options.steps, points=2048))
        report.note(f"{name}: relative L2 error {solution.errors()['u'].l2:.1e}")
    return models


def listed(values):
    return ", ".join(f"{value:.2g}" for value in values)
