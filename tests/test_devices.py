"""No tensor is left on the wrong device. The device is a pretended one, so these need no GPU."""

import copy
import re
from functools import partial

import numpy as np
import pytest
import pytorch_optimizer
import samples
import test_fields
import test_patches
import test_quantities
import test_sources
import torch
from pretended import Pretended
from support import growth, mixed_system, own_module, true_error, weights_of
from test_patches_runs import Killed, front, noisy, stop_at_fit, swing
from torch import distributed, nn
from torch.overrides import TorchFunctionMode

import flowpinn as fp

SMALL = partial(fp.ResPINN, width=3, blocks=1)
FEW = {"points": 16, "boundary_points": 4}
BRIEF = fp.GaussNewton(2, **FEW)


@pytest.fixture
def gpu():
    with Pretended() as device:
        yield device


@pytest.fixture
def mps():
    with Pretended(float64=False) as device:
        yield device


def decay(rate=lambda t: 2.0, start=1.0):
    conditions = {
        "decay": fp.Equation(lambda t, u, u_t: u_t + rate(t) * u),
        "start": fp.Initial(u=start),
    }
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, reference=lambda t: torch.exp(-2 * t))


def inverse(noise=None):
    t = np.linspace(0, 1, 9)
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "start": fp.Initial(u=1),
        "seen": fp.Data({"t": t, "u": np.exp(-2 * t)}, noise=noise),
    }
    unknowns = {"k": fp.Unknown(1.0, positive=True)}
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns)


class Amplified(nn.Module):
    """A user's own module, with a scalar parameter."""

    def __init__(self, problem):
        super().__init__()
        self.inner = own_module(len(problem.axes), len(problem.fields))
        self.gain = nn.Parameter(torch.tensor(0.7, dtype=torch.float64))

    def forward(self, points):
        return self.gain * self.inner(points)


def trained_on(device, problem, *arguments, **options):
    solution = fp.solve(problem, *arguments, device=device, **options)
    assert {weight.device for weight in solution.model.parameters()} == {device}
    assert solution.history.stages[-1].steps > 0
    return solution


# Each takes a vector on the device and one on the CPU.
REFUSED = {
    "sum": lambda there, here: there + here,
    "product with a view": lambda there, here: there.detach()[None].T @ here[None],
    "parameter": lambda there, here: nn.Parameter(there) * here,
    "module": lambda there, here: nn.Linear(3, 1).to(there)(here),
    "copied module": lambda there, here: copy.deepcopy(nn.Linear(3, 1).to(there.device))(here),
    "new tensor": lambda there, here: there.new_zeros(3) + torch.zeros(3),
    "made there": lambda there, here: torch.ones(3, device=there.device) * here,
    "brought back": lambda there, here: there.cpu() * there,
    "stacked scalar": lambda there, here: torch.stack([there[0], here[0]]),
    "written scalar": lambda there, here: here.sum().add_(there[0]),
    "list": lambda there, here: torch._foreach_add_([there, here.sum()], [there, there[0]]),
    "mask": lambda there, here: here[there > 0],
    "selection": lambda there, here: there.__setitem__(there > 0, here),
    "gradient": lambda there, here: torch.func.grad(torch.sum)(there) + here,
    "tangent": lambda there, here: torch.func.jvp(torch.sin, (there,), (there,))[1] + here,
    "batched": lambda there, here: torch.vmap(lambda each: each * here)(there),
    "generator": lambda there, here: there.normal_(generator=torch.Generator()),
}
ALLOWED = {
    "scalar": lambda there, here: there * here[0],
    "copy": lambda there, here: there.copy_(here),
    "moved": lambda there, here: there + here.to(there),
    "converted": lambda there, here: there + torch.as_tensor(here, device=there.device),
    "mask": lambda there, here: there[here > 0],
    "shape": lambda there, here: there.view_as(here),
}


@pytest.mark.parametrize("operation", REFUSED.values(), ids=REFUSED)
def test_the_pretended_device_refuses_what_cuda_does(operation, gpu):
    operation(torch.ones(3), torch.ones(3))
    with pytest.raises(RuntimeError, match="device"):
        operation(torch.ones(3).to(gpu), torch.ones(3))


