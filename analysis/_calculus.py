"""Small numerical tools that are independent of the library."""

import numpy as np
import torch


def slope(x, y):
    """The exponent p of y ∝ x^p, by least squares."""
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def by(values, variable):
    """The derivative of pointwise values by one of their inputs."""
    return torch.autograd.grad(values.sum(), variable, create_graph=True)[0]


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def linear_layers(module):
    return [layer for layer in module.modules() if hasattr(layer, "weight")]


def lipschitz_bound(field):
    """For a chain of linear maps and activations of slope at most 1."""
    return np.prod([torch.linalg.matrix_norm(m.weight, 2).item() for m in linear_layers(field)])
