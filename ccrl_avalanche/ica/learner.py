"""The one learner. `ContinualICA`, the commands for users' data, and the strategies `refit` and `joint` all hold it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.data.limits import MOST_COLUMNS
from ccrl_avalanche.data.selection import Selection
from ccrl_avalanche.data.stream import FEWEST_ROWS, MOST_DOMAINS
from ccrl_avalanche.ica import signals
from ccrl_avalanche.ica.memory import Kept, joined, keep_density, keep_rows, recall, with_same_columns, with_summary
from ccrl_avalanche.ica.oddities import oddities
from ccrl_avalanche.ica.options import Kind, Options
from ccrl_avalanche.ica.pipeline import fit_steps
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, split, thinned
from ccrl_avalanche.ica.screening import Findings, screened
from ccrl_avalanche.ica.summary import summarise


@dataclass(frozen=True)
class Learner(Stateful, tag="learner"):
    """All that has been learned so far. It never changes, so an update that fails loses nothing."""

    seed: int
    counts: dict[str, int] = field(default_factory=dict)
    """How many rows of each domain were seen, in the order of arrival."""
    memory: dict[str, Kept] | None = field(default_factory=dict)
    """None in a model that was shared without it."""
    representation: Representation = field(default_factory=Representation)
    summary: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, Findings] = field(default_factory=dict)
    """What was wrong with the cells of the domains that came last."""

    def learn(
        self, arrivals: Iterable[tuple[str, np.ndarray]], options: Options, selection: Selection | None = None
    ) -> Learner:
        """Fit the five steps to the memory and these domains' rows, and return the learner that results.

        Rows with a known label join that domain. The same seed, rows and options always give the same result.
        """
        if self.memory is None:
            raise InputError("this model came without its memory file, so it can transform but not be updated")
        rng = np.random.default_rng([self.seed, sum(self.counts.values())])
        old = {label: recall(kept, rng) for label, kept in self.memory.items()}
        counts, new, findings = dict(self.counts), dict[str, Split](), dict[str, Findings]()
        kind = self.representation.clean.kind if self.representation.steps else options.kind
        for label, x in arrivals:
            # One layout in memory, since the order of a sum's terms follows it, and a fit magnifies the last digit.
            kind = kind if kind != "auto" else _kind_of(x)
            counts[label] = counts.get(label, 0) + len(x)
            x = np.ascontiguousarray(x, np.float64) if kind == "table" else self._as_signal(x)
            x, findings[label] = screened(x, old[label].sample() if label in old else x[:0], kind)
            usable = int((~np.isnan(x).all(1)).sum())
            if usable < (1 if label in old else FEWEST_ROWS):
                raise InputError(f"the domain {label} has {usable} rows with values, and needs at least {FEWEST_ROWS}")
            new[label] = split(x, rng)
            if label in old:
                old[label], new[label] = with_same_columns(old[label], new[label], rng)
        if len(counts) > MOST_DOMAINS:
            raise InputError(f"there are {len(counts):,} domains, and the limit is {MOST_DOMAINS:,}")

        options = options.model_copy(update={"kind": kind})
        rows = old | {label: joined(old[label], part) if label in old else part for label, part in new.items()}
        fitted = fit_steps(list(rows.values()), options, rng, self.representation if old else None)

        memory = dict(self.memory)
        for label, part in new.items():
            if options.memory == "generated":
                memory[label] = keep_density(rows[label], fitted.reduce.latents, options, rng)
            else:
                new_share = 1 - self.counts.get(label, 0) / counts[label]
                kept = keep_rows(old.get(label), part, new_share, options.memory, rng, selection)
                memory[label] = with_summary(kept, rows[label], options.memory)
        return Learner(self.seed, counts, memory, fitted, summarise(fitted, list(rows.values())), findings)

    def _as_signal(self, x: np.ndarray) -> np.ndarray:
        """Few enough rows, in single precision, without the values that lie far beyond all that is known."""
        x = np.ascontiguousarray(thinned(x, signals.MOST_FITTED), np.float32)
        if not self.representation.steps or self.representation.clean.kind == "images":
            return x
        return np.where(oddities(self.representation, x).wild, np.nan, x)

    def widened(self, count: int) -> Learner:
        """With so many further columns after the others, which no domain so far has had."""

        def padded(x: np.ndarray) -> np.ndarray:
            return np.pad(x, ((0, 0), (0, count)), constant_values=np.nan)

        rows: dict[str, Kept] = {
            label: kept.map_columns(padded) for label, kept in (self.memory or {}).items() if isinstance(kept, Split)
        }
        return replace(self, memory=self.memory and rows)

    def renamed(self, old: str, new: str) -> Learner:
        def moved(by_label: dict[str, Any]) -> dict[str, Any]:
            return {new if label == old else label: value for label, value in by_label.items()}

        return replace(self, counts=moved(self.counts), memory=self.memory and moved(self.memory))

    def without(self, labels: Collection[str]) -> Learner:
        """Drop these domains from the memory. The steps still bear their mark until `learn` is called."""

        def rest(by_label: dict[str, Any]) -> dict[str, Any]:
            return {label: value for label, value in by_label.items() if label not in labels}

        places: Any = self.representation.places[[label not in labels for label in self.counts]] if self.counts else []
        fitted = replace(self.representation, places=np.array(places, int))
        return replace(self, counts=rest(self.counts), memory=self.memory and rest(self.memory), representation=fitted)


def _kind_of(x: np.ndarray) -> Kind:
    if x.shape[1] <= signals.MOST_COLUMNS and signals.is_signal(x):
        return "signal"
    if x.shape[1] > MOST_COLUMNS:
        raise InputError(
            f"there are {x.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}, or {signals.MOST_COLUMNS:,} for "
            "spectra and flattened images. Larger images can be given as (rows, height, width, channels)"
        )
    return "table"
