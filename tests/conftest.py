import os
import sys

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings

import flowpinn as fp
import tasks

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


@pytest.fixture(params=["patches", "flow"])
def each_default(request, monkeypatch):
    """A plain `solve` as it is on one or two axes, and as it is on more."""
    if request.param == "flow":
        monkeypatch.setattr(sys.modules["flowpinn.dispatch"], "suit_patches", lambda _: False)
    return request.param


@pytest.fixture(scope="session")
def heat():
    return fp.catalog.heat()


@pytest.fixture(scope="session")
def solved_heat(heat):
    """Shared between tests, so never to be trained further."""
    return fp.solve(heat, fp.ResPINN(heat, width=12), [fp.GaussNewton(30, points=512)])


@pytest.fixture(scope="session")
def needs(tmp_path_factory):
    """The parameters that an entry cannot do without: made-up tables, in PINNacle's layout."""
    folder, rng = tmp_path_factory.mktemp("pinnacle"), np.random.default_rng(0)
    (folder / "ref").mkdir()
    np.savetxt(folder / "ref" / "poisson_a_coef.dat", rng.uniform(1, 9, (5, 5)), newline="\r\n")
    np.savetxt(folder / "ref" / "poisson_f_coef.dat", rng.normal(size=100), newline="\r\n")
    return lambda name: tasks.needs(name, folder)
