"""Means over seeds with Student's t intervals, and paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean with the half-width of its 95% interval, and the two-sided p-value of a mean of 0."""

    mean: float
    margin: float
    p: float
    count: int

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """Missing values are left out, so the difference of two series by seed uses the seeds that both have."""
        x = np.asarray(values, dtype=float)
        x = x[~np.isnan(x)]
        if len(x) < 2:
            return cls(float(x[0]) if len(x) else np.nan, np.nan, 1.0, len(x))
        mean, error = x.mean(), x.std(ddof=1) / np.sqrt(len(x))
        p = 2 * stdtr(len(x) - 1, -abs(mean) / error) if error else float(mean == 0)
        return cls(float(mean), float(stdtrit(len(x) - 1, 1 - LEVEL / 2) * error), float(p), len(x))

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    def __format__(self, spec: str) -> str:
        if not self.count:
            return "n/a"
        return format(self.mean, spec or ".3f") + (f" ± {self.margin:.3f}" if self.count > 1 else "")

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
