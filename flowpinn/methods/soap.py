"""The SOAP stage."""

from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from flowpinn.arguments import whole_number
from flowpinn.objective import Objective
from flowpinn.training.first_order import Adam, GradientStepper
from flowpinn.training.stage import Stepper


@dataclass(frozen=True)
class SOAP(Adam):
    """A stage of Adam in the eigenbases of each gradient's second moments.

    It needs the package pytorch-optimizer. Vyas et al., arXiv:2409.11321, with the settings of
    jaxpi: no weight decay, and vectors rotated too.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        lr: the learning rate.
        final_lr: if given, the rate decays exponentially to this one after the warmup.
        warmup: the number of steps over which the rate rises linearly from 0 to `lr`.
        every: the number of steps between renewals of the bases.
    """

    _: KW_ONLY
    warmup: int = 100
    every: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("warmup", self.warmup, least=0)
        whole_number("every", self.every)
        if self.final_lr and self.steps and self.steps <= self.warmup:
            raise ValueError(
                f"The rate cannot decay to final_lr within its warmup of {self.warmup} steps. "
                "Take more steps, or a shorter warmup."
            )

    def obstacle(self, objective: Objective) -> str | None:
        if find_spec("pytorch_optimizer") is None:
            return "it needs pytorch-optimizer. Install it with `pip install pytorch-optimizer`."
        return None

    def start(self, objective: Objective) -> Stepper:
        import pytorch_optimizer  # it takes a second, which no other stage should pay

        optimizer = pytorch_optimizer.SOAP(
            objective.network.parameters,
            self.lr,
            betas=(0.9, 0.999),
            weight_decay=0,
            precondition_frequency=self.every,
            precondition_1d=True,
        )
        optimizer.register_step_post_hook(_make_contiguous)
        return GradientStepper(objective, optimizer, LambdaLR(optimizer, lambda n: self._share(n)))

    def _share(self, step: int) -> float:
        if step < self.warmup:
            return step / self.warmup
        if self.final_lr is None or self.steps is None:
            return 1.0
        return (self.final_lr / self.lr) ** ((step - self.warmup) / (self.steps - self.warmup))


def _make_contiguous(optimizer: Optimizer, *_: object) -> None:
    """Lay the bases out as a checkpoint does, since their layout decides how products round."""
    for state in optimizer.state.values():
        state["Q"] = [basis.contiguous() if len(basis) else basis for basis in state["Q"]]
