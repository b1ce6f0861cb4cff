"""The learner's fitted steps, chained: from rows to latents and back, and the density of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.steps import Clean, Reduce, Step, Structure, Unmix

STEPS = ("clean", "reduce", "unmix", "structure", "read_out")
"""In order. Each is also the name of the folder that holds its choices."""

NUMBERS_AT_ONCE = 2**21
"""Rows go through in batches of this many numbers, so that memory does not grow with their count."""


@dataclass(frozen=True)
class Representation(Stateful, tag="representation"):
    """During a fit it holds the steps that are done so far."""

    steps: dict[str, Any] = field(default_factory=dict)
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """Each domain's place among those that were unmixed. It is -1 for one that lacks a column that this takes."""
    measures: Any = None
    """The `trust.Measures` of the changing latents. A model of format 1 has none."""

    @property
    def clean(self) -> Clean:
        return self.steps["clean"]

    @property
    def reduce(self) -> Reduce:
        return self.steps["reduce"]

    @property
    def unmix(self) -> Unmix:
        return self.steps["unmix"]

    @property
    def structure(self) -> Structure:
        return self.steps["structure"]

    @property
    def is_curved(self) -> bool:
        """Whether the latents come through a map that a search from random starts found."""
        return not self.reduce.is_linear or (not self.unmix.is_linear and self.structure.unmixing is None)

    @property
    def has_sensors(self) -> bool:
        """Whether each column is a sensor that a few linear factors can check against the others."""
        return self.clean.kind == "table" and self.reduce.is_linear

    def before(self, name: str) -> Representation:
        """The steps that lead up to this one."""
        return Representation({key: self.steps[key] for key in STEPS[: STEPS.index(name)]})

    def encode(self, x: np.ndarray) -> np.ndarray:
        maps = [step.forward for step in self._path()]
        return np.concatenate([_chained(maps, x[rows]) for rows in batches(len(x), x.shape[1])])

    def after_reducing(self, components: np.ndarray) -> np.ndarray:
        return _chained([step.forward for step in self._path()[STEPS.index("unmix") :]], components)

    def decode(self, latents: np.ndarray) -> np.ndarray:
        maps = [step.inverse for step in reversed(self._path())]
        return np.concatenate([_chained(maps, latents[rows]) for rows in batches(len(latents), len(self.clean.kept))])

    def log_prob(self, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """Each row's log-density in its domain. A domain that is not known counts as an even mixture of them all.

        By the change of variables, log p(x | u) = log p(y | u) + log |det ∂y/∂x|, where y is x's components.
        """
        count, result = self.unmix.domains, np.empty(len(x))
        domain = np.where((domain >= 0) & (domain < len(self.places)), self.places.take(domain, mode="clip"), -1)
        known = domain >= 0
        everywhere = np.broadcast_to(np.arange(count), (len(x), count))
        for chosen, candidates in ((np.flatnonzero(known), domain[:, None]), (np.flatnonzero(~known), everywhere)):
            for part in batches(len(chosen), max(x.shape[1], candidates.shape[1])) if len(chosen) else ():
                cleaned = self.clean.forward(rows := x[chosen[part]])
                each = self.unmix.log_prob(self.reduce.forward(cleaned), candidates[chosen[part]])
                rest = self.clean.log_det(rows) + self.reduce.log_rest(cleaned)
                result[chosen[part]] = logsumexp(each, 1) - np.log(each.shape[1]) + rest
        return result

    def sample(self, domain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one row from each of these domains."""
        places = np.where(
            self.places[domain] < 0, rng.integers(self.unmix.domains, size=len(domain)), self.places[domain]
        )
        return self.clean.inverse(
            self.reduce.inverse(self.unmix.sample(places, rng)) + self.reduce.draw_rest(len(domain), rng)
        )

    def figures(self) -> dict[str, float]:
        return {name: value for step in self.steps.values() for name, value in step.figures().items()}

    def graph(self) -> tuple[np.ndarray, np.ndarray]:
        """Each changing latent's effect on each other, [cause, effect], and the probability that there is an edge."""
        count = self.unmix.changing
        effects, confidence = self.structure.edges() or np.zeros((2, count, count))
        turn = self.steps["read_out"].matrix[:count, :count]
        order = np.abs(turn).argmax(1) if count else np.zeros(0, int)
        scale, pairs = turn[np.arange(count), order], np.ix_(order, order)
        return effects[pairs] * scale / scale[:, None] + 0.0, confidence[pairs]

    def describe(self) -> dict[str, str]:
        """The choice that rows go through at each step."""
        return {name: step.describe() for name, step in zip(self.steps, self._path(), strict=True)}

    def _path(self) -> list[Step]:
        other = self.structure.unmixing if "structure" in self.steps else None
        return list((self.steps if other is None else self.steps | {"unmix": other}).values())


def batches(rows: int, columns: int) -> list[slice]:
    size = max(1, NUMBERS_AT_ONCE // columns)
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def _chained(functions: Sequence[Callable[[np.ndarray], np.ndarray]], x: np.ndarray) -> np.ndarray:
    for function in functions:
        x = function(x)
    return x
