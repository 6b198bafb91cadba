"""The paper's setting for its Hessians and kernels: u = h(t, x)ᵀθ on a periodic heat equation."""

import math

import torch
from _calculus import by

import flowpinn as fp

PROBLEM = fp.Problem(
    fp.Box(t=(0, 1), x=(0, 2 * math.pi)),
    fields=["u"],
    conditions={
        "heat": fp.Equation(lambda u_t, u_xx: u_t - u_xx),
        "start": fp.Initial(u=lambda x: torch.sin(x)),
        "wrap": fp.Periodic("x"),
    },
)


def linear_model(hard, features=8, seed=0):
    """One layer of tanh features, of which only the output weights θ train; φ = t if `hard`."""
    output = fp.HardConstraints(PROBLEM, decay=1, ramp="linear", initial=hard, scaled=False)
    model = fp.MLP(PROBLEM, width=features, depth=1, activation="tanh", output=output, seed=seed)
    model.requires_grad_(False).head.weight.requires_grad_()
    return model


def features_and_images(model, points):
    """B = h and A = h_t - h_xx at the points, each `(N, features)`, by plain autograd."""
    t, x = (torch.tensor(column, requires_grad=True) for column in points.T)
    features = model.encode(torch.stack([t, x], dim=1))
    images = torch.stack([by(h, t) - by(by(h, x), x) for h in features.T], dim=1)
    return features.detach().numpy(), images.detach().numpy()
