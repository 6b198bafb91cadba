"""Share one solve among processes: `torchrun --standalone --nproc-per-node 2 distributed.py`."""

from matplotlib import pyplot
from torch import distributed

import flowpinn as fp

if distributed.is_torchelastic_launched():
    distributed.init_process_group("gloo")

problem = fp.catalog.burgers_1d()
solution = fp.solve(
    problem,
    fp.ResPINN(problem, width=12, blocks=4, activation="tanh"),
    fp.GaussNewton(100, points=4096, resampling=fp.RAD(candidates=8192)),
    group=distributed.group.WORLD,  # None without torchrun, which means one process
)

if not distributed.is_initialized() or distributed.get_rank() == 0:
    print(solution)
    fp.plot.field(solution)
    pyplot.savefig("distributed.png")
if distributed.is_initialized():
    distributed.destroy_process_group()
