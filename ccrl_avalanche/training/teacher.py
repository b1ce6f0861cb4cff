"""A frozen copy of the model, for strategies that remember a function in place of rows."""

import copy
from typing import Any

from torch import Tensor

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.base import LatentModel, evaluating
from ccrl_avalanche.training.strategy import Strategy


class WithTeacher(Strategy):
    """Holds the model as it was at the end of the previous domain."""

    def __init__(self) -> None:
        super().__init__()
        self.teacher: LatentModel | None = None

    def check_model(self, model: LatentModel) -> None:
        try:
            copy.deepcopy(model)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{type(self).__name__} keeps a copy of the model, and copying fails: {error}") from error

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.teacher = copy.deepcopy(strategy.model).requires_grad_(False).eval()


def distillation(model: LatentModel, x: Tensor, targets: Tensor) -> Tensor:
    """The squared distance from the model's outputs to earlier ones, averaged over rows."""
    with evaluating(model, len(x) == 1):
        return (model.outputs(x) - targets).square().sum(-1).mean()
