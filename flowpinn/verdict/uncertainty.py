"""What the equations, linearised about a model, say of its error."""

from dataclasses import dataclass, field

from flowpinn.verdict.variations import Variations


@dataclass(frozen=True)
class Uncertainty:
    """How far the fields and unknowns could move without the residuals showing it.

    It comes from the inverse Gauss-Newton matrix, with each condition in units of the largest
    residual and each observation in units of its noise. The first three lists have an entry for
    each field, over its magnitude. The others have one for each unknown, which is a function of a
    weight θ whose unit change is the unknown's guessed scale.

    Attributes:
        deviations: the standard deviation that the matrix gives each field.
        steps: how far one Gauss-Newton step would move each field. Where the deviation is small,
            that is close to the error of the fit.
        scatters: the part of each deviation that the noise in the observations causes.
        unknown_deviations, unknown_steps, unknown_scatters: the same for each θ.
        unknown_ranges: the change of each θ that would spoil some term entirely.
        unknown_values: the unknowns, in the user's units.
        unknown_slopes: d value / dθ.
        variations: the whole covariance, if there are data or unknowns.
    """

    deviations: list[float]
    steps: list[float]
    scatters: list[float]
    unknown_deviations: list[float] = field(default_factory=list)
    unknown_steps: list[float] = field(default_factory=list)
    unknown_scatters: list[float] = field(default_factory=list)
    unknown_ranges: list[float] = field(default_factory=list)
    unknown_values: list[float] = field(default_factory=list)
    unknown_slopes: list[float] = field(default_factory=list)
    variations: Variations | None = None
