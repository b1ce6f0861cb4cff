"""A structure for noisy data in which each domain shifts one latent of a reference domain.

An invertible map has no room for noise. Two causes that move the sensors almost alike then come out as one latent
and some noise. Their shifts still tell them apart. With y the unmixed latents, whitened inside domains:

    y = A z + noise,    z ~ N(mᵤ, diag D) in domain u,    cov(y | u) = A D Aᵀ + cov(noise) = I

Each mᵤ has one entry that is not 0, so the domains' means lie on lines through the reference, and the lines are the
columns of A. The estimate is z's posterior mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.special import softmax

from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.flow.schedule import LATE_TURNS
from ccrl_avalanche.ica.lines import Lines, find_lines
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.settings import ROWS, SEARCH
from ccrl_avalanche.ica.steps import Step, Structure

RANK = 1


LEAST_EVIDENCE = 5.0
"""Nats. The lines must predict the domains that were left out 150 times as well, which is called very strong."""
SAME_DIRECTION = 0.98
"""Lines with this cosine to the latents that are already there would change nothing."""
TEMPERATURE = 4.0
"""Softens the posterior over domains. A sharp one makes the estimate jump where a row could be from either of two."""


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
    in_turn = True
    caveat = (
        "Each domain appears to shift one latent, seen through noise. The latents are posterior means under that "
        "model, so they can correlate inside a domain."
    )

    def __init__(self, domains: Sequence[Split], whitener: np.ndarray, lines: Lines) -> None:
        centres = np.array([domain.fit.mean(0) for domain in domains])
        self.centre, self.whitener = centres[lines.reference], whitener
        self.directions, self.evidence = lines.directions, lines.evidence
        along = (centres - self.centre) @ whitener.T @ self.directions
        self.means = np.where(np.arange(along.shape[1]) == np.abs(along).argmax(1)[:, None], along, 0)
        self.variances = least_noise(self.directions.T @ self.directions)

    def measures(self, unmixed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The lines fix the rotation. Each latent blends the unmixed ones, so it takes their worst dependence."""
        every = np.ones(len(self.variances))
        return {
            "change": np.log1p(self.means.var(0)) / 2,
            "changes": every > 0,
            "again": np.count_nonzero(self.means, axis=0) > 1,
            "clarity": np.sqrt(self.variances) * unmixed["clarity"].min(),
            "dependence": every * unmixed["dependence"].max(),
            "ambiguity": every * 0,
        }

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
        weights = softmax(log_weights / TEMPERATURE, axis=1)
        mean, prior_share = weights @ self.means, np.eye(len(gram)) - self.variances[:, None] * gram
        jacobian = np.diag(self.variances)
        if with_jacobian:
            spread = np.einsum("ru,ui,uj->rij", weights, self.means, self.means) - mean[:, :, None] * mean[:, None]
            jacobian = jacobian + prior_share @ spread / TEMPERATURE
        return along * self.variances + mean @ prior_share.T, jacobian


def fit(context: Context) -> SparseShifts | None:
    unmix, reduce = context.earlier.unmix, context.earlier.reduce
    if unmix.changing < 2 or context.options.structure == "causal" or _was_settled(context):
        return None
    components = [domain.map(lambda side: thinned(side, ROWS.most_summarised)) for domain in context.components]
    shifts = find_shifts([domain.map(unmix.forward) for domain in components], unmix.changing)
    if shifts is not None and _are_the_axes(shifts):
        return None
    # A flow also curves to fit the noise. If the lines are clearer without it, it is left out. Without measured
    # noise its curves are real, and a sharply kinked mixer lines up the domains' means by itself.
    if unmix.is_linear or not reduce.noisy:
        return shifts
    linear = LeadingComponents(reduce.latents, len(reduce.noise))
    straight = find_shifts([one.map(linear.forward) for one in components], unmix.changing)
    if straight is None or (shifts is not None and shifts.evidence >= straight.evidence):
        return shifts
    straight.unmixing = linear
    return straight


def _was_settled(context: Context) -> bool:
    """Many domains have shown no lines, and have not grown enough since to be worth another look."""
    previous, count = context.previous, len(context.raw)
    if (
        previous is None
        or isinstance(previous.structure, SparseShifts)
        or previous.unmix.changing != context.earlier.unmix.changing
    ):
        return False
    known = previous.unmix.domains
    return max(SEARCH.settled_domains, 3 * previous.unmix.changing) < known < count and not any(
        known < turn <= count for turn in LATE_TURNS
    )


def find_shifts(domains: Sequence[Split], changing: int) -> SparseShifts | None:
    """From each domain's latents. None unless lines predict the domains clearly better than a Gaussian does."""
    values, axes = np.linalg.eigh(np.mean([np.cov(domain.fit.T) for domain in domains], axis=0))
    whitener = (axes / np.sqrt(values.clip(min=1e-12))).T
    means = np.array([[domain.fit.mean(0), domain.held_out.mean(0)] for domain in domains]) @ whitener.T
    lines = find_lines(means[:, 0], means[:, 1], changing)
    return SparseShifts(domains, whitener, lines) if lines and lines.evidence > LEAST_EVIDENCE else None


def _are_the_axes(shifts: SparseShifts) -> bool:
    axes = shifts.whitener / np.linalg.norm(shifts.whitener, axis=0)
    at_right_angles = np.linalg.eigvalsh(shifts.directions.T @ shifts.directions)[0] > 1 - np.sqrt(
        1 - SAME_DIRECTION**2
    )
    return bool(at_right_angles and np.abs(axes.T @ shifts.directions).max(0).min() > SAME_DIRECTION)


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
