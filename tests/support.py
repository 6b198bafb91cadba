"""Models, problems and oracles that several test files use."""

import math
import pickle
from functools import partial

import numpy as np
import torch
from matplotlib import image
from torch import nn

import flowpinn as fp
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective

PI = math.pi

FIXED_STEP_MODELS = {
    "mlp-tanh": partial(fp.MLP, width=5, activation="tanh", embedding="raw"),
    "mlp-wavelet": partial(fp.MLP, width=5, activation="wavelet", embedding="fourier"),
    "res-sine": partial(fp.ResPINN, width=5, layers=2, alpha=0.5),
    "res-tied": partial(fp.ResPINN, width=5, blocks=3, tied=True, activation="wavelet"),
    "res-linear-encoder": partial(fp.ResPINN, width=5, linear_encoder=True),
    "hard": partial(fp.HCPINN, width=4, modes=2, dirichlet=False),
    "ode-euler": partial(fp.OPINN, width=4, method="euler", steps=3, sees_depth=False),
    "ode-midpoint": partial(fp.OPINN, width=4, method="midpoint", activation="wavelet"),
    "ode-rk4": partial(fp.OPINN, width=4, method="rk4", activation="tanh", horizon=0.7),
}


def growth(end):
    conditions = {"growth": fp.Equation(lambda u, u_t: u_t - u), "start": fp.Initial(u=1)}
    return fp.Problem(fp.Box(t=(0, end)), ["u"], conditions, reference=lambda t: torch.exp(t))


def mixed_system():
    """Every kind of condition and of name, on two coupled fields."""
    return fp.Problem(
        fp.Box(t=(1, 1.5), x=(-1, 2), y=(0, 1)),
        fields=["u", "v"],
        conditions={
            "system": fp.Equation(
                lambda u, v, u_t, v_t, lap_u, v_xy, v_yy: (u_t - lap_u + u * v, v_t + v_xy - v_yy)
            ),
            "start": fp.Initial(u=lambda x, y: x * torch.cos(2 * PI * y), v=1),
            "left": fp.Dirichlet("x_min", u=lambda t: t),
            "right": fp.Neumann("x_max", u=0.5),
            "both": fp.Robin("boundary", v=(2, lambda t: t, lambda u: u**2)),
            "wrap": fp.Periodic("y"),
        },
    )


def points_in(problem, count, seed=0):
    return problem.domain.sample((), count, Sampler(random_stream(Stream.PROBE, seed))).points


def stated(domain, fields, conditions, reference=None, **options):
    named = {f"c{at}": condition for at, condition in enumerate(conditions)}
    return fp.Problem(domain, fields, named, reference=reference, **options)


def true_error(solution):
    """Of the worst field, over its spread; or over its level, if it is constant."""
    problem = solution.problem
    points = points_in(problem, 2048, seed=1)
    found = solution(**dict(zip(problem.axes, points.T, strict=True)))
    return max(
        ((found[name] - exact).square().mean().sqrt() / (exact.std() or exact[0].abs() or 1)).item()
        for name, exact in problem.reference_values(points).items()
    )


def assert_survives_saving_and_pickling(solution, problem, folder):
    """`problem` is the solution's, stated anew."""
    solution.save(folder / "u")
    for again in (fp.load(folder / "u", problem), pickle.loads(pickle.dumps(solution))):
        assert again.converged
        assert true_error(again) == true_error(solution)


def readings(exact, count, noise, seed=0, **bounds):
    rng = np.random.default_rng(seed)
    places = {axis: torch.from_numpy(rng.uniform(*ends, count)) for axis, ends in bounds.items()}
    values = exact(**places) + torch.from_numpy(rng.normal(0, noise, count))
    return fp.Data(places | {"u": values}, noise=noise or None)


def objective_and_batch(problem, model, count=4):
    objective = balanced_objective(problem, Network(model))
    return objective, objective.draw(count, count, Sampler(random_stream(Stream.PROBE)))


def autograd_derivative(function, points, index):
    """∂^index of each output by plain nested autograd, sharing no code with the library."""
    points = points.clone().requires_grad_()
    columns = []
    for column in function(points).unbind(dim=1):
        for axis, order in enumerate(index):
            for _ in range(order):
                column = torch.autograd.grad(column.sum(), points, create_graph=True)[0][:, axis]
        columns.append(column)
    return torch.stack(columns, dim=1)


def relative(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def is_coloured(picture):
    """Whether anything was plotted. Axes and text alone are grey."""
    return (np.ptp(image.imread(picture)[..., :3], axis=2) > 0.2).mean() > 0.002


def weights_of(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().clone()


class Formula(nn.Module):
    """A function of the coordinates as a model without weights."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, points):
        result = self.function(*points.unbind(dim=1))
        return torch.stack(result if isinstance(result, tuple) else [result], dim=1)


class Opaque(nn.Module):
    """Hides a built-in model, so that it is treated as a user's own."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, points):
        return self.inner(points)


def own_module(inputs=2, outputs=1, activation=nn.Tanh, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = [nn.Linear(inputs, 10), activation(), nn.Linear(10, 10), activation()]
        return nn.Sequential(*layers, nn.Linear(10, outputs)).double()


def press_ctrl_c(patch, owner, name):
    """Interrupt the first call of a function."""
    presses, function = [KeyboardInterrupt], getattr(owner, name)

    def interrupted(*arguments, **options):
        if presses:
            raise presses.pop()
        return function(*arguments, **options)

    patch.setattr(owner, name, interrupted)
