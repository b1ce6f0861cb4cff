"""The one Avalanche template on which every strategy runs."""

import math
import time
from operator import length_hint
from typing import Any

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.common.seeding import seeded
from ccrl_avalanche.data.selection import Selection
from ccrl_avalanche.models.base import Criterion, LatentModel
from ccrl_avalanche.training.experiences import Batches, rows_of
from ccrl_avalanche.training.strategy import overrides

EVAL_ROWS = 8192
SHAPE_THE_LOSS = ("before_forward", "after_forward", "before_backward")


class LatentTemplate(SupervisedTemplate):
    """Avalanche's supervised loop with all of its callbacks, a fast loader, and guards on the result."""

    model: LatentModel

    def __init__(
        self,
        *,
        seed: int = 0,
        reset_optimizer: bool = False,
        decay: float = 0,
        clip_norm: float = 0,
        selection: Selection | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(criterion=Criterion(), eval_mb_size=EVAL_ROWS, **kwargs)
        self.seed, self.reset_optimizer = seed, reset_optimizer
        self.decay, self.clip_norm, self.selection = decay, clip_norm, selection
        self._left, self._last_epoch = 1.0, list[tuple[Tensor, Tensor]]()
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

    def _before_training_exp(self, **kwargs: Any) -> None:
        if not len(self.model.domains):
            with torch.no_grad():
                self.model.prepare(self._rows()[0])
        super()._before_training_exp(**kwargs)

    def _train_exp(self, *args: Any, **kwargs: Any) -> None:
        if self.model.takes_steps:
            super()._train_exp(*args, **kwargs)
        elif self.train_epochs:  # none where the result would go unscored
            loader = self.dataloader
            batches = [(loader.x, loader.domain)] if isinstance(loader, Batches) else loader
            self._last_epoch = [(x, domain) for x, *_, domain in batches]

    def training_epoch(self, **kwargs: Any) -> None:
        self._keeps_rows = self.model.couples or self.model.offers("finish")
        self._epoch_steps = length_hint(self.dataloader) or math.inf
        self._loss_shaped = any(overrides(p, SHAPE_THE_LOSS) for p in self.plugins if p is not self.evaluator)
        super().training_epoch(**kwargs)
        if self.eval_every > 0:  # validation follows, in eval mode
            self._show_last_epoch()

    def _before_training_iteration(self, **kwargs: Any) -> None:
        """The learning rate holds, and then falls in a straight line to 0 over the last `decay` of the steps."""
        if self.decay:
            epochs = self.clock.train_exp_epochs + self.clock.train_epoch_iterations / self._epoch_steps
            self._left = min(1.0, max(0.0, 1 - epochs / self.train_epochs) / self.decay)
        self.model.anneal(self._left)
        super()._before_training_iteration(**kwargs)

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

    def optimizer_step(self) -> None:
        if self._keeps_rows:
            if self.clock.train_epoch_iterations == 0:
                self._last_epoch = []
            self._last_epoch.append((self.mb_x, self.mb_task_id))
        groups = self.optimizer.param_groups
        if self.clip_norm:  # by hand, since `clip_grad_norm_` would add a tenth to a step
            gradients = [p.grad for group in groups for p in group["params"] if p.grad is not None]
            if (norm := math.hypot(*(torch.linalg.vector_norm(g).item() for g in gradients))) > self.clip_norm:
                for gradient in gradients:
                    gradient.mul_(self.clip_norm / norm)
        rates = [group["lr"] for group in groups]  # put back, so that a plugin's scheduler sees only its own work
        for group in groups:
            group["lr"] = group["lr"] * self._left
        super().optimizer_step()
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    @torch.no_grad()
    def _show_last_epoch(self) -> None:
        self.model.anneal(0)
        if self._last_epoch:
            x, domain = (torch.cat(part).to(self.device) for part in zip(*self._last_epoch, strict=True))
            if self.model.couples:
                self.model.remember(x, domain)
            self.model.finish(x, domain)

    def _after_training_exp(self, **kwargs: Any) -> None:
        self._show_last_epoch()
        self._last_epoch = []
        super()._after_training_exp(**kwargs)
        # Otherwise a replayed row, or Adam's momentum on a zero gradient, would move a finished domain's prior.
        self.model.zero_grad()
        if not self.model.contrasts:
            self.model.domains.requires_grad_(False)

    def _rows(self) -> tuple[Tensor, Tensor]:
        x, domain = rows_of(self.experience)
        return x.to(self.device), domain.to(self.device)
