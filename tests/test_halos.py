"""Inputs that tell a model how near it is to round holes."""

import math

import pytest
import torch
from support import autograd_derivative, points_in, relative

import flowpinn as fp
from flowpinn.derivatives import DerivativeSet
from flowpinn.models.halos import Halo

PLATE = (
    fp.Ball(x=0, y=0, radius=5, name="rim")
    - fp.Ball(x=-2, y=0, radius=1, name="pipes")
    - fp.Ball(x=2, y=0, radius=0.5, name="pipes")
    - fp.Box(x=(-1, 1), y=(2, 3), name="slot")
)
PROBLEM = fp.Problem(
    fp.Box(t=(0, 1)) * PLATE,
    ["u"],
    {
        "diffusion": fp.Equation(lambda u_t, lap_u: u_t - lap_u),
        "start": fp.Initial(u=0),
        "walls": fp.Dirichlet("boundary", u=lambda t: t),
    },
)


@pytest.mark.parametrize("boundary", ["pipes", "boundary"])
def test_a_halo_sums_over_the_round_holes_of_its_boundary_alone(boundary):
    at = {"x": torch.tensor([-1.0, 2.0]), "y": torch.tensor([0.0, 3.0])}
    expected = [1 + math.exp(-2.5 / 2), math.exp(-4 / 2) + math.exp(-2.5 / 2)]
    assert Halo(PROBLEM.domain, boundary, 2).feature(at).tolist() == pytest.approx(expected)


def test_its_derivatives_are_those_of_autograd():
    model, points = fp.ResPINN(PROBLEM, width=4, halos=[("pipes", 0.5)]), points_in(PROBLEM, 16)
    derivative_set = DerivativeSet(3, [(1, 0, 0), (0, 2, 0), (0, 1, 1)])
    for index, stream in zip(
        derivative_set.indices, model.derivatives(points, derivative_set), strict=True
    ):
        assert relative(stream, autograd_derivative(model, points, index)) < 1e-10


def test_a_thin_halo_gives_an_input_of_order_one_on_its_wall():
    embedding = fp.ResPINN(PROBLEM, halos=[("pipes", 1e-4)]).embedding
    assert embedding(torch.tensor([[0.0, -1, 0]], dtype=torch.float64))[0, -1] == pytest.approx(1)


def test_it_is_saved_and_reaches_every_window(tmp_path):
    model = fp.ResPINN(PROBLEM, width=4, halos=[("pipes", 0.5)])
    solution = fp.solve(PROBLEM, model, fp.GaussNewton(1, points=32), windows=2)
    solution.save(tmp_path / "plate")
    loaded, points = fp.load(tmp_path / "plate", PROBLEM).model, points_in(PROBLEM, 16)
    assert [len(part.embedding.halos) for part in loaded.parts] == [1, 1]
    assert torch.equal(loaded(points), solution.model(points))


@pytest.mark.parametrize(
    ("halo", "message"),
    [
        (("rim", 1), "'rim' has none"),
        (("slot", 1), "use boundary_layers"),
        (("t_min", 1), "has none"),
        (("pipe", 1), "Did you mean 'pipes'"),
        (("pipes", 0), "thickness must be"),
    ],
)
def test_a_halo_around_anything_else_is_refused(halo, message):
    with pytest.raises(ValueError, match=message):
        fp.ResPINN(PROBLEM, halos=[halo])


def test_a_box_has_no_holes(heat):
    with pytest.raises(fp.ProblemError, match="use boundary_layers"):
        fp.ResPINN(heat, halos=[("x_min", 0.1)])


@pytest.mark.parametrize(
    "option", [{"halos": ("pipes", 0.1)}, {"breaks": [0.5]}, {"boundary_layers": [("x", 5)]}]
)
def test_features_that_are_not_listed_whole_are_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be a list of"):
        fp.ResPINN(PROBLEM, **option)
