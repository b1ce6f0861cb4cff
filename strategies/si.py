from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field

from ccrl_avalanche.training.gradients import flat_gradient, flat_parameters
from ccrl_avalanche.training.penalty import ImportancePenalty
from ccrl_avalanche.training.strategy import Strength
from ccrl_strategies.tuned import FOR_FLOW, TUNED


class SI(ImportancePenalty):
    """Synaptic intelligence: holds each parameter in place in proportion to the fall in loss that it earned.

    After Zenke et al., 2017. On a CPU, Avalanche's plugin finds every importance to be 0.
    """

    tuned: ClassVar = {"flow": FOR_FLOW["si"]}

    def __init__(
        self,
        strength: Strength = TUNED["si"]["strength"],
        damping: Annotated[float, Field(gt=0, description="added to the squared distance travelled")] = 0.1,
    ) -> None:
        super().__init__(strength)
        self.damping = damping

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.start = self.position = flat_parameters(strategy.model).detach()
        self.earned = self.gradient = torch.zeros_like(self.start)

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        self.gradient = flat_gradient(strategy.model) - self.penalty_gradient(self.position)

    def after_update(self, strategy: Any, **kwargs: Any) -> None:
        before, self.position = self.position, flat_parameters(strategy.model).detach()
        self.earned = self.earned - self.gradient * (self.position - before)

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        # Momentum can carry a parameter uphill, and a negative importance would reward moving without limit.
        importance = self.earned.clamp(min=0) / ((self.position - self.start).square() + self.damping)
        self.move_anchor(strategy.model, importance)
        del self.start, self.position, self.earned, self.gradient
