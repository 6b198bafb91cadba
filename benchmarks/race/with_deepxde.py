"""DeepXDE on torch: Adam, then L-BFGS."""

import os
from functools import cache, partial

import numpy as np
import torch

from race.equations import EQUATIONS
from race.setup import Setup

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

SETUPS = {
    "heat": Setup((20, 20), pace=2, zoom=2, hard=True, points=256, options={"adam": 100}),
    "convection": Setup((24, 24), pace=60, zoom=0.5, hard=True, points=512, options={"adam": 2000}),
    "allen_cahn_case2": Setup((20,) * 4, "tanh", zoom=3, points=512, weight=100),
    "schrodinger": Setup(points=512),
    "kuramoto_sivashinsky": Setup((20,) * 4, "tanh", zoom=10, hard=True, points=512),
}


class _Looking(dde.callbacks.Callback):
    def __init__(self, log):
        super().__init__()
        self._log = log

    def on_epoch_end(self):
        self._log.look(self.model.predict)


def _residuals(equation, points, values):
    @cache
    def d(field, by_t, by_x):
        if not by_t and not by_x:
            return values[:, field : field + 1]
        lower = d(field, by_t, by_x - 1) if by_x else d(field, by_t - 1, 0)
        return dde.grad.jacobian(lower, points, j=0 if by_x else 1)

    return equation.residuals(d)


def _start(equation, field, points):
    return equation.start(np, points[:, :1])[field]


def run(problem, log):
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    domain = dde.geometry.GeometryXTime(
        dde.geometry.Interval(*equation.span), dde.geometry.TimeDomain(0, equation.end)
    )
    starts = [
        dde.icbc.IC(domain, partial(_start, equation, field), lambda _, on: on, component=field)
        for field in range(0 if setup.hard else equation.fields)
    ]
    counts = {"num_domain": setup.points, "num_initial": 0 if setup.hard else setup.points // 8}
    data = dde.data.TimePDE(domain, lambda x, y: _residuals(equation, x, y), starts, **counts)
    network = dde.nn.FNN(setup.sizes(equation), setup.activation, "Glorot normal")
    # DeepXDE puts time last.
    log.points = log.points[:, ::-1].copy()
    network.apply_feature_transform(lambda x: setup.features(equation, torch, x.flip(-1)))
    network.apply_output_transform(lambda x, y: setup.fields(equation, torch, x.flip(-1), y))
    model = dde.Model(data, network)
    weights = [1.0] * equation.fields + [setup.weight] * len(starts)
    model.compile("adam", lr=2e-3, loss_weights=weights, verbose=0)
    model.train(setup.options.get("adam", 200), callbacks=[_Looking(log)], verbose=0)
    dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**9)
    dde.optimizers.LBFGS_options.update(iter_per_step=100, fun_per_step=10**9)
    # torch's L-BFGS skips updates with yᵀs under 1e-10, so a small loss would stall it.
    model.compile("L-BFGS", loss_weights=[1e10 * weight for weight in weights], verbose=0)
    model.train(callbacks=[_Looking(log)], verbose=0)
    log.look(model.predict, always=True)
