"""Refinement for a problem with data, and perhaps with unknowns.

The equations are only as good as the guesses in them, so at first the data lead. The fields meet
them while the unknowns stay frozen, and then the unknowns meet the fields. From there on the data
count for ever less, in step with the error of the cells, until the equations hold as if exact.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.weights import data_weights, level_for, term_scales
from flowpinn.problem import Observed
from flowpinn.problem.prior import LEAST_NOISE
from flowpinn.solution import StopReason
from flowpinn.transfer import to_device
from flowpinn.verdict.readings import noise_in

_STEPS = 40  # of Gauss-Newton on one mesh, since a guess may be decades off
_LEADING, _FOLLOWING = 10.0, 1e-2  # the first level of data that lead, and of data that do not
_YIELD = 0.1  # the most that the level falls in one round
_FROZEN, _MOST_FROZEN = 3e-2, 32  # the tolerance while the unknowns wait, and the most boxes for it
_SETTLED = 2.0  # a level within this factor of the one that is due may stay
_SPREAD = 100.0  # by which the equations may amplify the kinks, in their residuals
# No cell need be finer than the first share of the misfit, for each standard error that may be left
# undone, nor ever than the second.
_OF_NOISE, _FINEST_OF_NOISE = 0.02, 1e-6
UNSEEN = 0.05
"""Of a standard error, what a solve leaves undone unless it is given a tolerance."""
_RESPONSE = 1e-2  # the error of a response to an unknown, and so of its standard error
_EXACT = 1e-7  # a smaller misfit is no noise to speak of
_LOST = 0.5  # a misfit of this share of the fields' sizes shows that the unknowns went astray
_REWEIGHED = 1.1  # a weight that is off by less moves a fit by a small share of its deviation
_PATIENCE = 3  # rounds in which a misfit must halve, to be the cells' fault and not the data's


@dataclass(frozen=True, kw_only=True)
class Inversion(Refinement):
    """The state of a solve with data.

    Attributes:
        level: the weight of the data, over their scales.
        misfits: by term, the size of the last misfit, or of the stated noise if that is larger.
        largest: the largest relative misfit of each round.
        is_warm: whether it began from a solution, with the equations in the lead.
        unseen: the share of a standard error that may be left undone.
    """

    level: float = _LEADING
    misfits: Mapping[str, float] = field(default_factory=dict)
    largest: tuple[float, ...] = ()
    is_restarted: bool = False
    is_warm: bool = False
    unseen: float = 0.0

    _margin: ClassVar[float] = 1.0  # its tolerance is often the size of kinks, and no choice

    def warmed(self, setting: Setting) -> Self:
        """The same as if its guess had just been fitted, if that nearly explains the data."""
        collocation, vector = self._collocated(setting)
        heads, mesh = collocation.split(vector)[0], collocation.mesh
        sizes = collocation.volume.spread(heads).fmax(self.least_sizes)
        found = _Misfits.of(collocation, vector, sizes)
        if not found.largest < _LOST:
            return self
        level = level_for(mesh, setting.trunk.tail(heads, sizes) * ~mesh.cut, found.largest)
        state = replace(self, sizes=sizes, misfits=found.deviations, largest=(found.largest,))
        return replace(state, level=level, is_warm=True)

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        return replace(super().tightened(setting, factor, sizes), unseen=factor * self.unseen)

    def advanced(self, setting: Setting) -> Self:
        before, tolerance = setting.budget.left(), self.slackened(setting)
        weights = data_weights(setting.layout.problem, self.sizes, self.misfits, self.level)
        (collocation, vector), scaling = (
            self._collocated(setting),
            Scaling(self.sizes, weights, self.level),
        )
        if not self.largest and setting.unknowns is not None:
            fit = setting.fit(collocation, vector, scaling, tolerance, 1, frozen=True)
            if finer := self._while_frozen(setting, fit, before):
                return finer
            vector = fit.vector
        fit = setting.fit(collocation, vector, scaling, tolerance, _STEPS, False, self.unseen)
        if not fit.residual.isfinite().all():
            return replace(self, ended=StopReason.DIVERGED, detail=fit.fault)
        found = _Misfits.of(collocation, fit.vector, self.sizes)
        largest = (*self.largest, found.largest)
        state = replace(self._solved(setting, fit), misfits=found.deviations, largest=largest)
        if found.largest > _LOST and (fresh := state.restarted(setting)):
            return fresh
        state = state._planned(setting, fit, found, tolerance, before)
        is_reweighed = state.ended is StopReason.TOLERANCE and self._is_outdated(setting, found)
        return replace(state, ended=None) if is_reweighed else state

    def _is_outdated(self, setting: Setting, found: "_Misfits") -> bool:
        """Whether the misfits by which a fit was weighed have changed enough to move it."""
        before = self.misfits or term_scales(setting.layout.problem, self.sizes)
        ratios = [found.deviations[term] / old for term, old in before.items() if old]
        ratios += [1.0] * (setting.layout.problem.prior is not None)
        is_uneven = max(ratios, default=0) > _REWEIGHED * min(ratios, default=0)
        return is_uneven and found.largest > min(self.tolerance, LEAST_NOISE)

    def _while_frozen(self, setting: Setting, fit: Fit, before: Left) -> Self | None:
        """Finer cells, if the unknowns should wait for them.

        The residual of a singular corner, while it is large, would drive a diffusivity to zero.
        """
        indicators = Indicators.of(fit, self.sizes, None, 0, self.points)
        state = self._solved(setting, fit)
        parts = state._parts(setting, fit, indicators)
        finer = state._split(setting, indicators, parts, _FROZEN, before)
        most = min(_MOST_FROZEN, setting.most_cells / _MOST_FROZEN)
        return finer if finer and not finer.ended and len(finer.boxes) <= most else None

    @property
    def _misfit_stays(self) -> bool:
        # Data that lead are met better than they should be, so the first misfit is no measure.
        largest = self.largest[1:]
        return len(largest) > _PATIENCE and largest[-1] > max(largest[-_PATIENCE - 1] / 2, _EXACT)

    def _planned(
        self, setting: Setting, fit: Fit, found: "_Misfits", tolerance: float, before: Left
    ) -> Self:
        """The cells and the level for the next fit.

        At a level w, a misfit m pulls with w m, and leaves kinks of about w² m in the fields. No
        cell should follow those, so the level must fall before the cells are refined past them.
        """
        pull, mesh = self.level * found.largest, fit.linear.collocation.mesh
        floor = max(_OF_NOISE * self.unseen, _FINEST_OF_NOISE) * found.largest
        kinks, least = pull * min(self.level, 1), max(tolerance, floor)
        tolerance = max(least, kinks)
        # Where the equations leave the fields open, only the data can show that cells are coarse.
        is_open = setting.layout.is_open and not self._misfit_stays
        # The samples need have no say while the level must fall anyway.
        indicators = setting.indicators(
            fit,
            self.sizes,
            -1 if kinks > least else tolerance / self._shares(setting),
            found.findings if is_open else None,
            pull * min(1, _SPREAD * self.level),
            self.points,
        )
        parts = self._parts(setting, fit, indicators)
        finer = self._split(setting, indicators, parts, tolerance, before)
        due = level_for(mesh, indicators.errors[mesh.cells.box], found.largest)
        if finer is None and kinks > least:
            due = min(due, self.level / (2 * _SETTLED))
        is_settled = self.level < _SETTLED * due or found.largest <= self.tolerance
        bent = fit.residual[~fit.linear.is_soft].norm().item()
        is_unseen = bent < self.unseen * fit.linear.noise_of(fit.residual)
        is_settled |= is_unseen and self.level <= _FOLLOWING
        # While the data lead, an unknown may be far off, and so may its responses.
        if finer is None and (is_settled or self.level <= _FOLLOWING):
            finer = self._for_responses(setting, fit, before)
        state = finer or self._met(parts, tolerance, is_settled)
        return replace(state, level=max(due, _YIELD * self.level))

    def _for_responses(self, setting: Setting, fit: Fit, before: Left) -> Self | None:
        """Finer cells, if these cannot show how the fields follow the unknowns.

        Cells that suit a solution in which an unknown does nothing would hold it there, and make
        it look certain.
        """
        if setting.unknowns is None:
            return None
        rough = _of_responses(fit)
        finer = self._split(setting, rough, rough.errors * self._shares(setting), _RESPONSE, before)
        return finer if finer and not finer.ended else None

    def restarted(self, setting: Setting) -> Self | None:
        """From the first guesses again, with the other of the equations and the data in the lead.

        Data that lead find the frequency of a wave. But they can also draw a field into a shape
        that no unknown explains, where equations that hold throughout would have led downhill.
        """
        if setting.unknowns is None or self.is_restarted:
            return None
        boxes = setting.seeder.first(setting.trunk, setting.budget.left())
        fresh = replace(self, guess=self.origin, shifts=torch.zeros_like(self.shifts), boxes=boxes)
        fresh = replace(
            fresh, level=_LEADING if self.is_warm else _FOLLOWING, misfits={}, largest=()
        )
        return replace(fresh, errors=(), ended=None, detail="", is_restarted=True)


def _of_responses(fit: Fit) -> Indicators:
    """The relative errors of how the fields follow each unknown.

    For a tail t and a share r of an unknown's push that the fields leave unmet, it is √(r t), or t
    if that is more.
    """
    assert fit.factor is not None
    linear, collocation = fit.linear, fit.linear.collocation
    problem, trunk, mesh = collocation.mesh.layout.problem, collocation.trunk, collocation.mesh
    stated = problem.scalar_indices(problem.unknowns)
    responses = fit.factor.responses()
    responses = (responses / responses[-responses.shape[1] :].diagonal())[:, stated]
    is_hard = ~linear.is_soft[:, None]
    pushes = (linear.jacobian.border[:, stated] * is_hard).norm(dim=0)
    shares = (linear.jacobian.times(responses) * is_hard / pushes).nan_to_num(0, 0, 0)
    unmet = linear.by_cell(shares.norm(dim=1)).cpu().numpy()

    responses = responses / linear.units[:, None] * linear.jacobian.split(linear.units)[1][stated]
    responses = responses / collocation.mean_squares(responses).sum(dim=0).sqrt().clamp(min=_EXACT)
    heads = linear.jacobian.split(responses)[0].unflatten(1, collocation.shape[1:])
    squares = trunk.tails(heads.mT.flatten(1, 2).nan_to_num(0)) * ~mesh.cut[:, None]
    tails = squares.sum(axis=1) ** 0.5
    errors = (tails * unmet.clip(min=tails)) ** 0.5
    return Indicators.of_spectra(mesh, errors, squares, trunk.powers[trunk.is_high])


class _Misfits(NamedTuple):
    """The misfits of a fit to its data.

    Attributes:
        deviations: by term, the size of the misfit, or of the stated noise if that is larger.
        largest: the largest of those over its term's scale.
        findings: `(cells,)`, each cell's misfit in those units, as far as it is unlike noise.
    """

    deviations: dict[str, float]
    largest: float
    findings: Tensor

    @staticmethod
    def of(collocation: Collocation, vector: Tensor, sizes: Tensor) -> "_Misfits":
        scales = term_scales(collocation.mesh.layout.problem, sizes)
        sites = [site for site in collocation.sites if isinstance(site.constraint, Observed)]
        deviations, findings = {}, sizes.new_zeros(collocation.shape[0])
        for site, state in zip(sites, collocation.states(vector, sites), strict=True):
            observed, owners = site.constraint, to_device(site.probe.cells, findings, torch.long)
            assert isinstance(observed, Observed)
            counts = owners.bincount(minlength=len(findings)).clamp(min=1)
            for term, misfits in observed.residuals(state).items():
                noise, rest = noise_in(observed, term, site.sample, misfits, scales[term])
                deviations[term] = math.hypot(noise, rest)
                unlike_noise = misfits / scales[term] * (rest and rest / deviations[term])
                squares = torch.zeros_like(findings).index_add_(0, owners, unlike_noise.square())
                findings = findings.maximum(squares / counts)
        largest = max(deviations[term] / scales[term] for term in deviations)
        return _Misfits(deviations, largest, findings.sqrt())
