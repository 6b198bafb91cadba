"""The verdict's logic, apart from any kind of model."""

from dataclasses import replace

import pytest
import torch
from support import true_error
from torch.nn.utils import vector_to_parameters

import flowpinn as fp
from experiments import rf
from flowpinn.geometry import Stream
from flowpinn.models.unknowns import Unknowns
from flowpinn.objective import Network, judge
from flowpinn.verdict import ResidualMonitor, Uncertainty, conclude
from sweep.store import Store


def read(problem, model):
    network = Network(model)
    return network, ResidualMonitor(problem, network, Stream.VERDICT, 0).read()


@pytest.mark.parametrize(
    ("step", "scatter", "noisy", "tolerance", "reason"),
    [
        (1e-6, 0, False, None, "CONVERGED"),
        (1e-6, 0, False, 1e-5, "CONVERGED"),
        (1e-6, 0, False, 1e-7, "OVER_TOLERANCE"),
        (1e-6, 1e-4, False, 1e-5, "OVER_TOLERANCE"),
        (1e-6, 1e-2, True, 1e-5, "CONVERGED"),
        (1e-4, 1e-2, True, 1e-5, "OVER_TOLERANCE"),
        (5e-3, 0, False, None, "LARGE_ERROR"),
        (5e-3, 0, False, 1e-2, "CONVERGED"),
        (2e-2, 0, False, 1e-1, "LARGE_ERROR"),
    ],
)
def test_the_estimate_is_held_to_a_tolerance(solved_heat, step, scatter, noisy, tolerance, reason):
    network, readings = read(solved_heat.problem, solved_heat.model)
    if noisy:
        terms = {name: replace(r, noise=0.05 * r.scale) for name, r in readings.terms.items()}
        readings = replace(readings, terms=terms)
    found = Uncertainty([0.03], [step], [scatter])
    verdict = conclude(solved_heat.problem, network, readings, lambda: found, tolerance)
    assert (verdict.reason, verdict.tolerance) == (fp.Reason[reason], tolerance)


def test_large_residuals_need_no_uncertainty(heat):
    verdict = conclude(heat, *read(heat, fp.ResPINN(heat)), lambda: pytest.fail("It was asked."))
    assert verdict.reason is fp.Reason.LARGE_RESIDUAL


def test_a_tolerance_outlasts_a_file_and_new_weights(heat, solved_heat, tmp_path):
    verdict = judge(heat, Network(solved_heat.model), tolerance=1e-13)
    fp.Solution(heat, solved_heat.model, solved_heat.history, verdict).save(tmp_path / "u")
    loaded = fp.load(tmp_path / "u", heat)
    assert loaded.verdict == verdict
    loaded.model.head.weight.data *= 1 + 1e-9
    assert loaded.verdict != verdict
    assert loaded.verdict.reason is fp.Reason.OVER_TOLERANCE
    assert "tolerance=1e-13" in str(loaded.verdict)


def test_unknowns_can_be_read_at_other_weights():
    conditions = {
        "decay": fp.Equation(lambda u, u_t, k: u_t + k * u),
        "seen": fp.Data({"t": [0.0, 1.0], "u": [1.0, 0.1]}),
    }
    unknowns = Unknowns(
        fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(2.0)})
    )
    shifts = torch.tensor([0.5], dtype=torch.float64)
    elsewhere = unknowns.at(shifts)
    assert unknowns.values() == {"k": 2.0}
    unknowns.shifts.data = shifts
    assert unknowns().equal(elsewhere)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, torch.nn.Sequential], ids=["built-in", "own"]
)
def test_the_error_of_a_large_network_on_a_fast_wave_is_estimated(wrap):
    """The tangents of a default flow alone gave a sixtieth of it, and called it converged."""
    problem, cell = fp.catalog.convection(), rf.cell("laptop", "convection", "ResPINN")
    model = cell.set_up(cell.config).model
    weights = Store().read_maps(cell.config)["model.weights"]
    vector_to_parameters(torch.from_numpy(weights), model.parameters())
    solution = fp.Loss(problem, wrap(model)).solution()
    assert solution.verdict.error == pytest.approx(true_error(solution), rel=0.2)
    assert solution.verdict.reason is fp.Reason.LARGE_ERROR
