"""flowpinn's flows: Gauss-Newton on a small network, tuned for each problem."""

from functools import partial

import torch

import flowpinn as fp
from race.problems import PROBLEMS, trivial

_DEEP = partial(fp.HCPINN, width=16, depth=4)
SETUPS = {  # the model, the options of a start on few points if there is one, and of the rest
    "heat": (partial(fp.HCPINN, width=14), [{"points": 1024}]),
    "convection": (
        partial(fp.ResPINN, width=32, blocks=1),
        [{"steps": 30, "points": 512}, {"damping": 1e-10}],
    ),
    "allen_cahn_case2": (
        partial(fp.ResPINN, width=16, blocks=4, activation="tanh"),
        [{"steps": 45, "points": 512}, {"damping": 1e-10, "points": 3072, "resampling": fp.RAD()}],
    ),
    "schrodinger": (_DEEP, [{"steps": 15, "points": 256}, {"damping": 1e-9, "points": 1024}]),
    "kuramoto_sivashinsky": (_DEEP, [{"steps": 60, "points": 768}, {"damping": 1e-10}]),
}


def warm_up():
    fp.solve(trivial(), partial(fp.ResPINN, width=4, blocks=1), fp.GaussNewton(1, points=32))


def run(problem, log):
    build, stages = SETUPS[problem]
    problem = PROBLEMS[problem]()
    model = build(problem)

    @torch.no_grad()
    def predict(points):
        return model(torch.from_numpy(points))

    class Looking(fp.GaussNewton):
        def start(self, objective):
            stepper = super().start(objective)
            step = stepper.step

            def step_and_look(batch):
                loss = step(batch)
                log.look(predict)
                return loss

            stepper.step = step_and_look
            return stepper

    fp.solve(problem, model, [Looking(**options) for options in stages], progress=False)
    log.look(predict, always=True)
