"""Questions to ask of a model. Each function returns NumPy arrays in an object with a `plot`.

All take `(problem, model, points)`, where `points` is a count or an array `(N, axes)`, and leave
the model as it is. `error_map` takes a solution too.
"""

from flowpinn.diagnostics.correction import ErrorMap, error_map
from flowpinn.diagnostics.curvature import Curvature, Kernel, gauss_newton, hessian, ntk
from flowpinn.diagnostics.decorrelation import Decorrelation, decorrelation
from flowpinn.diagnostics.gradients import InputGradients, input_gradients
from flowpinn.diagnostics.refinement import (
    Alignment,
    Readout,
    UpdateSizes,
    alignment,
    readout,
    update_sizes,
)
from flowpinn.diagnostics.spectra import SingularValues, singular_values

__all__ = [
    "Alignment",
    "Curvature",
    "Decorrelation",
    "ErrorMap",
    "InputGradients",
    "Kernel",
    "Readout",
    "SingularValues",
    "UpdateSizes",
    "alignment",
    "decorrelation",
    "error_map",
    "gauss_newton",
    "hessian",
    "input_gradients",
    "ntk",
    "readout",
    "singular_values",
    "update_sizes",
]
