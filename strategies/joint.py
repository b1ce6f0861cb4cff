from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ccrl_avalanche.ica.options import Effort
from ccrl_avalanche.training.experiences import exact_rows_of
from ccrl_avalanche.training.refitting import Refitting
from ccrl_avalanche.training.strategy import Restarting
from ccrl_strategies.cumulative import Cumulative


class Joint(Cumulative, Restarting, Refitting):
    """After each domain, trains afresh on every row seen so far: the paper's upper bound.

    Avalanche's `JointTraining` trains once, so it gives no score for fewer domains.
    On a flow this is `ContinualICA.fit`, so that it is the bound of `refit` too. It has more effort, since its one
    search stands in for all those that `refit` has made by this domain.
    """

    def __init__(
        self, effort: Annotated[Effort, Field(description="for a flow, scales the steps of a fit")] = 3.0
    ) -> None:
        super().__init__()
        self.effort = effort
        self.domains: list[tuple[int, np.ndarray]] = []

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if self.takes_steps(type(strategy.model)):
            super().before_training_exp(strategy, **kwargs)
            return
        self.domains.append(exact_rows_of(strategy.experience))
        if strategy.train_epochs:  # none where the result would go unscored
            self.learn(strategy, None, self.domains, effort=self.effort)
