from typing import Any

from ccrl_avalanche.training.experiences import Batches
from ccrl_avalanche.training.memory import Memory
from ccrl_avalanche.training.strategy import Reads, Strategy


class Cumulative(Strategy):
    """Goes on training the same model on every row seen so far.

    Avalanche's `Cumulative` is a template, not a plugin, and collates single rows.
    """

    reads: Reads = "everything"
    replaces_loader = True

    def __init__(self) -> None:
        super().__init__()
        self.memory = Memory(rows=None)

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        self.memory.add(strategy)
        strategy.dataloader = Batches(self.memory.x, self.memory.domain, strategy.train_mb_size)
