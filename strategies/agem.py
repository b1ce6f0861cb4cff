from typing import Annotated, Any, ClassVar

from pydantic import Field

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.training.gradients import batch_gradient, flat_gradient, set_gradient
from ccrl_avalanche.training.memory import Memory
from ccrl_avalanche.training.strategy import Reads, RowsKept, Strategy
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class AGEM(Strategy):
    """GEM with one constraint: the loss on a random batch of the memory must not rise.

    After Chaudhry et al., 2019. Avalanche's plugin is right, but collates its batch row by row.
    """

    reads: Reads = "memory"
    tuned: ClassVar = {"flow": FOR_FLOW["agem"]}

    def __init__(
        self,
        memory: RowsKept = 256,
        batch: Annotated[int, Field(ge=1, description="rows behind the reference gradient")] = TUNED["agem"]["batch"],
    ) -> None:
        super().__init__()
        self.memory, self.batch = Memory(memory), batch

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        if not len(self.memory):
            return
        drawn = self.memory.draw(self.batch)
        reference = batch_gradient(strategy.model, self.memory.x[drawn], self.memory.domain[drawn]).double()
        gradient = flat_gradient(strategy.model)
        overlap = gradient.double() @ reference
        if not overlap.isfinite():
            raise TrainingError.at(strategy, "a gradient is not finite")
        if overlap < 0:
            set_gradient(strategy.model, gradient - (overlap / (reference @ reference) * reference).to(gradient))

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.memory.add(strategy)
