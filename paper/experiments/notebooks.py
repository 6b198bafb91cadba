"""The problems of the hard-constraints paper, as its first author's notebooks state them.

The paper's figures come from these, and differ from its text in four places.
"""

from dataclasses import replace
from typing import Any

from torch import Tensor

import flowpinn as fp

_GAMMA = 1e-4  # Allen-Cahn's γ₁; the paper prints 1e-3
_KILL = 0.0662  # Gray-Scott's k; the paper prints 0.0562
_END = 10  # of Kuramoto-Sivashinsky; the paper prints 20
_EPSILON = 1e-2, 1e-4  # of Cahn-Hilliard, as printed


def problem(name: str) -> fp.Problem:
    if name.startswith("advection"):
        return fp.catalog.advection(float(name.removeprefix("advection")))
    if name.startswith("allen_cahn"):
        return getattr(fp.catalog, name)(gamma1=_GAMMA)
    return {
        "cahn_hilliard": _cahn_hilliard,
        "gray_scott": lambda: fp.catalog.gray_scott(kill=_KILL),
        "kuramoto_sivashinsky": _kuramoto_sivashinsky,
        "schrodinger": fp.catalog.schrodinger,
    }[name]()


def _kuramoto_sivashinsky() -> fp.Problem:
    whole = fp.catalog.kuramoto_sivashinsky()
    return replace(whole, domain=fp.Box(t=(0, _END), x=whole.domain.bounds["x"]))


def _cahn_hilliard() -> fp.Problem:
    """Two equations of second order, for u and its chemical potential v, which has no start."""
    printed = fp.catalog.cahn_hilliard(*_EPSILON)

    def separation(u: Tensor, v: Tensor, u_t: Tensor, u_xx: Tensor, v_xx: Tensor) -> Any:
        return {"u": u_t - _EPSILON[0] * v_xx, "v": v + u - u**3 + _EPSILON[1] * u_xx}

    return replace(
        printed,
        fields=["u", "v"],
        conditions={**printed.conditions, "separation": fp.Equation(separation)},
        reference=replace(printed.reference, fields=["u"]),
    )
