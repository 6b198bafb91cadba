import os

import matplotlib
import pytest
import torch
from hypothesis import settings

import flowpinn as fp

matplotlib.use("Agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already use the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOWPINN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def heat():
    return fp.catalog.heat()


@pytest.fixture(scope="session")
def solved_heat(heat):
    """Shared between tests, so never to be trained further."""
    return fp.solve(heat, fp.ResPINN(heat, width=12), [fp.GaussNewton(30, points=512)])
