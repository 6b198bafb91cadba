"""DeepXDE on torch: Adam, then L-BFGS."""

import os
from functools import cache, partial

import numpy as np
import torch

from race.equations import EQUATIONS, TRIVIAL, lowered
from race.log import with_unknowns
from race.setup import Setup
from race.shapes import corners

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

# The first five come from up to ten short trials each, and the rest from one to four.
SETUPS = {
    "heat": Setup((20, 20), pace=2, zoom=2, hard=True, points=256, options={"adam": 100}),
    "convection": Setup((24, 24), pace=60, zoom=0.5, hard=True, points=512, options={"adam": 2000}),
    "allen_cahn_case2": Setup((20,) * 4, "tanh", zoom=3, points=512, weight=100),
    "schrodinger": Setup(points=512),
    "kuramoto_sivashinsky": Setup((20,) * 4, "tanh", zoom=10, hard=True, points=512),
    "burgers_1d": Setup((20,) * 4, "tanh", zoom=3, hard=True),
    "nist_analytic": Setup(zoom=3, hard=True, points=512),
    "nist_peak": Setup(activation="tanh", zoom=5, hard=True),
    "nist_wave_front": Setup(activation="tanh", zoom=2, hard=True, points=1024),
    "nist_oscillatory": Setup(activation="tanh", zoom=3, weight=1e6),
    "nist_corner": Setup(activation="tanh", points=1024, weight=1000),
    "nist_boundary_layer": Setup(activation="tanh", points=1024, weight=1),
    "four_holes": Setup(zoom=2, points=1024, weight=1000),
    "ns_2d_c": Setup(activation="tanh", zoom=2, hard=True, points=1024),
    "boundary_layer": Setup((20, 20), "tanh", hard=True, points=1024),
    "inverse_heat": Setup((20, 20), pace=2, zoom=2, hard=True, points=256),
}


class _Looking(dde.callbacks.Callback):
    def __init__(self, look):
        super().__init__()
        self._look = look

    def on_epoch_end(self):
        self._look()


def _reordered(equation, points):
    """Between our order of the axes and DeepXDE's, which puts time last."""
    return points[:, [1, 0]] if equation.start else points


def _residuals(equation, unknowns, points, values):
    @cache
    def d(field, *orders):
        if not any(orders):
            return values[:, field : field + 1]
        axis, lower = lowered(orders)
        return dde.grad.jacobian(d(field, *lower), points, j=1 - axis if equation.start else axis)

    def given(function):
        return function(torch, *_reordered(equation, points).detach().split(1, dim=1))

    return equation.residuals(d, given, *unknowns)


def _start(equation, field, points):
    return equation.start(np, points[:, :1])[field]


def _domain(equation):
    shapes = dde.geometry
    if equation.start:
        time, span = equation.box
        return shapes.GeometryXTime(shapes.Interval(*span), shapes.TimeDomain(*time))
    if len(equation.box) == 1:
        return shapes.Interval(*equation.box[0])
    if equation.notch:
        return shapes.Polygon(corners(equation))
    domain = shapes.Rectangle(*np.transpose(equation.box))
    for centre, radius in equation.holes:
        domain -= shapes.Disk(centre, radius)
    return domain


def _model(equation, setup, unknowns):
    """The model, and the weights of its losses."""
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    domain, conditions, counts = _domain(equation), [], {"num_domain": setup.points}
    if equation.start and not setup.hard:
        counts["num_initial"] = setup.points // 8
        conditions += [
            dde.icbc.IC(domain, partial(_start, equation, f), lambda _, on: on, component=f)
            for f in range(equation.fields)
        ]
    if known := setup.data(equation):
        conditions.append(dde.icbc.PointSetBC(_reordered(equation, known[0]), known[1]))
    kind = dde.data.TimePDE if equation.start else dde.data.PDE
    data = kind(domain, lambda x, y: _residuals(equation, unknowns, x, y), conditions, **counts)
    network = dde.nn.FNN(setup.sizes(equation), setup.activation, "Glorot normal")
    ours = partial(_reordered, equation)
    network.apply_feature_transform(lambda x: setup.features(equation, torch, ours(x)))
    network.apply_output_transform(lambda x, y: setup.fields(equation, torch, ours(x), y))
    return dde.Model(data, network), [1.0] * equation.fields + [setup.weight] * len(conditions)


def warm_up():
    model, _ = _model(TRIVIAL, Setup((4,), points=32), [])
    model.compile("adam", lr=1e-3, verbose=0)
    model.train(1, verbose=0)


def run(problem, log):
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    unknowns = [dde.Variable(guess, dtype=torch.float64) for guess in equation.guesses]
    model, weights = _model(equation, setup, unknowns)

    def predict(points):
        fields = model.predict(_reordered(equation, points))
        return with_unknowns(fields, [each.detach() for each in unknowns])

    options = {"external_trainable_variables": unknowns, "verbose": 0}
    looking = {"callbacks": [_Looking(partial(log.look, predict))], "verbose": 0}
    model.compile("adam", lr=2e-3, loss_weights=weights, **options)
    model.train(setup.options.get("adam", 200), **looking)
    dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**9)
    dde.optimizers.LBFGS_options.update(iter_per_step=100, fun_per_step=10**9)
    # torch's L-BFGS skips updates with yᵀs under 1e-10, so a small loss would stall it.
    model.compile("L-BFGS", loss_weights=[1e10 * weight for weight in weights], **options)
    model.train(**looking)
    log.look(predict, always=True)
