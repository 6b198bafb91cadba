"""A module and a training loop of your own, with flowpinn for the loss and the verdict."""

import torch
from torch import nn

import flowpinn as fp

problem = fp.Problem(
    fp.Box(t=(0, 3)),
    fields=["u"],
    conditions={
        "spring": fp.Equation(lambda u, u_tt: u_tt + u),
        "start": fp.Initial(u=1, u_t=0),
    },
    reference=lambda t: torch.cos(t),
)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1)).double()

loss = fp.Loss(problem, model, points=64)
optimizer = torch.optim.Adam(loss.parameters(), lr=1e-2)
for _ in range(1000):
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
print(loss.solution())

# The same module goes on under any of flowpinn's stages.
solution = fp.solve(problem, model, fp.GaussNewton(30, points=256))
print(solution)
fp.plot.field(solution)[0].figure.savefig("own_loop.png")
print("The picture is in own_loop.png")
