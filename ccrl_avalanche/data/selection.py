"""Which rows of a domain to remember."""

from abc import ABC, abstractmethod

import numpy as np

from ccrl_avalanche.common.errors import InputError

LANDMARKS = 256
"""Rows through which herding's kernel is approximated, so that its cost is linear in the rows."""
MOST_CANDIDATES = 20_000
"""Herding and k-centre choose among so many random rows of a larger domain, or among twice as many as they keep."""


class Selection(ABC):
    """A rule for what to remember. Its constructor's arguments are its options, and it keeps no state."""

    @abstractmethod
    def choose(self, x: np.ndarray, count: int) -> np.ndarray:
        """The positions of `count` of the rows of x, the most useful first.

        The rows come in random order, and there are at least `count` of them.
        """


class Random(Selection):
    """Every row has the same chance."""

    def choose(self, x: np.ndarray, count: int) -> np.ndarray:
        return np.arange(count)


class Herding(Selection):
    """Rows whose distribution is nearest to the domain's.

    Each new row brings the kept rows' mean feature as near as it can to the mean of all, as in iCaRL (Rebuffi et al.,
    2017). The features are a Gaussian kernel's (Chen, Welling and Smola, 2010), so spread and shape count too.
    """

    def choose(self, x: np.ndarray, count: int) -> np.ndarray:
        from sklearn.kernel_approximation import Nystroem

        rows = _candidates(x, count)
        kernel = Nystroem(gamma=0.5 / rows.shape[1], n_components=min(LANDMARKS, len(rows)), random_state=0)
        features = kernel.fit_transform(rows)
        features -= features.mean(0)
        # With s the sum of the kept rows' features, |s + f|² − |s|² = |f|² + 2 s·f.
        cost, chosen = np.square(features).sum(1), []
        for _ in range(count):
            chosen.append(best := cost.argmin())
            cost += 2 * (features @ features[best])
            cost[best] = np.inf
        return np.array(chosen)


class KCentre(Selection):
    """Rows that cover the domain, edges included. Each is the farthest from those kept so far (Gonzalez, 1985)."""

    def choose(self, x: np.ndarray, count: int) -> np.ndarray:
        rows = _candidates(x, count)
        gaps, chosen = np.full(len(rows), np.inf), []
        for _ in range(count):
            chosen.append(best := gaps.argmax())
            gaps = np.minimum(gaps, np.square(rows - rows[best]).sum(1))
            gaps[best] = -1
        return np.array(chosen)


def select(selection: Selection | None, shuffled: np.ndarray, count: int) -> np.ndarray:
    """The positions of at most `count` rows. A user's rule is held to its budget."""
    count = min(count, len(shuffled))
    if not count:
        return np.arange(0)
    chosen = np.asarray((selection or Random()).choose(shuffled.copy(), count))
    valid = chosen.shape == (count,) and chosen.dtype.kind in "iu" and 0 <= chosen.min() <= chosen.max() < len(shuffled)
    if not valid or len(np.unique(chosen)) < count:
        raise InputError(f"{type(selection).__name__}.choose must give {count} different positions of rows")
    return chosen.astype(np.int64)


def _candidates(x: np.ndarray, count: int) -> np.ndarray:
    """Standardised, so that no column counts more for its units."""
    rows = x[: max(MOST_CANDIDATES, 2 * count)].astype(np.float64)
    return (rows - rows.mean(0)) / np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
