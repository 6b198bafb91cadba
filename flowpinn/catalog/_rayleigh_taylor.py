import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy
from torch import Tensor

from flowpinn.catalog.computed import Computed
from flowpinn.catalog.entry import Entry, on_slow_features
from flowpinn.geometry import Box
from flowpinn.problem import Dirichlet, Equation, Initial, Periodic, Pin, Problem
from flowpinn.reference.buoyancy import RisingLayer
from flowpinn.training import GaussNewton
from flowpinn.transfer import to_device

_RAYLEIGH, _PRANDTL = 1e6, 0.71
_TIMES = (1.25, 9.25)
_GIVEN = ("u", "v", "theta")


def rayleigh_taylor() -> Problem:
    """A warm layer rises through a cold one, in Boussinesq flow at Ra = 10⁶.

    This is a stand-in, since the published problem's coefficients and start are in a file that was
    not available. Like that one, it starts from a classical solver's state, here at t = 1.25.

    The fields u, v, theta and p lie on [0, 1] × [0, 2], which is periodic in x, up to t = 9.25. The
    reference is a spectral solution for all but p.
    """
    nu, kappa = math.sqrt(_PRANDTL / _RAYLEIGH), 1 / math.sqrt(_PRANDTL * _RAYLEIGH)
    layer = RisingLayer(
        viscosity=nu, diffusivity=kappa, surface=lambda x: 1 + np.sin(np.pi * x) / 50, end=_TIMES[1]
    )
    x, y = np.linspace(0, 1, 97), np.linspace(0, 2, 193)
    snapshot = replace(layer, end=_TIMES[0])(_TIMES[0], x[:, None], y)
    start = {name: _splined(x, y, values) for name, values in zip(_GIVEN, snapshot, strict=True)}
    return Problem(
        Box(t=_TIMES, x=(0, 1), y=(0, 2)),
        fields=[*_GIVEN, "p"],
        conditions={
            "momentum": Equation(
                lambda u, v, theta, u_t, v_t, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v: {
                    "u": u_t + u * u_x + v * u_y + p_x - nu * lap_u,
                    "v": v_t + u * v_x + v * v_y + p_y - nu * lap_v - theta,
                }
            ),
            "mass": Equation(lambda u_x, v_y: u_x + v_y),
            "heat": Equation(
                lambda u, v, theta_t, theta_x, theta_y, lap_theta: (
                    theta_t + u * theta_x + v * theta_y - kappa * lap_theta
                )
            ),
            "start": Initial(**start),
            "walls": Dirichlet(["y_min", "y_max"], u=0, v=0, theta=0),
            "wrap": Periodic("x"),
            "level": Pin({"x": 0, "y": 1}, p=0),
        },
        reference=Computed(layer, "txy", _GIVEN),
    )


def _splined(x: np.ndarray, y: np.ndarray, values: np.ndarray) -> Callable[..., Tensor]:
    spline = scipy.interpolate.RectBivariateSpline(x, y, values, kx=5, ky=5)
    return lambda x, y: to_device(spline.ev(x.detach().cpu(), y.detach().cpu()), x)


ENTRIES = [
    Entry(
        rayleigh_taylor,
        on_slow_features(
            features=6,
            scale=1.0,
            width=20,
            blocks=4,
            boundary_layers=[("y", 0, 0.05), ("y", 1, 0.05)],
        ),
        [GaussNewton(65, points=1792, boundary_points=512)],
        seconds=1150,
        windows=8,
        # The flow starts nearly at rest, so its first sizes would balance the terms badly.
        weights={"start": 100, "walls": 100},
    )
]
