from typing import Annotated, Any

from pydantic import Field

from ccrl_avalanche.fitting.sample import split
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.training.refitting import Refitting
from ccrl_avalanche.training.strategy import Restarting
from ccrl_strategies.cumulative import Cumulative


class Joint(Cumulative, Restarting, Refitting):
    """After each domain, trains afresh on every row seen so far: the paper's upper bound.

    Avalanche's `JointTraining` trains once, so it gives no score for fewer domains.
    A flow gets the starts and the search of `refit`, so that this is its bound too. It has more effort, since
    its one search stands in for all those that `refit` has made by this domain.
    """

    def __init__(
        self, effort: Annotated[float, Field(gt=0, le=100, description="for a flow, scales the steps of a fit")] = 3.0
    ) -> None:
        super().__init__()
        self.effort = effort

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if not isinstance(strategy.model, Flow):
            super().before_training_exp(strategy, **kwargs)
            return
        self.memory.add(strategy)
        if strategy.train_epochs:  # none where the result would go unscored
            self.fit(strategy, [split(x) for x, _ in self.memory.by_domain()], warm=False, effort=self.effort)
