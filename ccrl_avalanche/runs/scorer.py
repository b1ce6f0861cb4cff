"""Scoring on test rows, through a template of its own.

Were it the training template, every plugin's evaluation callbacks would see the test rows, and its
evaluator would offer MCC to early stopping.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccrl_avalanche.training.loggers import CsvLogger, Evaluator
from ccrl_avalanche.training.metrics import Cost, Forgetting, Identifiability
from ccrl_avalanche.training.template import LatentTemplate

if TYPE_CHECKING:
    from ccrl_avalanche.runs.assembly import Assembly


class Scorer:
    def __init__(self, assembly: "Assembly", history: CsvLogger, loggers: Sequence[Any]) -> None:
        self.assembly, template, domains = assembly, assembly.template, assembly.plan.domains
        self.identifiability = Identifiability([domain.test for domain in domains])
        cost = Cost(template, assembly.plugins, [domain.train.x for domain in domains])
        evaluator = Evaluator(self.identifiability, Forgetting(history.after), cost)
        evaluator.log_to(loggers)
        self.template = LatentTemplate(
            model=template.model, optimizer=None, evaluator=evaluator, device=template.device
        )

    def score(self) -> None:
        self.template.model = self.assembly.template.model  # a plugin may have replaced it
        self.template.clock.train_exp_counter = self.assembly.learned
        self.template.eval([self.assembly.benchmark.test_stream[domain] for domain in self._domains()])

    def latents(self) -> dict[str, np.ndarray]:
        return self.identifiability.latents(self.assembly.template.model.eval(), self._domains())[0]

    def _domains(self) -> range:
        return range(self.assembly.settings.score_domains or self.assembly.learned)
