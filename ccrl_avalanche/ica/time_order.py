"""How much less a series says than as many independent rows would.

The mean of n rows has the variance σ² τ / n, where τ = 1 + 2 Σₖ rₖ sums the autocorrelations. We call τ the slowness.
It is 1 for independent rows, and 199 where each row keeps 0.99 of the last. n / τ is the effective number of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ccrl_avalanche.common.state import Stateful

MOST_BLOCKS = 64
"""Enough to measure how neighbouring blocks correlate, even in one domain."""
SHORTEST_BLOCK = 4
"""The mean of fewer rows would come near to storing a row."""
DOUBT = 2.0
"""Standard errors that are added to a high correlation, since a fit favours the directions that look fastest."""


@dataclass(frozen=True)
class Blocks(Stateful, tag="blocks"):
    """The means of consecutive runs of a domain's rows, (blocks, columns). They keep its time order in little space."""

    length: float
    means: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Blocks:
        count = min(MOST_BLOCKS, max(1, len(rows) // SHORTEST_BLOCK))
        return cls(len(rows) / count, np.array([block.mean(0) for block in np.array_split(rows, count)]))

    @property
    def rows(self) -> float:
        return self.length * len(self.means)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Blocks:
        return replace(self, means=function(self.means))


def slowness(blocks: Sequence[Blocks], variances: np.ndarray, doubt: float = DOUBT) -> np.ndarray:
    """τ for each column, from every domain's blocks and its rows' variances, (domains, columns).

    With b the means of blocks of length m, and r the correlation of neighbouring ones, taken to decay geometrically:

        τ = m · var(b) / σ² · (1 + r) / (1 − r)

    Centring B blocks lowers their sample correlation by (1 + 4r) / B (Marriott and Pope, 1954), which is put back.
    τ can exceed the number of rows, since a short stretch of a slow series shows only a part of its spread.
    """
    used = [(one, own) for one, own in zip(blocks, variances, strict=True) if len(one.means) > 2]
    if not used:
        return np.ones(variances.shape[1])
    scaled = [(one.means - one.means.mean(0)) * np.sqrt(one.length / own.clip(min=1e-300)) for one, own in used]
    count = np.mean([len(b) for b in scaled])
    squares = np.sum([np.square(b).sum(0) for b in scaled], axis=0) + 1e-300
    rho = np.sum([(b[1:] * b[:-1]).sum(0) for b in scaled], axis=0) / squares
    error = np.sqrt((1 - rho**2).clip(min=0) / (len(scaled) * count))
    rho = (rho + (1 + 4 * rho) / count + doubt * rho.clip(min=0) * error).clip(0, 1 - 1 / (4 * count))
    tau = squares / (len(scaled) * (count - 1)) * (1 + rho) / (1 - rho)
    return tau.clip(min=1)


def effective_rows(count: np.ndarray, among: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """What `count` rows, scattered among so many in time order, are worth: 1 / (1 / count + (τ − 1) / among)."""
    return 1 / (1 / count + (tau - 1) / among)
