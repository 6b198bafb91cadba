"""The sparse least-squares problem of patches, against dense algebra and finite differences."""

import numpy as np
import pytest
import torch
from support import PI, relative

import flowpinn as fp
from flowpinn.adaptive.seeding import Seeder
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.factor import Factor
from flowpinn.patches.jacobian import Jacobian, Pattern
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.trunk import Trunk

LIKE = torch.empty(0, dtype=torch.float64)


def normal(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape))


def random_rows(rng, cells, width, pairs, isolated=0):
    """The one or two cells of each row, in no order. The last `isolated` cells have no links."""
    own = np.arange(cells).repeat(rng.integers(width + 1, 3 * width, cells))
    joined = [rng.choice(cells - isolated, 2, replace=False) for _ in range(pairs)]
    links = np.array(joined, dtype=np.int64).reshape(-1, 2).repeat(rng.integers(1, 9, pairs), 0)
    rows = np.r_[np.c_[own, np.full_like(own, -1)], links]
    return rng.permutation(rows).T


def both_forms(first, second, cells, parts, border):
    """Rows with the entries `parts` `(2, rows, width)`, as a `Jacobian` and as a matrix."""
    _, rows, width = parts.shape
    jacobian = Jacobian(Pattern(first, second, cells, width, border.shape[1], LIKE), LIKE)
    dense = LIKE.new_zeros(rows, cells, width)
    for side, owners in enumerate((first, second)):
        (at,) = np.nonzero(owners >= 0)
        jacobian.entries[jacobian.pattern.slots[side, at]] = dense[at, owners[at]] = parts[side, at]
    jacobian.border.copy_(border)
    return jacobian, torch.cat([dense.flatten(1), border], dim=1)


def dense_step(matrix, ridge, residuals):
    extended = torch.cat([residuals, residuals.new_zeros(len(ridge), residuals.shape[1])])
    return -torch.linalg.lstsq(torch.cat([matrix, ridge.diag()]), extended, driver="gelsd").solution


# The counts of cells, of pairs of them that are linked, and of cells that are left alone.
PATTERNS = {
    "one cell": (1, 0, 0),
    "no links": (5, 0, 0),
    "two cells": (2, 3, 0),
    "islands": (30, 14, 4),
    "many fronts": (40, 100, 0),
    "many fronts and isolated cells": (40, 80, 5),
}


@pytest.mark.parametrize("border", [0, 3])
@pytest.mark.parametrize(("cells", "pairs", "isolated"), PATTERNS.values(), ids=PATTERNS)
@pytest.mark.parametrize("householder", [False, True], ids=["cholesky", "householder"])
def test_products_and_steps_are_those_of_the_dense_matrix(
    cells, pairs, isolated, border, householder, monkeypatch
):
    rng, width = np.random.default_rng(cells + pairs), 5
    first, second = random_rows(rng, cells, width, pairs, isolated)
    parts, columns = normal(rng, 2, len(first), width), normal(rng, len(first), border)
    jacobian, dense = both_forms(first, second, cells, parts, columns)
    x, y = normal(rng, dense.shape[1], 2), normal(rng, len(dense), 2)
    assert relative(jacobian.times(x), dense @ x) < 1e-14
    assert relative(jacobian.transposed(y), dense.T @ y) < 1e-14

    if householder:
        monkeypatch.setattr("flowpinn.patches.factor._LEAST_PIVOT", np.inf)
    ridge = torch.from_numpy(rng.uniform(0.1, 1, len(x)))
    factor = Factor(jacobian, ridge)
    assert factor.is_orthogonal == (householder and bool(pairs or border))
    assert relative((dense.T @ dense + ridge.diag() ** 2) @ factor.solve(x), x) < 1e-12
    assert relative(factor.step(y), dense_step(dense, ridge, y)) < 1e-12


def test_a_cell_without_rows_is_held_by_the_ridge():
    rng, (first, second) = np.random.default_rng(0), np.array([[0, 0, 2, 0], [-1, -1, -1, 2]])
    jacobian, dense = both_forms(first, second, 4, normal(rng, 2, 4, 3), normal(rng, 4, 1))
    ridge, x = LIKE.new_full((13,), 0.5), normal(rng, 13, 1)
    expected = torch.linalg.solve(dense.T @ dense + ridge.diag() ** 2, x)
    assert relative(Factor(jacobian, ridge).solve(x), expected) < 1e-12


