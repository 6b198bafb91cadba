from functools import partial

import pytest
import torch
from support import points_in, weights_of

import flowpinn as fp

BUILD = partial(fp.ResPINN, width=5, activation="wavelet")
STAGE = fp.GaussNewton(15, points=256)


@pytest.fixture(scope="module")
def rounds(heat):
    return fp.solve_progressively(heat, BUILD, STAGE, rounds=3)


def test_each_round_adds_two_blocks_and_trains_only_them_and_a_head(rounds):
    assert [solution.model.flow.blocks for solution in rounds] == [3, 5, 7]
    trained = {
        n.rsplit(".layers")[0] for n, p in rounds[-1].model.named_parameters() if p.requires_grad
    }
    assert trained == {"flow.fields.5", "flow.fields.6", "head.weight", "head.bias"}
    assert all(solution.errors()["u"].l2 < 1e-2 for solution in rounds)


def test_earlier_predictions_are_unchanged_and_lie_on_the_last_path(heat, rounds):
    alone = fp.solve(heat, BUILD(heat, blocks=3), STAGE)
    assert torch.equal(weights_of(rounds[0].model), weights_of(alone.model))
    points, last = points_in(heat, 8), rounds[-1].model
    path = last.flow.path(last.encode(points))
    for earlier in (solution.model for solution in rounds):
        torch.testing.assert_close(
            earlier.decode(points, path[earlier.flow.blocks]), earlier(points), rtol=0, atol=1e-13
        )


def test_a_round_is_saved_like_any_solution(heat, rounds, tmp_path):
    rounds[1].save(tmp_path / "round")
    assert fp.load(tmp_path / "round", heat).errors() == rounds[1].errors()


def test_a_model_that_cannot_grow_is_refused(heat):
    with pytest.raises(TypeError, match="pass a function"):
        fp.solve_progressively(heat, fp.ResPINN(heat))
    with pytest.raises(ValueError, match="Only `blocks`"):
        fp.solve_progressively(
            heat, lambda p, **o: BUILD(p, alpha=1 / o["blocks"], **o), fp.Adam(1)
        )
    with pytest.raises(ValueError, match="weights of their own"):
        fp.solve_progressively(heat, partial(fp.ResPINN, tied=True))
