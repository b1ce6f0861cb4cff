"""Scoring on test rows, through a template of its own.

Were it the training template, every plugin's evaluation callbacks would see the test rows, and its
evaluator would offer MCC to early stopping.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccrl_avalanche.evaluation.loggers import CsvLogger, Evaluator
from ccrl_avalanche.evaluation.metrics import Cost, Forgetting, Identifiability
from ccrl_avalanche.training.template import Trainer

if TYPE_CHECKING:
    from ccrl_avalanche.experiments.learner import Learner


class Scorer:
    def __init__(self, learner: "Learner", history: CsvLogger, loggers: Sequence[Any]) -> None:
        self.learner, trainer, domains = learner, learner.trainer, learner.job.domains
        self.identifiability = Identifiability([domain.test for domain in domains])
        cost = Cost(trainer, learner.plugins, [domain.train.x for domain in domains])
        evaluator = Evaluator(self.identifiability, Forgetting(history.after), cost)
        evaluator.log_to(loggers)
        self.template = Trainer(model=trainer.model, optimizer=None, evaluator=evaluator, device=trainer.device)

    def score(self) -> None:
        self.template.model = self.learner.trainer.model  # a plugin may have replaced it
        self.template.clock.train_exp_counter = self.learner.learned
        self.template.eval([self.learner.benchmark.test_stream[domain] for domain in self._domains()])

    def latents(self) -> dict[str, np.ndarray]:
        return self.identifiability.latents(self.learner.trainer.model.eval(), self._domains())[0]

    def _domains(self) -> range:
        return range(self.learner.settings.score_domains or self.learner.learned)
