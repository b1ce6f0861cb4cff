"""The base of strategies that fit a flow to all domains at once, in place of the template's epochs."""

from collections.abc import Sequence
from typing import Any

import torch

from ccrl_avalanche.evaluation.stage import estimate_stage
from ccrl_avalanche.fitting.refit import refit
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Split, thinned
from ccrl_avalanche.training.strategy import Strategy


class Refitting(Strategy):
    """A subclass calls `fit` from `before_training_exp`."""

    refits = True
    replaces_loader = True

    def __init__(self) -> None:
        super().__init__()
        self.figures: dict[str, float] = {}
        self.epochs: int | None = None

    @torch.no_grad()
    def fit(self, strategy: Any, domains: Sequence[Split], *, warm: bool, effort: float, brief: bool = False) -> None:
        model = strategy.model
        loss = refit(model, domains, warm=warm, effort=effort, brief=brief)
        rows = [thinned(torch.cat(domain), MOST_SUMMARISED) for domain in domains]
        evidence = estimate_stage([model.encode(x)[:, : model.changing].cpu().numpy() for x in rows])
        kind, depth, width = model.form
        layers = {"flow_depth": depth, "flow_width": width, "flow_coupling": int(kind == "coupling")}
        self.figures = {"held_out_loss": loss, **layers, **evidence.figures()}
        self.epochs, strategy.train_epochs = strategy.train_epochs, 0

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if self.epochs is not None:
            strategy.train_epochs, self.epochs = self.epochs, None

    def metrics(self) -> dict[str, float]:
        return self.figures
