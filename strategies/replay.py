import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ccrl_avalanche.training.memory import Memory, extend_batch
from ccrl_avalanche.training.strategy import Ratio, Reads, RowsKept, Strategy
from ccrl_strategies.tuned import FOR_FLOW, TUNED

Budget = Annotated[Literal["per_domain", "total"], Field(description="whether memory counts each domain's rows or all")]


class Replay(Strategy):
    """Experience replay: adds remembered rows to every batch.

    After Chaudhry et al., 2019. Avalanche's plugin is right, but has only a total budget and collates row by row.
    """

    reads: Reads = "memory"
    tuned: ClassVar = {"flow": FOR_FLOW["replay"]}

    def __init__(
        self, memory: RowsKept = 256, budget: Budget = "per_domain", ratio: Ratio = TUNED["replay"]["ratio"]
    ) -> None:
        super().__init__()
        self.memory, self.ratio = Memory(memory, shared=budget == "total"), ratio

    def row_budget(self, memory: int) -> tuple[int, int]:
        return (0, memory) if self.memory.shared else (memory, 0)

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        if len(self.memory) and self.ratio:
            drawn = self.memory.draw(math.ceil(self.ratio * len(strategy.mb_x)))
            extend_batch(strategy, self.memory.x[drawn], self.memory.domain[drawn])

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.memory.add(strategy)
