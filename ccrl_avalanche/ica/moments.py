"""A domain's mean and covariance. They are all that a linear model needs, however many rows there were."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.common.state import Stateful


@dataclass(frozen=True)
class Moments(Stateful, tag="moments"):
    """covariance = rootᵀ root. The root has no more rows than the data, so a wide table needs no square matrix.

    A column that the domain lacks has a mean of NaN, and zeros in the root.
    """

    count: int
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        mean = rows.mean(0)
        return cls(len(rows), mean, shortened(np.nan_to_num(rows - mean) / np.sqrt(len(rows))))

    @classmethod
    def pooled(cls, parts: Sequence[Moments], weights: Sequence[float] | None = None) -> Moments:
        """By the law of total covariance. Unless they are given weights, the parts weigh the same."""
        shares = np.ones(len(parts)) if weights is None else np.array(weights, float)
        shares /= shares.sum()
        mean = shares @ [part.mean for part in parts]
        rows = [np.sqrt(share) * part.about(mean) for share, part in zip(shares, parts, strict=True)]
        return cls(sum(part.count for part in parts), mean, shortened(np.vstack(rows) * ~np.isnan(mean)))

    def __add__(self, other: Moments) -> Moments:
        return Moments.pooled([self, other], [self.count, other.count])

    @property
    def covariance(self) -> np.ndarray:
        return self.root.T @ self.root

    @property
    def variance(self) -> np.ndarray:
        return np.square(self.root).sum(0)

    def about(self, centre: np.ndarray) -> np.ndarray:
        """The root of the second moments about another centre."""
        return np.vstack([self.root, np.nan_to_num(self.mean - centre)])

    def map(self, affine: Callable[[np.ndarray], np.ndarray]) -> Moments:
        images = affine(np.vstack([self.mean, self.mean + self.root]))
        return Moments(self.count, images[0], shortened(np.nan_to_num(images[1:] - images[0])))


def shortened(root: np.ndarray) -> np.ndarray:
    """A root of the same covariance with no more rows than columns."""
    return np.asarray(np.linalg.qr(root, mode="r")) if len(root) > root.shape[1] else root
