import math
from typing import Any, ClassVar

import torch

from ccrl_avalanche.training.memory import extend_batch
from ccrl_avalanche.training.strategy import Ratio
from ccrl_avalanche.training.teacher import WithTeacher
from ccrl_strategies.tuned import FOR_FLOW, TUNED

POOL = 4096


class GenerativeReplay(WithTeacher):
    """Adds to every batch rows of earlier domains that the previous model generates. It stores no rows.

    After Shin et al., 2017. Avalanche's plugin labels generated rows with the current domain.
    """

    needs: ClassVar = {"sample": "it needs a model that generates rows"}
    tuned: ClassVar = {"flow": FOR_FLOW["generative_replay"]}

    def __init__(self, ratio: Ratio = TUNED["generative_replay"]["ratio"]) -> None:
        super().__init__()
        self.ratio = ratio
        self.pool: tuple[torch.Tensor, torch.Tensor] | None = None

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        if self.teacher is not None and self.ratio:  # a pool for each epoch: sampling at each step would cost more
            domain = torch.randint(len(self.teacher.domains), (POOL,), device=strategy.device)
            self.pool = self.teacher.sample(domain), domain

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        if self.pool is not None:
            drawn = torch.randint(POOL, (math.ceil(self.ratio * len(strategy.mb_x)),))
            extend_batch(strategy, self.pool[0][drawn], self.pool[1][drawn])

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().after_training_exp(strategy, **kwargs)
        self.pool = None
