"""What we know of Avalanche's own plugins: which are right on these models, and what they read.

They cannot declare it themselves, so this file does it for them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from avalanche.core import BasePlugin
from avalanche.training.plugins import EarlyStoppingPlugin, LRSchedulerPlugin
from torch.optim import Optimizer

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.training.strategy import Reads, Strategy


@dataclass(frozen=True)
class Declaration:
    """The attributes that `Strategy` documents, for any plugin."""

    reads: Reads = "nothing"
    restarts: bool = False
    replaces_loader: bool = False


WORKING = {
    "AGEMPlugin": Declaration("memory"),
    "EarlyStoppingPlugin": Declaration(),
    "EWCPlugin": Declaration(),
    "GDumbPlugin": Declaration("memory", restarts=True, replaces_loader=True),
    "GEMPlugin": Declaration("memory"),
    "LRSchedulerPlugin": Declaration(),
    "ReplayPlugin": Declaration("memory", replaces_loader=True),
}
REFUSED = {
    "SynapticIntelligencePlugin": "does nothing on a CPU, where its saved weights alias the live ones; use si",
    "MASPlugin": "measures the sensitivity of the loss terms, not of an output; use mas",
    "MIRPlugin": "skips the domain just finished; the nearest is replay",
    "LFLPlugin": "freezes the decoder's last layer and leaves eval mode on; the nearest is lwf",
    "GenerativeReplayPlugin": "crashes, and labels replays with the current domain; use generative_replay",
    "TrainGeneratorAfterExpPlugin": "needs a separate generator; use generative_replay",
    "LwFPlugin": "needs class scores, and crashes; use lwf",
    "GSS_greedyPlugin": "needs class scores, and crashes; the nearest is replay",
    "JointTraining": "is a template, whose plugins see only the first domain; use joint",
    "FromScratchTrainingPlugin": "keeps earlier domains' priors, which no longer fit; use gdumb or joint",
}
REFUSED_LOGGERS = {
    "CSVLogger": "has fixed columns for accuracy, and would write zeros; every run writes its scores to metrics.csv",
    "WandBLogger": "calls parts of wandb that are gone, and would drop every score; use ccrl_avalanche.WandBLogger",
}
UNCHECKED = "has not been shown to be right on a model that is no classifier; subclass it to try it anyway"
VALIDATION = {"val_stream_name": "valid", "metric_name": "Loss_Stream", "mode": "min"}


def _stock_names(cls: type) -> list[str]:
    return [base.__name__ for base in cls.__mro__ if base.__module__.startswith("avalanche.training.")]


def admit(cls: type) -> None:
    """Refuse what is no plugin, and stock plugins that would give a wrong number. A user's subclass may mend one."""
    name = cls.__name__
    if cls.__module__.startswith("avalanche.training.") and name not in WORKING:
        raise InputError(f"Avalanche's {name} {REFUSED.get(name, UNCHECKED)}")
    if not issubclass(cls, BasePlugin):
        raise InputError(f"{name} is not an Avalanche plugin: derive it from ccrl_avalanche.Strategy")


def admit_logger(logger: Any) -> None:
    """Refuse what is no logger, and stock loggers that would not record the scores. A subclass may mend one."""
    name = type(logger).__name__
    if type(logger).__module__.startswith("avalanche.") and name in REFUSED_LOGGERS:
        raise InputError(f"Avalanche's {name} {REFUSED_LOGGERS[name]}")
    if isinstance(logger, type) or not hasattr(logger, "log_single_metric"):
        raise InputError(f"{logger!r} is not an Avalanche logger: give an object of a subclass of BaseLogger")


def defaults(cls: type) -> dict[str, Any]:
    """With its own default, an accuracy, early stopping would never fire."""
    return VALIDATION if issubclass(cls, EarlyStoppingPlugin) else {}


def declaration(plugin: Any) -> Declaration:
    """Of a plugin, or of its class."""
    names = _stock_names(plugin if isinstance(plugin, type) else type(plugin))
    known = next((WORKING[name] for name in names if name in WORKING), Declaration())
    return Declaration(**{name: getattr(plugin, name, default) for name, default in vars(known).items()})


def watches_validation(plugin: Any) -> bool:
    on_plateau = isinstance(plugin, LRSchedulerPlugin) and plugin.metric == "val_loss"
    return on_plateau or isinstance(plugin, EarlyStoppingPlugin)


def row_budget(plugin: Any, arguments: Mapping[str, Any], memory: int) -> tuple[int, int]:
    """The rows that a plugin may hold: so many of each domain, plus so many in all. `memory` is the run's."""
    if "mem_size" in arguments:
        return 0, arguments["mem_size"]
    rows = arguments.get("patterns_per_experience", arguments.get("memory"))
    rows = rows if isinstance(rows, int) else memory
    return plugin.row_budget(rows) if isinstance(plugin, Strategy) else (rows, 0)


def check_setup(plugin: Any, optimizer: Optimizer) -> None:
    """Refuse a stock plugin that was set up so that it would have no effect."""
    if isinstance(plugin, LRSchedulerPlugin) and plugin.scheduler.optimizer is not optimizer:
        raise InputError(
            "the scheduler drives another optimiser than the run's: "
            "pass lambda optimizer: LRSchedulerPlugin(StepLR(optimizer, ...)) as the strategy"
        )
    if isinstance(plugin, EarlyStoppingPlugin):
        watched = plugin.val_stream_name.removesuffix("_stream"), plugin.metric_name, plugin.operator(0, 1)
        if watched != ("valid", "Loss_Stream", True) or plugin.peval_mode != "epoch":
            wanted = ", ".join(f"{name}={value!r}" for name, value in VALIDATION.items())
            raise InputError(f"early stopping must watch the validation loss after each epoch: give it {wanted}")