@pytest.mark.parametrize("operation", ALLOWED.values(), ids=ALLOWED)
def test_the_pretended_device_allows_what_cuda_does(operation, gpu):
    here = torch.ones(3)
    assert operation(here.to(gpu), here).device == gpu
    assert here.is_cpu


@pytest.mark.parametrize("convert", [np.asarray, lambda tensor: tensor.numpy()])
def test_numpy_cannot_read_the_pretended_device(convert, gpu):
    there = torch.ones(1, device=gpu)
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        convert(there)
    assert convert(there.cpu()) == 1


def test_the_pretended_device_can_refuse_float64(mps):
    there = torch.ones(3, dtype=torch.float64).to(mps, torch.float32)
    for widen in (
        there.double,
        lambda: there.cpu().double().to(mps),
        lambda: there.to("cpu", torch.float64),
    ):
        with pytest.raises(TypeError, match="float64"):
            widen()


def test_another_mode_sees_the_pretended_device_and_can_mend_a_mismatch(gpu):
    class Mending(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*(arg if arg.is_cuda else arg.to(gpu) for arg in args))

    there, here = torch.ones(3, device=gpu), torch.ones(3)
    with Mending():
        total = there + here
    assert total.device == gpu


def test_a_solve_finds_a_tensor_that_a_module_leaves_behind(gpu):
    model, offset = own_module(1), torch.ones(1)
    model.register_forward_hook(lambda module, points, fields: fields + offset)
    with pytest.raises(ValueError, match="same device"):
        fp.solve(decay(), model, BRIEF, device=gpu)


def with_optimizer(optimizer, **options):
    return partial(fp.TorchOptimizer, optimizer=partial(optimizer, **options))


STAGES = {
    "adam": partial(fp.Adam, batches=2, weighting=[fp.SelfAdaptive(), fp.NTKBalance(every=2)]),
    "causal": partial(fp.Adam, resampling=fp.R3(), weighting=fp.Causal()),
    "attention": partial(fp.Adam, weighting=[fp.ResidualAttention(), fp.GradientNormBalance(2)]),
    "lbfgs": partial(fp.LBFGS, memory=2),
    "gauss-newton": partial(fp.GaussNewton, resampling=fp.RAD(candidates=64), weighting=fp.Huber()),
    "soap": partial(fp.methods.SOAP, warmup=0),
    "self-scaled": fp.methods.SelfScaled,
    "ropinn": partial(fp.methods.RoPINN, memory=2),
    "nadam": with_optimizer(torch.optim.NAdam),
    "d-adaptation": with_optimizer(pytorch_optimizer.DAdaptAdam),
    "madgrad": with_optimizer(pytorch_optimizer.MADGRAD),
}
WITH_A_SCALAR = ["adam", "soap", "nadam", "lbfgs"]


@pytest.mark.parametrize(
    ("stage", "model"),
    [
        *(pytest.param(stage, SMALL, id=name) for name, stage in STAGES.items()),
        *(pytest.param(STAGES[name], Amplified, id=f"{name}-scalar") for name in WITH_A_SCALAR),
    ],
)
def test_each_stage_resumes_on_the_device_as_if_unbroken(stage, model, gpu, tmp_path):
    run = partial(trained_on, gpu, inverse(), model)
    run(stage(2, **FEW), checkpoint=tmp_path)
    resumed, unbroken = run(stage(4, **FEW), checkpoint=tmp_path), run(stage(4, **FEW))
    assert resumed.history.loss[-1] == unbroken.history.loss[-1]
    assert torch.equal(weights_of(resumed.model), weights_of(unbroken.model))


