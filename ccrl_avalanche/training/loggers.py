"""The evaluation plugin, and the CSV logger. Avalanche's own CSV logger has fixed columns for accuracy."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from avalanche.evaluation import PluginMetric
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin

from ccrl_avalanche.common.files import write_atomically

STAGES = ("training_iteration", "forward", "backward", "update")
IN_A_STEP = [f"{when}_{stage}" for when in ("before", "after") for stage in STAGES]


class Evaluator(EvaluationPlugin):
    """In a step, it calls its metrics directly unless a logger listens: the stock way copies the experience each time.

    So the metrics that it starts with must report nothing before an epoch ends. If a plugin adds a metric or a
    logger, it goes back to the stock way.
    """

    def __init__(self, *metrics: Any) -> None:
        super().__init__(*metrics, loggers=[BaseLogger()], collect_all=False)
        self.log_to([])

    def log_to(self, loggers: Sequence[Any]) -> None:
        self.loggers = list(loggers)
        self._listeners = len(self.metrics), len(loggers)
        for name in IN_A_STEP:
            self.__dict__.pop(name, None)
            if not any(hasattr(logger, name) for logger in loggers):
                idle = getattr(PluginMetric, name)
                calls = [getattr(metric, name) for metric in self.metrics if getattr(type(metric), name) is not idle]
                setattr(self, name, partial(self._in_a_step, name, calls))

    def _in_a_step(self, name: str, calls: list[Callable[[Any], Any]], strategy: Any, **kwargs: Any) -> None:
        known = self.__dict__  # the base class makes each attribute lookup a Python call
        if (len(known["metrics"]), len(known["loggers"])) != known["_listeners"]:
            self._update_metrics_and_loggers(strategy, name)
            return
        for call in calls:
            call(strategy)


class CsvLogger(BaseLogger):
    """Remembers every number logged, and writes those measured after a domain, in long form."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.rows: list[tuple[str, float, int]] = []
        self.by_domain: dict[int, dict[str, float]] = {}

    def log_single_metric(self, name: str, value: Any, x_plot: int) -> None:
        if isinstance(value, int | float):
            self.rows.append((name, value, x_plot))
            if "_phase/" not in name:  # Avalanche's own metrics, which count steps and not domains
                self.by_domain.setdefault(x_plot, {})[name] = value

    def after_eval(self, strategy: Any, values: Sequence[Any]) -> None:
        if any("_phase/" not in value.name for value in values):
            self.write()

    def after(self, domains: int) -> dict[str, float]:
        return self.by_domain.get(domains, {})

    def frame(self) -> pd.DataFrame:
        rows = [(domain, *item) for domain, values in self.by_domain.items() for item in values.items()]
        return pd.DataFrame(rows, columns=["domain", "metric", "value"])

    def write(self) -> None:
        write_atomically(self.path, self.frame().to_csv(index=False))
