"""Means over seeds with Student's t intervals, and paired differences."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import nctdtr, stdtr, stdtrit

LEVEL = 0.05
POWER = 0.8
"""The usual chance of finding a real difference, when a study is planned."""
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Estimate:
    """A mean with the half-width of its 95% interval, and the two-sided p-value of a mean of 0."""

    mean: float
    margin: float
    p: float
    count: int

    @classmethod
    def of(cls, values: ArrayLike, minus: ArrayLike = 0.0) -> Self:
        """Of values by seed, or of their differences from others of the same seeds. Missing ones are left out.

        Seeds that all give the very same numbers are one run, and count once.
        """
        pairs = np.array(np.broadcast_arrays(values, minus), dtype=float)
        pairs = pairs[:, ~np.isnan(pairs).any(0)]
        x = (pairs[0] - pairs[1])[: 1 if (pairs == pairs[:, :1]).all() else None]
        if len(x) < 2:
            return cls(float(x[0]) if len(x) else np.nan, np.nan, 1.0, len(x))
        mean, error = x.mean(), x.std(ddof=1) / np.sqrt(len(x))
        p = 2 * stdtr(len(x) - 1, -abs(mean) / error) if error else float(mean == 0)
        return cls(float(mean), float(stdtrit(len(x) - 1, 1 - LEVEL / 2) * error), float(p), len(x))

    def seeds_to_settle(self, tests: int) -> int | None:
        """How many seeds would show this mean to differ from 0, with a chance of `POWER`, among so many open tests.

        It takes the mean and the spread to be as they were measured. None stands for more than `MOST_SEEDS`.
        """
        if not self.mean or not self.margin > 0:
            return None
        effect = abs(self.mean) * stdtrit(self.count - 1, 1 - LEVEL / 2) / self.margin / np.sqrt(self.count)

        def enough(n: int) -> bool:  # by the noncentral t distribution, which gives NaN where it is next to 0
            return not nctdtr(n - 1, effect * np.sqrt(n), stdtrit(n - 1, 1 - LEVEL / tests / 2)) > 1 - POWER

        needed = bisect_left(range(MOST_SEEDS + 1), True, lo=min(self.count, MOST_SEEDS) + 1, key=enough)
        return needed if needed <= MOST_SEEDS else None

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    def __format__(self, spec: str) -> str:
        if not self.count:
            return "n/a"
        return format(self.mean, spec or "z.3f") + (f" ± {self.margin:.3f}" if self.count > 1 else "")

    def __str__(self) -> str:
        return format(self)


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which tests to reject so that the chance of any false finding among them stays under 5%."""
    rejected = [False] * len(p_values)
    for rank, test in enumerate(np.argsort(p_values)):
        if p_values[test] >= LEVEL / (len(p_values) - rank):
            break
        rejected[test] = True
    return rejected
