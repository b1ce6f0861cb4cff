"""Missing cells, filled with what a Gaussian expects of them given the rest of their row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.ica.moments import Moments, shortened

MOST_DIRECTIONS = 32
"""Of a wide table, so many principal directions predict a cell. The rest are taken for noise."""
ROWS_A_DIRECTION = 5
"""With fewer rows than this for each direction, a regression would mostly fit noise."""
LEAST_NOISE = 1e-8
"""Of a standardised column. It keeps a solve well posed where some columns determine another exactly."""
ROUNDS = 4, 30
"""The rounds of expectation and maximisation are 4, and 30 times the largest share of a column that is missing."""
NUMBERS_AT_ONCE = 2**22
"""Bounds the memory that the rows' own matrices take."""


@dataclass(frozen=True)
class Gaussian:
    """x = centre + loadings · z + noise, where z ~ N(0, I) and each column's noise has the variance in `levels`."""

    centre: np.ndarray
    loadings: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, moments: Moments) -> Gaussian:
        """Probabilistic principal components (Tipping and Bishop, 1999), of the standardised columns."""
        scale = np.sqrt(moments.variance).clip(min=1e-150)
        _, deviations, axes = np.linalg.svd(moments.root / scale, full_matrices=False)
        count = min(MOST_DIRECTIONS, len(deviations), max(1, moments.count // ROWS_A_DIRECTION))
        level = max(LEAST_NOISE, np.square(deviations[count:]).sum() / max(1, len(scale) - count))
        signal = np.sqrt((np.square(deviations[:count]) - level).clip(min=0))
        return cls(moments.mean, scale[:, None] * axes[:count].T * signal, level * scale**2)

    def doubt(self, seen: np.ndarray) -> np.ndarray:
        """cov(z | the cells seen) = (I + Lᵀ diag(seen / levels) L)⁻¹, for each row of `seen`."""
        weighted = (seen / self.levels)[:, None] * self.loadings.T
        return np.linalg.inv(np.eye(self.loadings.shape[1]) + weighted @ self.loadings)

    def filled(self, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Each NaN becomes its conditional mean or, with `rng`, a draw from its conditional distribution."""
        incomplete = np.flatnonzero(np.isnan(x).any(1))
        result = x.copy() if len(incomplete) else x
        for rows, seen, doubt, pattern in self._batches(x, incomplete):
            # Perturbing the cells and the prior by their own noise turns the posterior's mean into a draw from it.
            noise = 0 if rng is None else np.sqrt(self.levels) * rng.normal(size=seen.shape)
            prior = 0 if rng is None else rng.normal(size=(len(rows), doubt.shape[1]))
            evidence = np.where(seen, (x[rows] - self.centre + noise) / self.levels, 0) @ self.loadings + prior
            z = (doubt[pattern] @ evidence[..., None])[..., 0]
            result[rows] = np.where(seen, x[rows], self.centre + z @ self.loadings.T + noise)
        return result

    def departures(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell less what the rest of its row predicts, and that prediction's deviation. A gap has NaN.

        With P the inverse covariance of the cells seen, these are (P (x − centre))ⱼ / Pⱼⱼ and 1 / √Pⱼⱼ. By Woodbury's
        identity Pⱼⱼ = (1 − hⱼ) / ψⱼ, where hⱼ is the cell's leverage, and (P (x − centre))ⱼ = residualⱼ / ψⱼ.
        """
        departures, deviations = np.empty(x.shape), np.empty(x.shape)
        for rows, seen, doubt, pattern in self._batches(x, np.arange(len(x))):
            centred = np.where(seen, x[rows] - self.centre, 0)
            evidence = centred / self.levels @ self.loadings
            z = evidence @ doubt[0] if len(doubt) == 1 else (doubt[pattern] @ evidence[..., None])[..., 0]
            rest = (1 - (self.loadings @ doubt * self.loadings).sum(2) / self.levels).clip(min=1e-12)[pattern]
            departures[rows] = np.where(seen, (centred - z @ self.loadings.T) / rest, np.nan)
            deviations[rows] = np.sqrt(self.levels / rest)
        return departures, deviations

    def log_peak(self, x: np.ndarray) -> np.ndarray:
        """For each row, the conditional log-density of its missing cells at their conditional mean."""
        result, least = np.zeros(len(x)), np.linalg.slogdet(self.doubt(np.ones((1, x.shape[1])))).logabsdet
        for rows, seen, doubt, pattern in self._batches(x, np.flatnonzero(np.isnan(x).any(1))):
            result[rows] = (
                -(~seen @ np.log(2 * np.pi * self.levels) + np.linalg.slogdet(doubt).logabsdet[pattern] - least) / 2
            )
        return result

    def _batches(self, x: np.ndarray, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Some of the chosen rows, their cells seen, the doubt for each pattern of gaps, and each row's pattern."""
        size = max(1, NUMBERS_AT_ONCE // self.loadings.size)
        for rows in (chosen[start : start + size] for start in range(0, len(chosen), size)):
            seen = ~np.isnan(x[rows])
            packed = np.ascontiguousarray(np.packbits(seen, 1))
            _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
            yield rows, seen, self.doubt(seen[first]), pattern


def gaussian_despite_gaps(x: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """By stochastic expectation and maximisation: draw the missing cells, fit to the completed rows, and repeat."""
    complete = np.where(np.isnan(x), np.nanmean(x, 0), x)
    for _ in range(ROUNDS[0] + round(ROUNDS[1] * np.isnan(x).mean(0).max())):
        complete = (gaussian := Gaussian.of(Moments.of(complete))).filled(x, rng)
    return gaussian


def completed(domains: Sequence[Moments]) -> list[Moments]:
    """Give each domain the standardised columns that it lacks, by a regression in the domains that have them.

    The commonest columns go first, and then help to predict the rarer. That is the maximum-likelihood solution where
    sensors are only added or only lost (Anderson, 1957). A second pass lets each use all of the others.
    """
    present, result = ~np.isnan([domain.mean for domain in domains]), list(domains)
    known = present.all(0)
    patterns = sorted(np.unique(present[:, ~known], axis=1).T, key=lambda pattern: -pattern.sum())
    for having in patterns * 2:
        targets = (having == present.T).all(1)
        known = known & ~targets
        source = Moments.pooled([result[u] for u in np.flatnonzero(having)])
        slopes = _slopes(source.root[:, known], source.root[:, targets], source.count)
        residual = shortened(source.root[:, targets] - source.root[:, known] @ slopes)
        for u in np.flatnonzero(~having):
            mean, root = result[u].mean.copy(), np.pad(result[u].root, ((0, len(residual)), (0, 0)))
            mean[targets] = source.mean[targets] + (mean - source.mean)[known] @ slopes
            root[:, targets] = np.vstack([result[u].root[:, known] @ slopes, residual])
            result[u] = Moments(result[u].count, mean, shortened(root))
        known = known | targets
    return result


def _slopes(predictors: np.ndarray, targets: np.ndarray, rows: int) -> np.ndarray:
    """Least squares on the predictors' leading principal components."""
    left, deviations, axes = np.linalg.svd(predictors, full_matrices=False)
    count = min(MOST_DIRECTIONS, rows // ROWS_A_DIRECTION, int((deviations**2 > LEAST_NOISE).sum()))
    return (axes[:count].T / deviations[:count]) @ (left[:, :count].T @ targets)
