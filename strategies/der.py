from typing import Any, ClassVar

from ccrl_avalanche.training.strategy import Ratio, RowsKept, Strength
from ccrl_avalanche.training.teacher import distillation
from ccrl_strategies.replay import Budget, Replay
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class DER(Replay):
    """Dark experience replay: replay that also keeps remembered rows' outputs as they were when stored.

    DER++ of Buzzega et al., 2020, storing at the end of a domain. Avalanche's is a template for classifiers.
    """

    tuned: ClassVar = {"flow": FOR_FLOW["der"]}

    def __init__(
        self,
        memory: RowsKept = 256,
        budget: Budget = "per_domain",
        ratio: Ratio = 1,
        strength: Strength = TUNED["der"]["strength"],
    ) -> None:
        super().__init__(memory, budget, ratio)
        self.strength = strength

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if len(self.memory) and self.strength:
            drawn = self.memory.draw(strategy.train_mb_size)
            drift = distillation(strategy.model, self.memory.x[drawn], self.memory.outputs[drawn])
            strategy.loss = strategy.loss + self.strength * drift

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.memory.add(strategy, with_outputs=True)
