"""A structure for noisy data in which each domain shifts one latent of a reference domain.

An invertible map has no room for noise. Two causes that move the sensors almost alike then come out as one latent
and some noise. Their shifts still tell them apart. With y the unmixed latents, whitened inside domains:

    y = A z + noise,    z ~ N(mᵤ, diag D) in domain u,    cov(y | u) = A D Aᵀ + cov(noise) = I

Each mᵤ has one entry that is not 0, so the domains' means lie on lines through the reference, and the lines are the
columns of A. The estimate is z's posterior mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform
from scipy.special import softmax

from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.steps import Step, Structure

RANK = 1


@dataclass(frozen=True)
class ShiftSettings:
    """These were chosen on the light tunnel's eleven files. Distances are in deviations inside a domain."""

    spare_domains: int = 3
    """A line passes through any one domain, so only further ones are evidence. There must be this many."""
    constraints: int = 12
    """The spare domains must fix this many coordinates between them, since a few lines can fit by chance."""
    off_line: float = 0.6
    """How far a mean may lie from its line, on average. A domain within twice this of the reference has not moved."""
    off_line_share: float = 0.1
    """The same as a share of the shifts, so that small shifts in any direction do not pass."""
    most_references: int = 12
    """Only the most central domains are tried as the reference, which bounds the time with many domains."""
    overlap: float = 0.5
    """AᵀA must have an eigenvalue under this. Lines nearer to right angles are those of independent latents."""
    temperature: float = 4.0
    """Softens the posterior over domains, which would otherwise step where real tails are not Gaussian."""


SHIFTS = ShiftSettings()


class Lines(NamedTuple):
    reference: int
    moved: int
    """How many domains lie clearly away from the reference."""
    directions: np.ndarray
    """A, (latents, changing), with unit columns."""
    means: np.ndarray
    """Each domain's mᵤ, (domains, changing)."""
    misfit: float
    """How far a domain's mean lies from its line, in standard deviations."""


@dataclass(frozen=True)
class LeadingComponents(Step, tag="leading_components"):
    """No unmixing: the first components, as they are."""

    latents: int
    components: int

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x[:, : self.latents]

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return np.pad(y, ((0, 0), (0, self.components - self.latents)))

    def describe(self) -> str:
        return "linear"


