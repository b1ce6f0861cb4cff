from typing import Annotated, Any, ClassVar

from pydantic import Field

from ccrl_avalanche.training.experiences import Batches
from ccrl_avalanche.training.memory import Memory
from ccrl_avalanche.training.strategy import Reads, Restarting
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class GDumb(Restarting):
    """After each domain, trains afresh on the memory alone.

    After Prabhu et al., 2020. Avalanche's plugin is right, but has only a total budget and collates row by row.
    """

    reads: Reads = "memory"
    replaces_loader = True
    tuned: ClassVar = {"flow": FOR_FLOW["gdumb"]}

    def __init__(
        self,
        memory: Annotated[int, Field(ge=1, description="rows kept of each domain")] = 256,
        passes: Annotated[int, Field(ge=1, description="passes over the memory an epoch")] = TUNED["gdumb"]["passes"],
    ) -> None:
        super().__init__()
        self.memory, self.passes = Memory(memory), passes

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        self.memory.add(strategy)
        strategy.dataloader = Batches(self.memory.x, self.memory.domain, strategy.train_mb_size, passes=self.passes)