@pytest.mark.parametrize("border", [0, 2])
def test_a_direction_that_squaring_would_lose_takes_householder_s_method(border):
    """The rows see only differences, so a faint ridge is all that holds the common level."""
    rng, cells, width, faint = np.random.default_rng(1), 30, 4, 1e-9
    first, second = random_rows(rng, cells, width, pairs=120)
    parts = normal(rng, 2, len(first), width)
    parts[0, second < 0, 0], parts[1, :, 0] = 0, -parts[0, :, 0]
    jacobian, dense = both_forms(first, second, cells, parts, normal(rng, len(first), border))
    level = LIKE.new_zeros(dense.shape[1], 1)
    level[: cells * width : width] = 1
    assert not (dense @ level).any()

    factor = Factor(jacobian, LIKE.new_full((len(level),), faint))
    assert factor.is_orthogonal
    assert relative(factor.solve(level), level / faint**2) < 1e-5


def test_the_jacobian_of_a_nonlinear_system_with_unknowns_equals_finite_differences():
    def balance(x, a, b, u, v, u_x, v_y, u_xy, lap_u, lap_v):
        return a * lap_u + u * v_y - torch.sin(b * v), lap_v + u_x**2 + x * u_xy * v

    def flux(x, a, u, u_n, v_n):
        return torch.where(x < 0.3, a, 1 + u**2) * u_n + v_n

    conditions = {
        "balance": fp.Equation(balance),
        "wrap": fp.Periodic("y"),
        "left": fp.Dirichlet("x_min", u=lambda y, c: c * torch.cos(2 * PI * y), v=0),
        "right": fp.Robin("x_max", u=(lambda c: c**2, 1, lambda v: v**3), v=(1, lambda a: a, 0)),
        "hole": fp.Equation(lambda b, u, u_n, v: (u_n + b * u**4, v - 1), on="hole"),
        "joint": fp.Interface(lambda x, y: x - 0.3 + 0.1 * torch.sin(2 * PI * y), flux=flux),
        "pin": fp.Pin({"x": 0.1, "y": 0.2}, v_x=lambda b: b),
        "seen": fp.Data({"x": [0.1, 0.9], "y": [0.3, 0.9], "u": [1, 2]}),
    }
    unknowns = {
        "a": fp.Unknown(0.3, positive=True),
        "b": fp.Unknown(2.0),
        "c": fp.Unknown(1.0, bounds=(0, 3)),
    }
    domain = fp.Box(x=(0, 1), y=(0, 1)) - fp.Ball(x=0.7, y=0.45, radius=0.15, name="hole")
    problem = fp.Problem(domain, ["u", "v"], conditions, unknowns=unknowns)
    layout, rng = Layout(problem), np.random.default_rng(0)
    boxes = Seeder(layout, 1000).conforming(layout.whole.halved(np.ones((1, 2), dtype=bool)))
    mesh = Mesh.of(layout, boxes.halved(rng.random((len(boxes), 2)) < 0.5))
    collocation = Collocation(mesh, Trunk(2, 4, LIKE), Unknowns(problem))
    collocation.observe({each: each.observations for each in problem.observed})
    vector = 0.1 * normal(rng, np.prod(collocation.shape) + 3)
    linear = Linearisation(collocation, vector, Scaling(LIKE.new_ones(2), {"seen": 1.0}))
    assert relative(linear.residual_at(vector), linear.residual) < 1e-14

    for direction in [*normal(rng, 3, len(vector)), *torch.eye(len(vector)).to(LIKE)[-3:]]:
        ahead, behind = (linear.residual_at(vector + h * direction) for h in (1e-6, -1e-6))
        expected, found = (ahead - behind) / 2e-6, linear.jacobian.times(direction[:, None])[:, 0]
        for span in linear.spans:  # so that no condition hides behind a larger one
            assert (found - expected)[span].norm() <= 1e-6 * expected[span].norm() + 1e-9