MODELS = {
    "mlp": partial(fp.MLP, width=3, embedding="fourier", activation="wavelet"),
    "opinn": partial(fp.OPINN, width=3),
    "hcpinn": partial(fp.HCPINN, width=3),
    "own": Amplified,
    "kan": partial(fp.methods.KAN, widths=[2]),
    "piratenet": partial(fp.methods.PirateNet, width=4),
    "pinnsformer": partial(fp.methods.PINNsFormer, width=4, hidden=4, head=4),
    "pinnmamba": partial(fp.methods.PINNMamba, width=4, states=2, head=4, alignment=10),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_model_trains(model, heat, gpu):
    trained_on(gpu, heat, model, fp.Adam(1, **FEW))


PROBLEMS = {
    "every condition": (mixed_system, {}),
    "hole": (samples.plate, {"model": partial(SMALL, halos=[("hole", 0.1)])}),
    "polygon": (samples.triangle, {}),
    "parameters": (samples.family, {}),
    "interface": (samples.layered_rod, {"model": None}),
    "noise": (samples.cooling, {}),
    "windows": (decay, {"windows": 2}),
    "through": (decay, {"through": [decay(lambda t: 1.0)], "weights": {"decay": lambda t: 1 + t}}),
    "own module": (decay, {"model": Amplified}),
}


@pytest.mark.parametrize(("build", "options"), PROBLEMS.values(), ids=PROBLEMS)
def test_each_kind_of_problem_trains_and_is_saved(build, options, gpu, tmp_path):
    solution = trained_on(gpu, build(), **{"model": SMALL, "stages": BRIEF, **options})
    solution.save(tmp_path / "solution.safetensors")


@pytest.mark.parametrize("build", [decay, partial(inverse, 1e-3), partial(growth, 3)])
@pytest.mark.usefixtures("each_default")
def test_the_default_solve_converges(build, gpu):
    assert trained_on(gpu, build()).converged


ON_PATCHES = [
    "acoustics",
    "curved_exchange",
    "family_in_time",
    "moving_interface",
    "periodic_in_time",
    "pinned_at_a_point",
    "standing_front",
]


@pytest.mark.parametrize("name", ON_PATCHES)
def test_patches_solve_each_kind_of_problem(name, gpu):
    solution = trained_on(gpu, getattr(test_patches, name)(), tolerance=1e-4)
    assert solution.converged
    assert true_error(solution) < 3e-4


STATED = [
    *(test_quantities.normalised, test_quantities.volterra, test_quantities.pantograph),
    *(test_fields.bratu, test_fields.decay, test_fields.tank, test_fields.contact),
    *(test_fields.heater, test_sources.string, test_sources.tapered),
]


@pytest.mark.parametrize("make", STATED)
def test_integrals_parts_and_sources_follow_the_device(make, gpu):
    solution = trained_on(gpu, make(), tolerance=1e-4)
    assert true_error(solution) < 3e-4
    assert np.isfinite(solution.integrate("u"))
    assert trained_on(gpu, make(), SMALL, BRIEF).history.stages[0].steps == 2


def test_patches_take_a_flow_a_start_and_easier_problems_from_either_device(gpu):
    for device in (gpu, "cpu"):
        model = fp.Patches(decay(), fp.EulerFlow(width=4).to(device), degree=6)
        assert trained_on(gpu, decay(), model, through=[decay(lambda t: 1.0)]).converged
        for how in [(), (SMALL, BRIEF)]:
            start = fp.solve(decay(), *how, device=device)
            assert trained_on(gpu, decay(), start=start).converged


@pytest.mark.parametrize("make", [swing, front, noisy])
@pytest.mark.parametrize("first", ["cpu", "cuda"])
def test_patches_resume_on_the_device_as_if_unbroken(make, first, gpu, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        stop_at_fit(patch, 1, Killed)
        with pytest.raises(Killed):
            fp.solve(make(), tolerance=1e-4, checkpoint=tmp_path, device=first)
    run = partial(trained_on, gpu, make(), tolerance=1e-4)
    assert torch.equal(run(checkpoint=tmp_path).model.heads, run().model.heads)


def test_patches_on_a_device_without_float64_are_refused_with_the_way_out(mps):
    with pytest.raises((TypeError, ValueError), match="float32"):
        fp.solve(decay(), device=mps)


EACH_KIND = pytest.mark.parametrize(
    "how", [(), (SMALL, fp.GaussNewton(10, **FEW))], ids=["patches", "flow"]
)


@EACH_KIND
def test_a_solution_is_evaluated_saved_and_loaded(how, gpu, tmp_path):
    problem, t, path = decay(), np.linspace(0, 1, 5), tmp_path / "solution.safetensors"
    solution = trained_on(gpu, problem, *how)
    values = solution(t=t)["u"]
    assert values == pytest.approx(np.exp(-2 * t), abs=1e-3)
    assert solution.evaluate(lambda u_t: u_t, t=t) == pytest.approx(-2 * values, rel=0.1)
    for device in (gpu, torch.device("cpu")):
        assert solution(t=torch.tensor(t, device=device))["u"].device == device
    assert solution.errors()["u"].l2 < 1e-3
    solution.export(tmp_path / "solution.npz")
    solution.save(path)
    assert fp.load(path, problem)(t=t)["u"] == pytest.approx(values)
    model = (SMALL if how else fp.Patches)(problem).to(gpu)
    assert fp.load(path, problem, model)(t=t)["u"] == pytest.approx(values)


def test_a_loop_of_ones_own_gets_its_gradients_on_the_device(gpu):
    problem = inverse()
    loss = fp.Loss(problem, SMALL(problem).to(gpu))
    loss().backward()
    assert {weight.grad.device for weight in loss.parameters()} == {gpu}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["cuda", "mps"])
@pytest.mark.parametrize("name", [name for name in fp.diagnostics.__all__ if name.islower()])
def test_diagnostics_are_those_of_the_cpu(name, dtype, heat):
    model, points = fp.ResPINN(heat, width=3).to(dtype), np.random.default_rng(0).random((8, 2))
    measure = getattr(fp.diagnostics, name)
    here = measure(heat, model, points)
    with Pretended(float64=dtype == torch.float64) as device:
        there = measure(heat, model.to(device), points)
        assert re.sub(r"[\d.]+ s\b", "", repr(there)) == re.sub(r"[\d.]+ s\b", "", repr(here))
        assert {weight.device for weight in model.parameters()} == {device}


@pytest.mark.parametrize("build", [decay, inverse], ids=["forward", "unknown"])
def test_a_device_without_float64_gives_a_verdict(build, mps):
    stage = fp.GaussNewton(20, points=64)
    solution = trained_on(mps, build(), partial(SMALL, width=6), stage, dtype=torch.float32)
    assert solution.converged
    assert solution(t=1)["u"] == pytest.approx(np.exp(-2), rel=1e-3)


def test_windows_hand_over_on_a_device_without_float64(mps):
    trained_on(mps, decay(), SMALL, fp.Adam(1, **FEW), windows=2, dtype=torch.float32)


def test_a_stage_that_works_in_float64_resumes_on_a_device_without_it(heat, mps, tmp_path):
    run = partial(trained_on, mps, heat, SMALL, dtype=torch.float32)
    run(fp.methods.SelfScaled(2, **FEW), checkpoint=tmp_path)
    stage = fp.methods.SelfScaled(4, **FEW)
    assert run(stage, checkpoint=tmp_path).history.loss[-1] == run(stage).history.loss[-1]


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@EACH_KIND
def test_a_function_may_close_over_a_tensor_on_either_device(place, how, gpu, tmp_path):
    halves = torch.tensor([0.5, 0.5], dtype=torch.float64, device=place)
    problem = decay(
        rate=lambda t: 2 * (torch.ones_like(t)[:, None] * halves).sum(dim=1),
        start=lambda t: torch.stack([1 + t, 1 - t], dim=1) @ halves,
    )
    solution = trained_on(gpu, problem, *how)
    solution.save(tmp_path / "solution.safetensors")
    assert fp.load(tmp_path / "solution.safetensors", problem).errors()["u"].l2 < 1e-3


@pytest.mark.parametrize(
    ("backends", "used"), [("cuda:fake", {"cuda"}), ("cuda:fake,cpu:fake", {"cpu", "cuda"})]
)
def test_a_group_is_sent_only_what_its_backends_take(backends, used, gpu, monkeypatch):
    """A plain `init_process_group()` beside a GPU makes a group like the first."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    to_device = set()
    for name in ("all_reduce", "broadcast"):
        monkeypatch.setattr(
            distributed, name, lambda tensor, *_, **__: to_device.add(tensor.device.type)
        )
    distributed.init_process_group(backends, store=FakeStore(), rank=0, world_size=2)
    try:
        stages = [fp.Adam(1, **FEW), fp.LBFGS(1, **FEW), BRIEF]
        trained_on(gpu, inverse(), SMALL, stages, seconds=3600, group=distributed.group.WORLD)
        trained_on(gpu, inverse(), seconds=3600, group=distributed.group.WORLD)
    finally:
        distributed.destroy_process_group()
    assert to_device == used
