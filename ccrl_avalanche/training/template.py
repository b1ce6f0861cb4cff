"""The one Avalanche template on which every strategy runs."""

import math
import time
from typing import Any

from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.common.seeding import seeded
from ccrl_avalanche.models.base import Criterion, LatentModel
from ccrl_avalanche.training.experiences import Batches, rows_of
from ccrl_avalanche.training.strategy import overrides

EVAL_ROWS = 8192
SHAPE_THE_LOSS = ("before_forward", "after_forward", "before_backward")


class LatentTemplate(SupervisedTemplate):
    """Avalanche's supervised loop with all of its callbacks, a fast loader, and guards on the result."""

    model: LatentModel

    def __init__(self, *, seed: int = 0, reset_optimizer: bool = False, **kwargs: Any) -> None:
        super().__init__(criterion=Criterion(), eval_mb_size=EVAL_ROWS, **kwargs)
        self.seed, self.reset_optimizer = seed, reset_optimizer
        self.seconds = 0.0
        """Wall time spent in `train`, less compiling."""
        self._loss_shaped, self._may_solve, self._solved = True, False, False

    def train(self, *args: Any, **kwargs: Any) -> Any:
        start = self.now()
        metrics = super().train(*args, **kwargs)
        self.seconds += self.now() - start
        return metrics

    def now(self) -> float:
        """A clock that stands still during compiling, whose cost depends on the cache and not on the strategy."""
        return time.perf_counter() - (self.model.compiler.seconds if self.model.compiler else 0.0)

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        # The loss samples noise. Drawn from training's generator, it would change the rest of the run.
        with seeded():
            return super().eval(*args, **kwargs)

    def train_dataset_adaptation(self, **kwargs: Any) -> None:
        self.adapted_dataset = self.experience.dataset

    def make_train_dataloader(self, **kwargs: Any) -> None:
        if self.adapted_dataset is self.experience.dataset:
            self.dataloader = Batches(*self._rows(), self.train_mb_size)
        else:  # a plugin has put other data in its place
            super().make_train_dataloader(**kwargs)

    def make_eval_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = Batches(*self._rows(), self.eval_mb_size, shuffle=False)

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        super().check_model_and_optimizer(**kwargs)
        if self.reset_optimizer:
            self.optimizer.state.clear()

    def training_epoch(self, **kwargs: Any) -> None:
        self._loss_shaped = any(overrides(p, SHAPE_THE_LOSS) for p in self.plugins if p is not self.evaluator)
        super().training_epoch(**kwargs)

    def _before_forward(self, **kwargs: Any) -> None:
        super()._before_forward(**kwargs)
        compiler = getattr(self.model, "compiler", None)
        self._may_solve = compiler is not None and not self._loss_shaped and compiler.is_plain(self)

    def forward(self) -> Tensor:
        # Only the loop's own call may set gradients. A plugin's call expects a graph, and `.grad` left alone.
        plain, self._may_solve = self._may_solve, False
        terms = self.model.compiler.solve(self.model, self.mb_x, self.mb_task_id) if plain else None
        self._solved = terms is not None
        return super().forward() if terms is None else terms

    def backward(self) -> None:
        if not math.isfinite(self.loss.item()):
            raise TrainingError.at(self, f"the loss is {self.loss.item()}")
        solved, self._solved = self._solved, False
        if not solved:
            super().backward()

    def _after_training_exp(self, **kwargs: Any) -> None:
        super()._after_training_exp(**kwargs)
        # Otherwise a replayed row, or Adam's momentum on a zero gradient, would move a finished domain's prior.
        self.model.zero_grad()
        self.model.domains.requires_grad_(False)

    def _rows(self) -> tuple[Tensor, Tensor]:
        x, domain = rows_of(self.experience)
        return x.to(self.device), domain.to(self.device)
