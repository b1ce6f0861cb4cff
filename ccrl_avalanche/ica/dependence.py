"""How far latents that should be independent are from it, inside domains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from ccrl_avalanche.evaluation.scores import unit
from ccrl_avalanche.ica.settings import SELECTION


class Dependence(NamedTuple):
    """For each pair of latents. The first is about the share of one's variance that the other explains."""

    excess: np.ndarray
    variance: np.ndarray
    """The excess's variance by chance."""

    def of_each(self) -> tuple[np.ndarray, np.ndarray]:
        """Each latent's excess with all of the others, and its standard error."""
        return self.excess.sum(1), np.sqrt(self.variance.sum(1))

    def is_clear(self, among: np.ndarray | slice = slice(None)) -> bool:
        """Whether any of these latents depends on the others by enough to be worth a costlier model."""
        excess, error = (part[among] for part in self.of_each())
        return bool((excess > np.maximum(SELECTION.least_dependence, SELECTION.dependence_errors * error)).any())


def dependence(domains: Sequence[np.ndarray], rows: np.ndarray) -> Dependence:
    """Of any smooth kind, from each domain's latents and the effective number of rows of each, (domains, latents).

    Each latent is replaced by its normal scores s, so that its tails do not matter. Then s and s² of one are correlated
    with s and s² of another.
    """
    count, squares = rows.shape[1], []
    for z in domains:
        scores = ndtri(rankdata(z, axis=0) / (len(z) + 1))
        features = unit(np.hstack([scores, scores**2]))
        squares.append(np.square(features.T @ features).reshape(2, count, 2, count).sum((0, 2)))
    return _beyond_chance(np.array(squares), 4, rows)


def correlation(covariances: np.ndarray, rows: np.ndarray) -> Dependence:
    """Of the linear kind alone, from each domain's covariance."""
    variances = np.diagonal(covariances, 0, 1, 2) + 1e-300
    return _beyond_chance(np.square(covariances) / variances[:, None] / variances[:, :, None], 1, rows)


def _beyond_chance(squares: np.ndarray, terms: int, rows: np.ndarray) -> Dependence:
    """Each entry of `squares`, (domains, latents, latents), sums so many squared correlations.

    By chance, such a square has a mean of 1 / n and a variance of 2 / n², where n is the larger effective number of
    rows of the two latents (Bartlett, 1935). We take the excess over that mean, and average it over domains by their
    rows.
    """
    chance = 1 / (np.maximum(rows[:, None], rows[:, :, None]) - 1).clip(min=1)
    shares, others = rows.mean(1) / rows.mean(1).sum(), 1 - np.eye(rows.shape[1])
    excess, variance = (
        np.tensordot(shares, squares - terms * chance, 1),
        np.tensordot(shares**2, 2 * terms * chance**2, 1),
    )
    return Dependence(excess * others, variance * others)


def whitened(y: np.ndarray) -> np.ndarray:
    """The nearest columns that do not correlate. Any dependence that is left among them is curved."""
    left, _, axes = np.linalg.svd(y - y.mean(0), full_matrices=False)
    return left @ axes
