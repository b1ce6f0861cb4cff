"""A run's model, plugins and template, put together and checked before anything is trained or written."""

import copy
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from avalanche.core import BasePlugin
from avalanche.evaluation.metrics import loss_metrics

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.seeding import seeded
from ccrl_avalanche.data.selection import Random, Selection
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.transformer import Transformer
from ccrl_avalanche.models.trial import try_out
from ccrl_avalanche.runs.compiling import Compiling, compiled_part
from ccrl_avalanche.runs.component import Component
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.resolution import resolve
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.composition import check_together, takes_steps
from ccrl_avalanche.training.experiences import as_benchmark
from ccrl_avalanche.training.loggers import Evaluator
from ccrl_avalanche.training.strategy import Strategy
from ccrl_avalanche.training.template import LatentTemplate

_trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Assembly:
    """Trains one domain at a time. Its template holds no true latents and never evaluates test rows.

    With `helped`, a compiled step may use a second thread.
    """

    def __init__(self, plan: RunPlan, helped: bool = False) -> None:
        self.plan, self.resolution = plan, resolve(plan)
        settings = self.settings = self.resolution.settings
        device = _device(settings.device)
        self.benchmark = as_benchmark(plan.domains)
        self.arguments: dict[str, Any] = {"stream": plan.data.arguments, "strategy": []}
        with seeded(settings.training_seed):
            model = self._model().to(device)
            lean = compiled_part("adam", "LeanAdam") if device.type == "cpu" else None
            optimizer = (lean or partial(torch.optim.Adam, fused=True))(model.parameters(), settings.learning_rate)
            self.plugins = [self._plugin(strategy, optimizer) for strategy in plan.strategies]
        self._check(model, optimizer)
        selection = self._selection()
        self.compiling = Compiling(self.resolution.compiles, settings.compile == "on", helped)
        model.compiler = self.compiling.step
        self.template = LatentTemplate(
            model=model,
            optimizer=optimizer,
            plugins=self.plugins,
            evaluator=Evaluator(loss_metrics(epoch=True, stream=True)),
            train_mb_size=settings.batch_size,
            train_epochs=settings.epochs,
            eval_every=1 if any(map(stock.watches_validation, self.plugins)) else -1,
            seed=settings.training_seed,
            reset_optimizer=settings.reset_optimizer,
            decay=settings.decay,
            clip_norm=settings.clip_norm,
            selection=selection,
            device=device,
        )

    @property
    def learned(self) -> int:
        return self.template.clock.train_exp_counter

    @property
    def reads(self) -> str:
        declared = {stock.declaration(plugin).reads for plugin in self.plugins}
        return next(reads for reads in ("everything", "memory", "nothing") if reads in declared)

    def log_to(self, loggers: Sequence[Any]) -> None:
        self.template.evaluator.log_to(loggers)

    def learn_next(self) -> None:
        """Train on the next domain. Its draws depend on the seed and its position alone, so a run can resume."""
        template, position = self.template, self.learned
        _trained.update({id(part): part for part in (template.model, *self.plugins)})
        if thrown_away := not template.model.takes_steps or all(stock.declaration(p).restarts for p in self.plugins):
            template.seconds = 0.0  # only this fit made the model, and whether earlier ones ran depends on score_at
        skip = thrown_away and not self.settings.scores_after(position + 1)
        epochs = template.train_epochs
        if skip:
            template.train_epochs = 0
        with seeded(self.settings.training_seed, position):
            template.train(self.benchmark.train_stream[position], [self.benchmark.valid_stream[position]])
        if skip:
            template.train_epochs = epochs

    def _model(self) -> LatentModel:
        shape = self.resolution.for_the_model
        model, self.arguments["model"] = self.plan.model.make(shape)
        if not isinstance(model, LatentModel):
            model = Transformer(model, shape["observations"], shape["latents"], shape["changing"])
        if model.observations != shape["observations"]:
            raise InputError(f"the model takes {model.observations} columns, but rows have {shape['observations']}")
        for name in ("latents", "changing"):
            if (asked := getattr(self.settings, f"model_{name}")) not in (None, "auto", getattr(model, name)):
                raise InputError(f"model_{name}={asked}, but the model has {getattr(model, name)}")
        return model

    def _plugin(self, strategy: Component, optimizer: torch.optim.Optimizer) -> BasePlugin:
        if strategy.is_ready_made and callable(strategy.given) and not isinstance(strategy.given, BasePlugin):
            strategy = Component("strategy", strategy.given(optimizer))
        stock.admit(strategy.cls)
        plugin, arguments = strategy.make(self.resolution.for_a_strategy(strategy))
        self.arguments["strategy"].append(arguments)
        return plugin

    def _selection(self) -> Selection:
        selection, self.arguments["selection"] = self.plan.selection.make({})
        if not isinstance(selection, Selection):
            raise InputError(f"{self.settings.selection} is not a selection: derive it from ccrl_avalanche.Selection")
        if type(selection) is not Random and "selection" not in self.resolution.unused:
            for plugin in (plugin for plugin in self.plugins if stock.declaration(plugin).reads == "memory"):
                if not (isinstance(plugin, Strategy) and plugin.uses_selection()):
                    name = type(plugin).__name__
                    raise InputError(f"{name} keeps its rows in no Memory, so the run's selection would have no effect")
        return selection

    def _check(self, model: LatentModel, optimizer: torch.optim.Optimizer) -> None:
        check_together(self.plugins, model, optimizer)
        for part in (model, *self.plugins):
            if id(part) in _trained:
                raise InputError(f"this {type(part).__name__} carries the state of an earlier run: make a new one")
        for name, value in self.resolution.for_the_model.items():
            if value == "auto" and all(takes_steps(type(plugin), type(model)) for plugin in self.plugins):
                raise InputError(f"gradient steps cannot infer model_{name}: give a number, or a strategy that refits")
        if "batch_size" not in self.resolution.unused:
            if model.couples and self.settings.batch_size < FEWEST_ROWS:
                raise InputError(
                    f"this model takes its priors from the batch, so batch_size must be {FEWEST_ROWS} or more"
                )
            with seeded():
                spare = copy.deepcopy(model) if self.plan.model.is_ready_made else self._model()
                try_out(spare.to(self.settings.device), self.benchmark.train_stream[0].rows[0].to(self.settings.device))


def _device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device={name}: PyTorch finds {torch.cuda.device_count()} GPUs here")
        torch.cuda.init()
    return device
