from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.training.gradients import fisher_diagonal
from ccrl_avalanche.training.penalty import ImportancePenalty, RowsMeasured, some_rows
from ccrl_avalanche.training.strategy import Strength
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class EWC(ImportancePenalty):
    """Elastic weight consolidation: holds each parameter in place in proportion to its Fisher information.

    After Kirkpatrick et al., 2017; online after Schwarz et al., 2018. Avalanche's plugin squares the
    gradient of a batch's mean, so that its Fisher shrinks as the batch grows.
    """

    tuned: ClassVar = {"flow": FOR_FLOW["ewc"]}

    def __init__(
        self,
        strength: Strength = TUNED["ewc"]["strength"],
        mode: Annotated[Literal["separate", "online"], Field(description="an anchor a domain, or one")] = "separate",
        decay: Annotated[float, Field(ge=0, le=1, description="online: share of the Fisher kept at each domain")] = 1,
        rows: RowsMeasured = 2048,
    ) -> None:
        super().__init__(strength)
        if decay != 1 and mode != "online":
            raise InputError("decay needs mode=online")
        self.mode, self.decay, self.rows = mode, decay, rows

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        fisher = fisher_diagonal(strategy.model, *some_rows(strategy, self.rows))
        if self.mode == "online":
            self.move_anchor(strategy.model, fisher, self.decay)
        else:
            self.add_anchor(strategy.model, fisher)
