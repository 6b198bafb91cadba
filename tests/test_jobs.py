"""The everyday jobs reach their targets. Their times are for the benchmark."""

import pytest

from jobs import TARGETS

QUICK = ["plate_with_hole", "hydrogen", "fokker_planck", "volterra", "fredholm", "hidden_load"]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in TARGETS]
)
def test_a_job_reaches_its_target(name):
    job, limits, _ = TARGETS[name]
    figures, converged = job()
    assert converged
    for key, figure in figures.items():
        assert figure <= (limits[key] if isinstance(limits, dict) else limits)
