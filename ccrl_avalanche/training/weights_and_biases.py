"""A logger for Weights & Biases."""

from collections.abc import Sequence
from typing import Any, Self

import wandb
from avalanche.logging import BaseLogger


class WandBLogger(BaseLogger):
    """Sends every figure to one W&B run. `settings` go to `wandb.init`, as in `project="mine", mode="offline"`.

    Scores are plotted against `domain`, the number of domains learned, and the training loss against `iteration`.
    Use it in a `with` block, or call `close`, to finish that run.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        settings.setdefault("reinit", "create_new")  # or a second logger would write into the first one's run
        self.run = wandb.init(**settings)
        self.scores: dict[str, float] = {}
        self.known: set[str] = set()

    def log_single_metric(self, name: str, value: Any, x_plot: int) -> None:
        # W&B drops a row whose own step goes backwards, so each of our two counters is a column in its place.
        if isinstance(value, int | float):
            axis = "iteration" if "_phase/" in name else "domain"  # Avalanche's own metrics count steps
            if name not in self.known:
                self.known.add(name)
                self.run.define_metric(name, step_metric=axis)
            if axis == "domain":
                self.scores |= {name: value, axis: x_plot}
            else:
                self.run.log({name: value, axis: x_plot})

    def after_eval(self, strategy: Any, values: Sequence[Any]) -> None:
        if self.scores:
            self.run.log(self.scores)
            self.scores = {}

    def close(self) -> None:
        """Finish the W&B run."""
        self.run.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: Any) -> None:
        self.run.finish(exit_code=int(error is not None))
