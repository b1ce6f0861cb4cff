"""Scoring on test rows, through a template of its own.

Were it the training template, every plugin's evaluation callbacks would see the test rows, and its
evaluator would offer MCC to early stopping.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ccrl_avalanche.evaluation.graphs import Graphs
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.runs.settings import Settings
from ccrl_avalanche.training.loggers import CsvLogger, Evaluator
from ccrl_avalanche.training.metrics import Cost, Forgetting, Identifiability
from ccrl_avalanche.training.template import LatentTemplate

if TYPE_CHECKING:
    from ccrl_avalanche.runs.assembly import Assembly


class Scorer:
    def __init__(self, assembly: Assembly, history: CsvLogger, loggers: Sequence[Any]) -> None:
        self.assembly, template, domains = assembly, assembly.template, assembly.plan.domains
        self.identifiability = Identifiability(
            [domain.test for domain in domains], history.after, assembly.plan.data.graph
        )
        cost = Cost(template, assembly.plugins, [domain.train.x for domain in domains], Settings.model_fields)
        evaluator = Evaluator(self.identifiability, Forgetting(history.after), cost)
        evaluator.log_to(loggers)
        self.template = LatentTemplate(
            model=template.model, optimizer=None, evaluator=evaluator, device=template.device
        )

    def score(self) -> None:
        self.template.model = self._model()
        self.template.clock.train_exp_counter = self.assembly.learned
        self.template.eval([self.assembly.benchmark.test_stream[domain] for domain in self._domains()])

    def latents(self) -> dict[str, np.ndarray]:
        return self.identifiability.latents(self.assembly.template.model.eval(), self._domains())[0]

    def graphs(self, latents: dict[str, np.ndarray]) -> Graphs | None:
        return self.identifiability.graphs(self.assembly.template.model, latents)

    def _model(self) -> LatentModel:
        """A model whose priors follow its rows is judged by its map. So a copy takes them from the validation rows.

        Otherwise a strategy that keeps no rows would be charged for old priors that a mere shift of the outputs had
        left behind. The copy is thrown away, so training learns nothing from this.
        """
        model = self.assembly.template.model  # a plugin may have replaced it
        if model.couples:
            model, stream = copy.deepcopy(model), self.assembly.benchmark.valid_stream
            parts = zip(*(stream[domain].rows for domain in range(self.assembly.learned)), strict=True)
            model.remember(*(torch.cat(part).to(self.template.device) for part in parts))
        return model

    def _domains(self) -> range:
        return range(self.assembly.settings.score_domains or self.assembly.learned)
