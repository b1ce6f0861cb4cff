"""A last step for noisy data in which each domain shifts one latent of a reference domain.

An invertible map has no room for noise. Two causes that move the sensors almost alike then come out as one latent
and some noise. Their shifts still tell them apart. With y the flow's latents, or the principal components:

    y = A z + noise,    z ~ N(the domain's mean, diag D)

The estimate is z's posterior mean. docs/own-data.md has the method, and the conditions for using it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform
from scipy.special import softmax

from ccrl_avalanche.training.state import Stateful

SPARE_DOMAINS, CONSTRAINTS = 3, 12
"""Beyond one for each latent, so many domains must lie on the lines, fixing so many coordinates between them."""
OFF_LINE, OFF_LINE_SHARE = 0.6, 0.1
"""How far a mean may lie from its line, on average: in standard deviations, and as a share of its shift."""
MOST_REFERENCES = 12
OVERLAP = 0.5
TEMPERATURE = 4.0
"""Softens the posterior over domains, which would otherwise step where real tails are not Gaussian."""


class Lines(NamedTuple):
    reference: int
    moved: int
    """How many domains lie clearly away from the reference."""
    directions: np.ndarray
    """A, (latents, changing), with unit columns."""
    means: np.ndarray
    """Each domain's place on the lines, (domains, changing), with one entry that is not 0."""
    misfit: float
    """How far a domain's mean lies from its line, in standard deviations."""


class SparseShifts(Stateful, tag="sparse_shifts"):
    """Works on whitened latents, whose covariance inside domains is the identity."""

    def __init__(self, centre: np.ndarray, whitener: np.ndarray, lines: Lines) -> None:
        self.centre, self.whitener = centre, whitener
        self.directions, self.means, self.misfit = lines.directions, lines.means, lines.misfit
        self.variances = least_noise(self.directions.T @ self.directions)

    def reorder(self, signed_permutation: np.ndarray) -> None:
        self.directions, self.means = self.directions @ signed_permutation.T, self.means @ signed_permutation.T
        self.variances = np.abs(signed_permutation) @ self.variances

    def __call__(self, latents: np.ndarray) -> np.ndarray:
        """The changing latents' posterior means, then the directions that no shift moves."""
        y = (latents - self.centre) @ self.whitener.T
        return np.hstack([self._posterior(y @ self.directions)[0], y @ null_space(self.directions.T)])

    def invert(self, estimates: np.ndarray) -> np.ndarray:
        """By Newton's method, halving any step that does not help."""
        wanted, rest = np.hsplit(estimates, [len(self.variances)])
        along, steps = wanted @ self.directions.T @ self.directions, np.ones((len(wanted), 1))
        for _ in range(200):
            estimate, jacobian = self._posterior(along, with_jacobian=True)
            error = np.linalg.norm(estimate - wanted, axis=1, keepdims=True)
            if error.max() < 1e-10:
                break
            trial = along - steps * np.linalg.solve(jacobian, (estimate - wanted)[..., None])[..., 0]
            better = np.linalg.norm(self._posterior(trial)[0] - wanted, axis=1, keepdims=True) < error
            along, steps = np.where(better, trial, along), np.where(better, 1, steps / 2)
        y = along @ np.linalg.pinv(self.directions) + rest @ null_space(self.directions.T).T
        return np.linalg.solve(self.whitener, y.T).T + self.centre

    def _posterior(self, along: np.ndarray, with_jacobian: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """From Aᵀy: the mean over domains of m + D Aᵀ(y − A m), weighted by how likely each domain is."""
        gram = self.directions.T @ self.directions
        weights = softmax((along @ self.means.T - (self.means @ gram * self.means).sum(1) / 2) / TEMPERATURE, axis=1)
        mean, prior_share = weights @ self.means, np.eye(len(gram)) - self.variances[:, None] * gram
        jacobian = np.diag(self.variances)
        if with_jacobian:
            spread = np.einsum("ru,ui,uj->rij", weights, self.means, self.means) - mean[:, :, None] * mean[:, None]
            jacobian = jacobian + prior_share @ spread / TEMPERATURE
        return along * self.variances + mean @ prior_share.T, jacobian


def find_shifts(latents: Sequence[np.ndarray], changing: int) -> SparseShifts | None:
    """From each domain's latents. None unless the shifts are clearly sparse, and clearly not those of the flow."""
    if not _enough(len(latents) - 1, changing):
        return None
    values, axes = np.linalg.eigh(np.mean([np.cov(z.T) for z in latents], axis=0))
    whitener = (axes / np.sqrt(values.clip(min=1e-12))).T
    centres = np.array([z.mean(0) for z in latents])
    found = _lines(centres @ whitener.T, changing)
    if found is None or not _enough(found.moved, changing) or _lines(centres @ whitener.T, changing - 1) is not None:
        return None
    # Independent latents without noise would shift at right angles, and the flow would have found them.
    if not 1e-8 < np.linalg.eigvalsh(found.directions.T @ found.directions)[0] < OVERLAP:
        return None
    return SparseShifts(centres[found.reference], whitener, found)


def least_noise(gram: np.ndarray) -> np.ndarray:
    """The variances D with the largest product for which the noise's covariance, I − A D Aᵀ, stays possible."""

    def cost(log_variances: np.ndarray) -> float:  # any D can be scaled until it just fits
        deviations = np.exp(log_variances / 2)
        return (
            np.log((np.linalg.eigvalsh(gram * np.outer(deviations, deviations)) ** 64).sum()) / 64
            - log_variances.mean()
        )

    variances = np.exp(minimize(cost, np.zeros(len(gram))).x)
    return variances / np.linalg.eigvalsh(gram * np.sqrt(np.outer(variances, variances)))[-1]


def _enough(moved: int, lines: int) -> bool:
    return moved - lines >= SPARE_DOMAINS and (moved - lines) * (lines - 1) >= CONSTRAINTS


def _lines(centres: np.ndarray, count: int) -> Lines | None:
    """The domain through which `count` lines pass closest to all the others, with the lines and places on them."""
    best, least = None, np.inf
    # The reference is one shift from every domain, where any other is two from most.
    for reference in np.argsort(squareform(pdist(centres)).sum(1))[:MOST_REFERENCES]:
        shifts = centres - centres[reference]
        moved = shifts[np.linalg.norm(shifts, axis=1) > 2 * OFF_LINE]
        if len(moved) - count < SPARE_DOMAINS:
            continue
        line = cut_tree(linkage(1 - np.abs(1 - pdist(moved, "cosine")), "average"), count)[:, 0]
        directions = np.array([np.linalg.svd(moved[line == i], full_matrices=False)[2][0] for i in range(count)]).T
        along = shifts @ directions
        means = np.where(np.arange(count) == np.abs(along).argmax(1)[:, None], along, 0)
        # A line fits its first domain exactly, so only the spare ones count.
        off = np.sqrt(np.square(shifts - means @ directions.T).sum() / (len(moved) - count))
        if off < min(least, OFF_LINE, OFF_LINE_SHARE * np.sqrt(np.square(moved).sum(1).mean())):
            best, least = Lines(int(reference), len(moved), directions, means, float(off)), off
    return best
