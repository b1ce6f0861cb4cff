from typing import Any, ClassVar

from ccrl_avalanche.training.strategy import Strength
from ccrl_avalanche.training.teacher import WithTeacher, distillation
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class LwF(WithTeacher):
    """Learning without forgetting: on the current rows, keeps the outputs near those of the previous model.

    After Li and Hoiem, 2017. Avalanche's plugin distils class scores, and crashes here.
    """

    tuned: ClassVar = {"flow": FOR_FLOW["lwf"]}

    def __init__(self, strength: Strength = TUNED["lwf"]["strength"]) -> None:
        super().__init__()
        self.strength = strength

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if self.teacher is not None:
            drift = distillation(strategy.model, strategy.mb_x, self.teacher.outputs(strategy.mb_x))
            strategy.loss = strategy.loss + self.strength * drift
