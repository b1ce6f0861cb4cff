"""A job's model, plugins and template, put together and checked before anything is trained or written."""

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from avalanche.core import BasePlugin
from avalanche.evaluation.metrics import loss_metrics

from ccrl_avalanche.data.experiences import as_benchmark
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.evaluation.loggers import Evaluator
from ccrl_avalanche.experiments.job import Job, make
from ccrl_avalanche.experiments.provenance import compiler_found
from ccrl_avalanche.experiments.registry import Spec
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.compiler import Compiler
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.adam import LeanAdam
from ccrl_avalanche.training.seeding import seeded
from ccrl_avalanche.training.strategy import Strategy
from ccrl_avalanche.training.template import Trainer

STEPS_WORTH_COMPILING = 100
"""In one domain. So short a run does not repay compiling, but every later run of that model finds the kernel cached."""
_trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Learner:
    """Trains one domain at a time. Its template holds no true latents and never evaluates test rows."""

    def __init__(self, job: Job, helped: bool = False) -> None:
        self.job, self.settings = job, job.settings
        settings = job.settings
        device = _device(settings.device)
        self.benchmark = as_benchmark(job.domains)
        self.arguments: dict[str, Any] = {"stream": job.data.arguments, "strategy": []}
        with seeded(settings.training_seed):
            model = self._model().to(device)
            adam = LeanAdam if device.type == "cpu" else partial(torch.optim.Adam, fused=True)
            optimizer = adam(model.parameters(), settings.learning_rate)
            self.plugins = [self._plugin(part, optimizer) for part in job.strategies]
        stock.check_together(self.plugins, optimizer)
        for part in (model, *self.plugins):
            if id(part) in _trained:
                raise InputError(f"this {type(part).__name__} carries the state of an earlier run: make a new one")
            if isinstance(part, Strategy):
                part.check_model(model)
        model.check_plugins(self.plugins)
        model.compiler = Compiler(helped) if self._compiles(model) else None
        self.trainer = Trainer(
            model=model,
            optimizer=optimizer,
            plugins=self.plugins,
            evaluator=Evaluator(loss_metrics(epoch=True, stream=True)),
            train_mb_size=settings.batch_size,
            train_epochs=settings.epochs,
            eval_every=1 if any(map(stock.watches_validation, self.plugins)) else -1,
            reset_optimizer=settings.reset_optimizer,
            device=device,
        )

    @property
    def learned(self) -> int:
        return self.trainer.clock.train_exp_counter

    @property
    def reads(self) -> str:
        declared = {stock.declaration(plugin).reads for plugin in self.plugins}
        return next(reads for reads in ("everything", "memory", "nothing") if reads in declared)

    def log_to(self, loggers: Sequence[Any]) -> None:
        self.trainer.evaluator.log_to(loggers)

    def learn_next(self) -> None:
        """Train on the next domain. Its draws depend on the seed and its position alone, so a run can resume."""
        trainer, position = self.trainer, self.learned
        _trained.update({id(part): part for part in (trainer.model, *self.plugins)})
        thrown_away = all(stock.declaration(plugin).restarts for plugin in self.plugins)
        skip = thrown_away and not self.settings.scores_after(position + 1)
        epochs = trainer.train_epochs
        if skip:
            trainer.train_epochs = 0
        with seeded(self.settings.training_seed, position):
            trainer.train(self.benchmark.train_stream[position], [self.benchmark.valid_stream[position]])
        if skip:
            trainer.train_epochs = epochs

    def _model(self) -> LatentModel:
        settings = self.settings
        shape = {
            "observations": self.job.domains[0].train.x.shape[1],
            "latents": settings.latents,
            "changing": settings.changing if settings.model_changing is None else settings.model_changing,
        }
        try:
            model, self.arguments["model"] = make("model", self.job.model, shape)
        except InputError as error:
            if "changing=auto" in str(error):
                raise InputError(f"the model {settings.model} cannot infer model_changing: give a number") from None
            raise
        if not isinstance(model, LatentModel):
            raise InputError(f"{settings.model} is not a model: derive it from ccrl_avalanche.LatentModel")
        if model.observations != shape["observations"]:
            raise InputError(f"the model takes {model.observations} columns, but rows have {shape['observations']}")
        if settings.model_changing not in (None, "auto", model.changing):
            raise InputError(f"model_changing={settings.model_changing}, but the model has {model.changing}")
        return model

    def _plugin(self, part: Any, optimizer: torch.optim.Optimizer) -> BasePlugin:
        if callable(part) and not isinstance(part, type | BasePlugin):
            part = part(optimizer)
        cls = part.load() if isinstance(part, Spec) else part if isinstance(part, type) else type(part)
        stock.admit(cls)
        plugin, arguments = make("strategy", part, {"memory": self.settings.memory} | stock.defaults(cls))
        self.arguments["strategy"].append(arguments)
        return plugin

    def _compiles(self, model: LatentModel) -> bool:
        settings = self.settings
        obstacles = {
            "there is no C++ compiler": not compiler_found(),
            f"the model {settings.model} is not traceable": not model.traceable,
            "it is for the CPU only": settings.device != "cpu",
        }
        if settings.compile == "on" and any(obstacles.values()):
            raise InputError(f"compile=on cannot be met: {next(why for why, met in obstacles.items() if met)}")
        # Counted for one domain, so that a longer run begins exactly as a shorter one does.
        steps = settings.epochs * math.ceil(len(self.job.domains[0].train.x) / settings.batch_size)
        worth_it = settings.compile == "auto" and steps >= STEPS_WORTH_COMPILING and not any(obstacles.values())
        return settings.compile == "on" or worth_it


def _device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device={name}: PyTorch finds {torch.cuda.device_count()} GPUs here")
        torch.cuda.init()
    return device
