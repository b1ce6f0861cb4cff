"""The base of strategies that hand each domain to the learner, in place of the template's epochs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.training.strategy import Strategy


class Refitting(Strategy):
    """A subclass calls `learn` from `before_training_exp`."""

    replaces_loader = True

    def __init__(self) -> None:
        super().__init__()
        self.figures: dict[str, float] = {}
        self.epochs: int | None = None

    @classmethod
    def takes_steps(cls, model: type[LatentModel]) -> bool:
        return not model.offers("adopt")

    def learn(
        self, strategy: Any, learner: Learner | None, domains: Iterable[tuple[int, np.ndarray]], **options: Any
    ) -> Learner:
        """Update `learner`, or a new one with the run's seed, and give the result to the template's model."""
        if learner is None:
            learner = Learner(strategy.seed if hasattr(strategy, "seed") else int(torch.randint(2**32, ())))
        chosen = Options(device=str(strategy.device), **strategy.model.learner_options, **options)
        learner = learner.learn(((str(label), x) for label, x in domains), chosen, getattr(strategy, "selection", None))
        strategy.model.adopt(learner.representation)
        self.figures = dict(learner.summary["figures"])
        self.epochs, strategy.train_epochs = strategy.train_epochs, 0
        return learner

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if self.epochs is not None:
            strategy.train_epochs, self.epochs = self.epochs, None

    def metrics(self) -> dict[str, float]:
        return self.figures
