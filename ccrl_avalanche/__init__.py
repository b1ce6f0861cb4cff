"""Continual causal representation learning on Avalanche.

Names load on first use, because importing Avalanche takes seconds and the command line often needs none of it.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "ContinualICA": "factors.estimator",
    "Criterion": "models.base",
    "Domain": "data.stream",
    "InputError": "errors",
    "LatentModel": "models.base",
    "Memory": "training.memory",
    "Rows": "data.stream",
    "Run": "experiments.folder",
    "Settings": "experiments.settings",
    "Slurm": "experiments.cluster",
    "Strategy": "training.strategy",
    "Stream": "data.stream",
    "TrainingError": "errors",
    "as_benchmark": "data.experiences",
    "check": "experiments.contract",
    "compare": "experiments.comparison",
    "fit": "factors.commands",
    "inspect": "factors.commands",
    "load_run": "experiments.folder",
    "load_stream": "experiments.job",
    "pool": "data.stream",
    "report": "experiments.comparison",
    "run": "experiments.runner",
    "score": "evaluation.scores",
    "transform": "factors.commands",
    "update": "factors.commands",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