class SparseShifts(Structure, tag="sparse_shifts"):
    caveat = (
        "Each domain appears to shift one latent, seen through noise. The latents are posterior means under that "
        "model, so they can correlate inside a domain."
    )

    def __init__(self, centre: np.ndarray, whitener: np.ndarray, lines: Lines) -> None:
        self.centre, self.whitener = centre, whitener
        self.directions, self.means, self.misfit = lines.directions, lines.means, lines.misfit
        self.variances = least_noise(self.directions.T @ self.directions)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """The changing latents' posterior means, then the directions that no shift moves."""
        y = (x - self.centre) @ self.whitener.T
        return np.hstack([self._posterior(y @ self.directions)[0], y @ null_space(self.directions.T)])

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """By Newton's method, halving any step that does not help."""
        wanted, rest = np.hsplit(y, [len(self.variances)])
        along, steps = wanted @ self.directions.T @ self.directions, np.ones((len(wanted), 1))
        for _ in range(200):
            estimate, jacobian = self._posterior(along, with_jacobian=True)
            error = np.linalg.norm(estimate - wanted, axis=1, keepdims=True)
            if error.max() < 1e-10:
                break
            trial = along - steps * np.linalg.solve(jacobian, (estimate - wanted)[..., None])[..., 0]
            better = np.linalg.norm(self._posterior(trial)[0] - wanted, axis=1, keepdims=True) < error
            along, steps = np.where(better, trial, along), np.where(better, 1, steps / 2)
        white = along @ np.linalg.pinv(self.directions) + rest @ null_space(self.directions.T).T
        return np.linalg.solve(self.whitener, white.T).T + self.centre

    def _posterior(self, along: np.ndarray, with_jacobian: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """From `along` = Aᵀy, (rows, changing): E[z | y], and its Jacobian with respect to Aᵀy.

        E[z | y] = Σᵤ wᵤ (mᵤ + D Aᵀ(y − A mᵤ)),    wᵤ ∝ exp(−|y − A mᵤ|² / (2 · temperature))
        """
        gram = self.directions.T @ self.directions
        log_weights = along @ self.means.T - (self.means @ gram * self.means).sum(1) / 2
        weights = softmax(log_weights / SHIFTS.temperature, axis=1)
        mean, prior_share = weights @ self.means, np.eye(len(gram)) - self.variances[:, None] * gram
        jacobian = np.diag(self.variances)
        if with_jacobian:
            spread = np.einsum("ru,ui,uj->rij", weights, self.means, self.means) - mean[:, :, None] * mean[:, None]
            jacobian = jacobian + prior_share @ spread / SHIFTS.temperature
        return along * self.variances + mean @ prior_share.T, jacobian


def fit(context: Context) -> SparseShifts | None:
    changing, reduce = context.earlier.unmix.changing, context.earlier.reduce
    if not _enough(len(context.raw) - 1, changing):  # before any row is encoded
        return None
    shifts = find_shifts(context.samples(with_held_out=True), changing)
    if shifts is None:
        return None
    # A flow also curves to fit the noise. If the lines are straighter without it, it is left out.
    linear = LeadingComponents(reduce.latents, len(reduce.noise))
    components = context.samples(context.earlier.before("unmix"), with_held_out=True)
    straight = find_shifts(list(map(linear.forward, components)), changing)
    if straight is None or straight.misfit >= shifts.misfit:
        return shifts
    straight.unmixing = linear
    return straight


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
    if not 1e-8 < np.linalg.eigvalsh(found.directions.T @ found.directions)[0] < SHIFTS.overlap:
        return None
    return SparseShifts(centres[found.reference], whitener, found)


def least_noise(gram: np.ndarray) -> np.ndarray:
    """From AᵀA, the variances D with the largest product for which I − A D Aᵀ is still a covariance.

    That holds while the largest eigenvalue λ of D^½ AᵀA D^½ is at most 1. Any D can be scaled until it just fits, so
    we minimise log λ − mean(log D), with a 64-norm of the eigenvalues as a smooth stand-in for the largest.
    """

    def eigenvalues(variances: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(gram * np.sqrt(np.outer(variances, variances)))

    def cost(log_variances: np.ndarray) -> float:
        return np.log(np.linalg.norm(eigenvalues(np.exp(log_variances)), 64)) - log_variances.mean()

    variances = np.exp(minimize(cost, np.zeros(len(gram))).x)
    return variances / eigenvalues(variances)[-1]


def _enough(moved: int, lines: int) -> bool:
    return moved - lines >= SHIFTS.spare_domains and (moved - lines) * (lines - 1) >= SHIFTS.constraints


def _lines(centres: np.ndarray, count: int) -> Lines | None:
    """The domain through which `count` lines pass closest to all the others, with the lines and places on them.

    Shifts are clustered by the angle between them, and each cluster's line is its first singular vector.
    """
    best, least = None, np.inf
    # The reference is one shift from every domain, where any other is two from most.
    for reference in np.argsort(squareform(pdist(centres)).sum(1))[: SHIFTS.most_references]:
        shifts = centres - centres[reference]
        moved = shifts[np.linalg.norm(shifts, axis=1) > 2 * SHIFTS.off_line]
        if len(moved) - count < SHIFTS.spare_domains:
            continue
        line = cut_tree(linkage(1 - np.abs(1 - pdist(moved, "cosine")), "average"), count)[:, 0]
        directions = np.array([np.linalg.svd(moved[line == i], full_matrices=False)[2][0] for i in range(count)]).T
        along = shifts @ directions
        means = np.where(np.arange(count) == np.abs(along).argmax(1)[:, None], along, 0)
        # A line fits its first domain exactly, so only the spare ones count.
        off = np.sqrt(np.square(shifts - means @ directions.T).sum() / (len(moved) - count))
        if off < min(least, SHIFTS.off_line, SHIFTS.off_line_share * np.sqrt(np.square(moved).sum(1).mean())):
            best, least = Lines(int(reference), len(moved), directions, means, float(off)), off
    return best
