"""The Avalanche metrics reported after a domain. They are plotted against the number of domains learned."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.data.stream import Rows, pool
from ccrl_avalanche.evaluation.scores import score
from ccrl_avalanche.training.footprint import held_arrays, held_hashes, row_hashes
from ccrl_avalanche.training.strategy import Strategy


class DomainMetric(PluginMetric):
    """Several named figures, reported when an evaluation ends."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    @abstractmethod
    def measure(self, strategy: Any, learned: int) -> dict[str, float]: ...

    def reset(self) -> None:
        self.figures: dict[str, float] = {}

    def result(self) -> dict[str, float]:
        return self.figures

    def before_eval(self, strategy: Any) -> None:
        self.reset()

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        learned = strategy.clock.train_exp_counter
        self.figures = self.measure(strategy, learned)
        for name, value in self.figures.items():
            if not np.isfinite(value):
                raise TrainingError(f"{name} is {value} after domain {learned}")
        # TensorBoard's logger silently drops NumPy's numbers.
        plain = {name: value if type(value) is int else float(value) for name, value in self.figures.items()}
        return [MetricValue(self, name, value, learned) for name, value in plain.items()]


class Identifiability(DomainMetric):
    """Everything that `score` gives, on the evaluated domains. `truth` holds each domain's test rows."""

    def __init__(self, truth: Sequence[Rows]) -> None:
        super().__init__()
        self.truth = truth

    def measure(self, strategy: Any, learned: int) -> dict[str, float]:
        arrays, observed = self.latents(strategy.model, [e.current_experience for e in strategy.current_eval_stream])
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise TrainingError(f"the model's latents are not finite after domain {learned}")
        figures = score(**arrays, observed=observed) if arrays["true"].shape[1] else {}
        return figures | {"model_changing": int(strategy.model.changing)}

    @torch.no_grad()
    def latents(self, model: Any, domains: Sequence[int]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The arrays of `latents.npz`, and the observations behind them."""
        rows, position = pool([self.truth[domain] for domain in domains])
        encoded = model.encode(torch.tensor(rows.x).to(next(model.parameters()))).cpu().numpy()
        estimated, estimated_invariant = np.hsplit(encoded, [model.changing])
        arrays = {"estimated": estimated, "estimated_invariant": estimated_invariant}
        return arrays | {
            "true": rows.changing,
            "true_invariant": rows.invariant,
            "domain": np.array(domains)[position],
        }, rows.x


class Forgetting(DomainMetric):
    """The loss on each learned domain, and its mean rise since that domain was the newest.

    `earlier(t)` gives the figures that were logged after t domains.
    """

    def __init__(self, earlier: Callable[[int], Mapping[str, float]]) -> None:
        super().__init__()
        self.earlier = earlier

    def reset(self) -> None:
        super().reset()
        self.losses: dict[int, list[torch.Tensor]] = {}

    def after_eval_iteration(self, strategy: Any) -> None:
        self.losses.setdefault(strategy.experience.current_experience + 1, []).append(strategy.mb_output.sum(-1))

    def measure(self, strategy: Any, learned: int) -> dict[str, float]:
        now = {t: torch.cat(parts).double().mean().item() for t, parts in self.losses.items() if t <= learned}
        figures = {"loss": float(np.mean(list(now.values())))}
        then = {t: self.earlier(t).get(f"loss_domain_{t}") for t in now if t < learned}
        rises = [now[t] - loss for t, loss in then.items() if loss is not None]
        if len(rises) == len(then):  # unknown if some domain went unscored
            figures["forgetting"] = float(np.mean(rises or [0]))
        return figures | {f"loss_domain_{t}": loss for t, loss in now.items()}


class Cost(DomainMetric):
    """The training template's seconds, what its plugins store, and their own figures."""

    def __init__(self, template: Any, plugins: Sequence[Any], train: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.template, self.plugins = template, plugins
        self.known, self.columns = np.concatenate([row_hashes(x) for x in train]), train[0].shape[1]

    def measure(self, strategy: Any, learned: int) -> dict[str, float]:
        arrays, compiler = list(held_arrays(self.plugins, self.template)), self.template.model.compiler
        own = [plugin.metrics() for plugin in self.plugins if isinstance(plugin, Strategy)]
        return {name: value for figures in own for name, value in figures.items()} | {
            "train_seconds": self.template.seconds,
            "compile_seconds": compiler.seconds if compiler else 0.0,
            "stored_rows": len(held_hashes(arrays, self.known, self.columns)),
            "stored_bytes": sum(array.nbytes for array in arrays),
        }
