"""The quadratic penalty that EWC, SI and MAS share. They differ in how they measure importance."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.training.experiences import rows_of
from ccrl_avalanche.training.gradients import flat_parameters
from ccrl_avalanche.training.strategy import Strategy

RowsMeasured = Annotated[int, Field(ge=1, description="rows of the current domain on which importance is measured")]


class ImportancePenalty(Strategy):
    """Adds strength · Σ importance · (θ − anchor)² to the loss, over the shared parameters θ."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.importance = torch.empty(0)  # (anchors, parameters)
        self.anchor = torch.empty(0)

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if len(self.anchor):
            moved = flat_parameters(strategy.model) - self.anchor
            strategy.loss = strategy.loss + self.strength * (self.importance * moved.square()).sum()

    def penalty_gradient(self, parameters: Tensor) -> Tensor | float:
        return 2 * self.strength * (self.importance * (parameters - self.anchor)).sum(0) if len(self.anchor) else 0.0

    def add_anchor(self, model: LatentModel, importance: Tensor) -> None:
        """Tie the parameters to their present values too, beside every earlier anchor."""
        self.importance = torch.cat([self.importance.to(importance), importance[None]])
        self.anchor = torch.cat([self.anchor.to(importance), flat_parameters(model).detach()[None]])

    def move_anchor(self, model: LatentModel, importance: Tensor, decay: float = 1.0) -> None:
        """Tie the parameters to their present values alone, with the earlier importance decayed and added."""
        self.importance = (importance + decay * self.importance.to(importance).sum(0))[None]
        self.anchor = flat_parameters(model).detach()[None]


def some_rows(strategy: Any, count: int) -> list[Tensor]:
    """Random rows of the current domain, with their labels, on which to measure importance."""
    x, domain = rows_of(strategy.experience)
    chosen = torch.randperm(len(x))[:count]
    return [x[chosen].to(strategy.device), domain[chosen].to(strategy.device)]
