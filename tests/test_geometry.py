import numpy as np
import pytest
import torch
from scipy.stats import qmc

import flowpinn as fp
from flowpinn.geometry import SAMPLERS, Sampler, Stream, random_stream

BOX = fp.Box(t=(0.1, 0.7), x=(-1, 2), y=(5, 6))


def sampler(kind="sobol", seed=0, **options):
    return Sampler(random_stream(Stream.TRAINING, seed), kind, **options)


@pytest.mark.parametrize("kind", SAMPLERS)
def test_resamplings_differ_stay_inside_and_repeat_under_a_seed(kind):
    draw = sampler(kind, shifted=True)
    first, second = (BOX.sample((), 125, draw).points for _ in range(2))
    assert first.shape == (125, 3)
    assert not torch.equal(first, second)
    assert ((torch.cat([first, second]) - BOX.centre).abs() <= BOX.half_widths).all()
    assert torch.equal(first, BOX.sample((), 125, sampler(kind, shifted=True)).points)


@pytest.mark.parametrize("kind", ["sobol", "latin"])
def test_stratified_samplers_put_one_point_in_each_slab(kind):
    slabs = (64 * sampler(kind)(64, 3)).long().sort(dim=0).values
    assert torch.equal(slabs, torch.arange(64)[:, None].expand(64, 3))


def test_the_grid_is_regular_and_includes_the_edges():
    points = fp.Box(t=(0, 1), x=(0, 2)).sample((), 101**2, sampler("grid")).points
    assert len(points) == 101**2
    np.testing.assert_allclose(points[:, 1].unique(), np.linspace(0, 2, 101), atol=1e-15)


def test_a_grid_with_too_few_points_for_its_dimension_is_refused():
    with pytest.raises(ValueError, match="1,048,576 points"):
        sampler("grid")(2048, 20)


def test_the_boundary_is_every_face_in_space_with_outward_normals():
    sample = BOX.sample(BOX.region("boundary"), 40, sampler())
    scaled = (sample.points - BOX.centre) / BOX.half_widths
    assert len(sample.normals.unique(dim=0)) == 4
    assert not sample.normals[:, 0].any()
    np.testing.assert_allclose((scaled * sample.normals).sum(dim=1), 1)
    assert torch.equal(BOX.normals(sample.points), sample.normals)


def test_pairs_differ_by_one_period_alone():
    low, high = BOX.sample_pairs("x", 10, sampler()).points.chunk(2)
    assert (high - low).unique(dim=0).tolist() == [[0, 3, 0]]


def test_streams_of_one_seed_are_independent():
    assert len({random_stream(purpose, 3).random() for purpose in Stream}) == len(Stream)


@pytest.mark.parametrize("ends", [(1, 0), (0, 0), (0, np.inf), (0, np.nan), 1, (0, 1, 2), "ab"])
def test_a_bad_interval_names_its_axis(ends):
    with pytest.raises(fp.ProblemError, match="Axis 'x'"):
        fp.Box(t=(0, 1), x=ends)


@pytest.mark.parametrize(("count", "dimension"), [(1, 1), (100, 2), (4096, 7)])
def test_sobol_points_are_scipy_s(count, dimension):
    ours, theirs = Sampler(np.random.default_rng(3)), np.random.default_rng(3)
    for _ in range(2):  # each draw has a scramble of its own
        expected = qmc.Sobol(dimension, rng=theirs).random_base2(12)[:count]
        assert (ours(count, dimension).numpy() == expected).all()
