"""The columns as the flow sees them: the same whatever their units, signs or order."""

from typing import Self

import numpy as np

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.training.state import Stateful

DUPLICATE = 1 - 1e-10
MOST_COUNTED = 16
GAP, FAINT = 6.0, 0.03


class Basis(Stateful, tag="standardise"):
    """Standardises and sorts the columns, and leaves out those that are constant or repeat another.

    A fit magnifies the slightest difference in its input, so its result could otherwise depend on the units.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.centre = x.mean(0)
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(0), np.inf)
        standard = (x - self.centre) / spread
        # A fixed random sum of the rows fixes each column's sign and place, with no ties.
        mark = np.random.default_rng(0).normal(size=len(x)) @ standard
        self.scale = np.where(mark < 0, -spread, spread)
        varying = np.flatnonzero(np.isfinite(spread))
        if not len(varying):
            raise InputError("every column is constant")
        correlation = standard[:, varying].T @ standard[:, varying] / len(x)
        self.source = np.full(x.shape[1], -1)
        """For each column, the first one that it repeats, which may be itself. -1 if it is constant."""
        self.source[varying] = varying[(np.abs(correlation) > DUPLICATE).argmax(1)]
        kept = np.unique(self.source[varying])
        self.kept = kept[np.argsort(np.abs(mark[kept]))]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        standard = x[:, self.kept]  # a copy, and the only one
        standard -= self.centre[self.kept]
        standard /= self.scale[self.kept]
        return standard

    def invert(self, standard: np.ndarray) -> np.ndarray:
        columns = np.zeros((len(standard), len(self.source) + 1))  # the last stays 0, for the constant ones
        columns[:, self.kept] = standard
        return columns[:, self.source] * np.where(self.source < 0, 0, self.scale) + self.centre

    def log_det(self) -> float:
        return -float(np.log(np.abs(self.scale[self.kept])).sum())

    def same_columns(self, other: Self) -> bool:
        return np.array_equal(self.source, other.source)


def count_latents(standard: np.ndarray) -> int:
    """The principal components before a sharp drop to a faint tail, or all if there is none.

    It errs upwards, since a spare invariant latent costs only time. A curved surface has more components than latents.
    """
    variances = np.linalg.eigvalsh(standard.T @ standard / len(standard))[::-1].clip(min=1e-9)
    drops = [
        count
        for count in range(1, min(len(variances), len(standard) - 1) - 1)
        if variances[count - 1] > GAP * variances[count] and variances[count] < max(FAINT, variances[0] / 50)
    ]
    return min(max(drops, default=len(variances)), MOST_COUNTED)
