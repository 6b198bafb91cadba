"""Problems as users bring them, each with a reference. None is in the catalogue.

Each function returns a `Problem`, or one with the true values of its unknowns.
"""

import inspect

from own import (
    brought,
    evolving,
    fronts,
    held_out,
    held_out_from_flows,
    inverse,
    mixed,
    nist,
    ordinary,
    singular,
    steady,
)


def _problems(*modules):
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__
        if not name.startswith("_")
    }


DEVELOPMENT = _problems(ordinary, steady, evolving, inverse, mixed)
HELD_OUT = _problems(held_out_from_flows)
BROUGHT = _problems(brought)
NIST = _problems(nist)
FRONTS = _problems(fronts)
SINGULAR = _problems(singular)
UNSEEN = _problems(held_out)
