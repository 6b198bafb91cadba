"""A solution belongs to its problem as that was stated, whatever its functions reach."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from support import Formula, own_module, weights_of
from torch import nn

import flowpinn as fp

BRIEF = {"model": partial(fp.ResPINN, width=4), "stages": fp.GaussNewton(12, points=64)}
SQUARE = fp.Box(x=(0, 1), y=(0, 1))


def decay(rate, start=lambda: 1.0):
    conditions = {
        "decay": fp.Equation(lambda u, u_t: u_t + rate() * u),
        "start": fp.Initial(u=lambda t: start() + 0 * t),
    }
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)


def plate(source=lambda x, y: 0, rim=lambda x, y: x, domain=SQUARE):
    conditions = {
        "laplace": fp.Equation(lambda x, y, lap_u: lap_u + source(x, y)),
        "rim": fp.Dirichlet("boundary", u=rim),
    }
    return fp.Problem(domain, ["u"], conditions)


def chip(a, b, width, power=1000):
    return lambda x, y: power * (((x - a).abs() < width / 2) & ((y - b).abs() < width / 2))


@pytest.fixture(scope="module")
def saved_plate(tmp_path_factory):
    path = tmp_path_factory.mktemp("plate") / "plate.safetensors"
    fp.solve(plate(), Formula(lambda x, y: x)).save(path)
    return partial(fp.load, path, model=Formula(lambda x, y: x))


PLACES = np.random.default_rng(0).uniform(0.05, 0.95, (10, 2)).tolist()


@pytest.mark.parametrize(("width", "power"), [(0.1, 1000), (0.01, 1000), (0.1, 1e-6)])
def test_a_file_is_refused_for_a_problem_with_a_narrow_source(saved_plate, width, power):
    for a, b in PLACES:
        with pytest.raises(fp.SolutionFileError, match="condition 'laplace'"):
            saved_plate(plate(chip(a, b, width, power)))


def test_a_file_is_refused_for_the_thinnest_pulse_and_for_a_spot_on_a_wall(saved_plate):
    for a, _ in PLACES:
        with pytest.raises(fp.SolutionFileError, match="condition 'laplace'"):
            saved_plate(plate(lambda x, y, a=a: 1.0 * ((x - a).abs() < 1e-4)))
        with pytest.raises(fp.SolutionFileError, match="condition 'rim'"):
            saved_plate(plate(rim=lambda x, y, a=a: x + chip(a, 0, 1e-3)(x, y)))


def test_a_file_opens_for_another_spelling_of_its_problem(tmp_path):
    fp.solve(plate(), stages=fp.Adam(1, points=8)).save(tmp_path / "plate")
    respelt = plate(lambda x, y: x.sin() ** 2 + x.cos() ** 2 - 1, lambda x, y: (x + y) - y)
    assert fp.load(tmp_path / "plate", respelt).history.stages[0].steps == 1


def test_a_file_is_refused_for_a_shape_with_a_pinhole_elsewhere(tmp_path):
    def pierced(a):
        ring = SQUARE - fp.Ball(x=a, y=0.5, radius=1e-3)
        return plate(rim=lambda x, y: torch.where((x - 0.5).abs() < 0.4, 0.3, x), domain=ring)

    fp.solve(pierced(0.3), Formula(lambda x, y: x)).save(tmp_path / "plate")
    with pytest.raises(fp.SolutionFileError, match="another problem"):
        fp.load(tmp_path / "plate", pierced(0.7), Formula(lambda x, y: x))


@pytest.mark.parametrize(
    "options",
    [{}, BRIEF, BRIEF | {"model": partial(fp.HCPINN, width=4)}],
    ids=["patches", "flow", "hard"],
)
def test_a_solution_is_saved_for_the_problem_as_it_was_solved(options, tmp_path):
    k = 1.0
    solution = fp.solve(decay(lambda: k, lambda: k), **options)
    k = 2.0
    solution.save(tmp_path / "decay")
    with pytest.raises(fp.SolutionFileError, match="another problem"):
        fp.load(tmp_path / "decay", decay(lambda: 2.0, lambda: 2.0))
    loaded = fp.load(tmp_path / "decay", decay(lambda: 1.0))
    assert loaded(t=1)["u"] == pytest.approx(np.exp(-1), rel=1e-3)


def test_a_model_with_values_built_in_does_not_follow_them_in_silence():
    rate = start = 1.0
    solution = fp.solve(decay(lambda: rate, lambda: start), fp.HCPINN, BRIEF["stages"])
    before = solution(t=0.5)["u"]
    rate = 2.0
    assert solution(t=0.5)["u"] == before
    rate, start = 1.0, 2.0
    with pytest.raises(fp.ProblemError, match="'start' has changed"):
        solution(t=0.5)


@pytest.mark.parametrize(
    "use",
    [
        lambda first, last: fp.solve(first),
        lambda first, last: fp.solve(last, through=[first]),
        lambda first, last: fp.Loss(first, fp.MLP(first)),
        lambda first, last: fp.diagnostics.ntk(first, fp.MLP(first), 8),
    ],
    ids=["solve", "through", "loss", "diagnostic"],
)
def test_a_problem_built_in_a_loop_is_refused_once_the_variable_has_moved_on(use):
    problems = [decay(lambda: k) for k in (1, 2)]  # noqa: B023
    with pytest.raises(fp.ProblemError, match=r"'decay' has changed since.*k=k"):
        use(*problems)


def test_a_narrow_source_or_an_interface_that_moved_with_the_loop_is_noticed_too():
    def layered(level):
        joint = fp.Interface(level, flux=lambda u_n: u_n)
        return fp.Problem(SQUARE, ["u"], {**plate().conditions, "joint": joint})

    chips = [plate(lambda x, y: chip(a, 0.5, 0.02)(x, y)) for a in (0.3, 0.7)]  # noqa: B023
    joints = [layered(lambda x: x - a) for a in (0.3, 0.7)]  # noqa: B023
    for first, name in ((chips[0], "laplace"), (joints[0], "joint")):
        with pytest.raises(fp.ProblemError, match=f"'{name}' has changed"):
            fp.solve(first)


def test_problems_that_bind_the_variable_each_get_their_own_solution():
    problems = [decay(lambda k=k: k) for k in (1, 2)]
    ends = [fp.solve(problem)(t=1)["u"] for problem in problems]
    assert ends == pytest.approx(np.exp([-1, -2]), rel=1e-7)


def with_law(law):
    t = np.linspace(0, 1, 20)
    conditions = {
        "decay": fp.Equation(lambda u, u_t: u_t + law(u[:, None])[:, 0]),
        "seen": fp.Data({"t": t, "u": np.exp(-2 * t)}),
    }
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)


def test_a_module_inside_an_equation_is_named_unless_it_is_frozen():
    law = nn.Linear(1, 1, dtype=torch.float64)
    nn.init.constant_(law.weight, 2), nn.init.zeros_(law.bias)
    with pytest.raises(fp.ProblemError, match=r"'decay'.*does not own.*law\.bias, law\.weight"):
        fp.solve(with_law(law))
    assert fp.solve(with_law(law.requires_grad_(False))).converged
    assert fp.solve(with_law(law), fp.ResPINN, fp.GaussNewton(20)).converged


def test_a_parameter_in_a_value_is_named_too():
    height = nn.Parameter(torch.tensor(1.0))
    with pytest.raises(fp.ProblemError, match=r"'start'.*never train: height\."):
        fp.solve(decay(lambda: 1, lambda: height))


@pytest.mark.parametrize("options", [{}, BRIEF], ids=["patches", "flow"])
def test_a_function_may_differentiate_its_arguments_or_call_an_earlier_solution(options):
    earlier = fp.solve(decay(lambda: 1), **options)

    def forced(t, u_t):
        with torch.enable_grad():
            t = t.detach().requires_grad_()
            (slope,) = torch.autograd.grad(t.sin().sum(), t, create_graph=True)
        return u_t - slope - earlier(t=t.detach())["u"]

    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], {"f": fp.Equation(forced), "s": fp.Initial(u=0)})
    end = fp.solve(problem, **options)(t=1)["u"]
    assert end == pytest.approx(np.sin(1) + 1 - np.exp(-1), 1e-2)


def test_a_loop_of_ones_own_may_train_such_a_module_and_save_the_result(tmp_path):
    law = nn.Linear(1, 1, dtype=torch.float64)
    problem, before = with_law(law), weights_of(law)
    loss = fp.Loss(problem, fp.MLP(problem, width=3), points=16)
    loss().backward()
    torch.optim.Adam([*loss.parameters(), *law.parameters()]).step()
    assert not torch.equal(weights_of(law), before)
    loss.solution().save(tmp_path / "fit")
    assert fp.load(tmp_path / "fit", with_law(law))(t=1) == loss.solution()(t=1)


@pytest.mark.parametrize("name", fp.catalog.ENTRIES)
def test_each_problem_of_the_catalogue_survives_pickle(name, needs):
    problem = fp.catalog.ENTRIES[name].problem(**needs(name))
    again = pickle.loads(pickle.dumps(problem))
    assert again.take_snapshots({}) == problem.snapshots
    assert (again.reference is None) == (problem.reference is None)


@pytest.mark.parametrize("options", [{"model": fp.ResPINN}, {"model": fp.HCPINN, "windows": 2}])
def test_a_solution_survives_pickle(heat, options):
    solution = fp.solve(heat, stages=fp.GaussNewton(2, points=32), **options)
    again = pickle.loads(pickle.dumps(solution))
    assert (str(again), again.errors()) == (str(solution), solution.errors())


class Rod:
    def __init__(self):
        conditions = {"decay": fp.Equation(self.decay), "start": fp.Initial(u=lambda t: self.start)}
        self.start = 2.0
        self.problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)

    def decay(self, u, u_t):
        return u_t + u


def test_a_problem_whose_functions_refer_back_to_it_survives_pickle():
    rod = Rod()
    assert pickle.loads(pickle.dumps(rod)).problem.take_snapshots({}) == rod.problem.snapshots


def test_a_parameter_of_the_model_may_be_read_by_a_condition_unless_gauss_newton_runs(tmp_path):
    model = own_module(inputs=1)
    model.k = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
    problem = with_law(lambda u: model.k * u)
    with pytest.raises(fp.ProblemError, match=r"never train.*fp\.LBFGS"):
        fp.solve(problem, model)
    for _ in range(2):
        solution = fp.solve(problem, model, fp.LBFGS(60, points=32))
    assert model.k.item() == pytest.approx(2, rel=0.01)
    solution.save(tmp_path / "fit")
    assert fp.load(tmp_path / "fit", solution.problem, model)(t=1) == solution(t=1)


def test_a_reference_that_moved_with_the_loop_is_refused():
    first, _ = (
        replace(decay(lambda k=k: k), reference=lambda t: (-k * t).exp())  # noqa: B023
        for k in (1, 2)
    )
    with pytest.raises(fp.ProblemError, match=r"reference reads k, which was 1\.0.*k=k"):
        fp.solve(first).errors()


@pytest.mark.parametrize(
    "term",
    [
        lambda k, t, T: k * (T - 293).relu(),
        lambda k, t, T: k * (-T).relu(),
        lambda k, t, T: k * (T - 10).sqrt(),
        lambda k, t, T: 1e10 * k * (-5000 / T).exp() * ((t - 0.4).abs() < 0.005),
        lambda k, t, T: 1e-20 * k,
    ],
)
def test_a_change_is_noticed_in_a_term_that_acts_only_on_fields_of_another_size(term):
    k = 1
    equation = fp.Equation(lambda t, T, T_t: T_t + term(k, t, T))
    problem = fp.Problem(fp.Box(t=(0, 1)), ["T"], {"cool": equation, "start": fp.Initial(T=350)})
    k = 2
    with pytest.raises(fp.ProblemError, match="'cool' has changed"):
        fp.solve(problem)


def test_a_function_that_guards_its_range_or_follows_the_default_precision_has_not_changed():
    def guarded(t, u, u_t):
        assert (u > 1e-3).all()
        return u_t + torch.where(t < 0.5, 0.1, 0.3) * u

    conditions = {"decay": fp.Equation(guarded), "start": fp.Initial(u=1)}
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)
    torch.set_default_dtype(torch.float64)
    try:
        assert problem.changed_condition() is None
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_reference_may_call_what_is_defined_after_the_problem():
    problem = replace(decay(lambda: 1), reference=lambda t: solver(t))

    def solver(t):
        return (-t).exp()

    assert fp.solve(problem, Formula(solver)).errors()["u"].l2 == 0
