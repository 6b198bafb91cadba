"""A program waits only for the libraries that it needs."""

import subprocess
import sys


def run(program):
    subprocess.run([sys.executable, "-c", f"import sys, flowpinn as fp\n{program}"], check=True)


def test_a_solve_imports_nothing_slow_that_it_does_not_need():
    run("""
conditions = {"load": fp.Equation(lambda lap_u: lap_u + 1), "rim": fp.Dirichlet("boundary", u=0)}
assert fp.solve(fp.Problem(fp.Ball(x=0, y=0, radius=1), ["u"], conditions)).converged
assert not {"scipy.linalg", "scipy.sparse", "flowpinn.catalog"} & set(sys.modules)
fp.solve(fp.catalog.schrodinger(), fp.HCPINN, fp.GaussNewton(1, points=32))
slow = {"matplotlib", "sympy", "torch._dynamo", "torchdiffeq", "scipy.stats", "onnx", "onnxruntime"}
assert not slow & set(sys.modules)
assert fp.plot.field and fp.diagnostics.ntk and not hasattr(fp, "plots")
""")


def test_an_ode_flow_that_was_first_run_for_inference_can_be_trained():
    run("""
import torch
model, points = fp.OPINN(fp.catalog.heat(), method="dopri5"), torch.rand(4, 2).double()
with torch.inference_mode():
    model(points)
model(points).sum().backward()
assert all(weight.grad.any() for weight in model.flow.parameters())
""")
