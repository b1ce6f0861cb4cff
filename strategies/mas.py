from typing import Any, ClassVar

from ccrl_avalanche.training.gradients import output_sensitivity
from ccrl_avalanche.training.penalty import ImportancePenalty, RowsMeasured, some_rows
from ccrl_avalanche.training.strategy import Strength
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class MAS(ImportancePenalty):
    """Memory-aware synapses: holds each parameter in place in proportion to its pull on the model's outputs.

    After Aljundi et al., 2018. Avalanche's plugin would measure the pull on the loss terms.
    """

    tuned: ClassVar = {"flow": FOR_FLOW["mas"]}

    def __init__(self, strength: Strength = TUNED["mas"]["strength"], rows: RowsMeasured = 2048) -> None:
        super().__init__(strength)
        self.rows = rows

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        x, _ = some_rows(strategy, self.rows)
        self.move_anchor(strategy.model, output_sensitivity(strategy.model, x))
