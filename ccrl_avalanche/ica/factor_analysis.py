"""Factor analysis: how many factors the columns share, and how much noise each column has of its own.

    covariance = L Lᵀ + Ψ,    with L (columns, factors) and Ψ diagonal

Given Ψ, the likeliest L is Ψ^½ V (Λ − I)^½, where V Λ Vᵀ is the leading part of Ψ^−½ · covariance · Ψ^−½ (Lawley,
1940). The columns are standardised, and every covariance comes as a root R, with covariance = RᵀR.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ccrl_avalanche.ica.options import MOST_LATENTS


@dataclass(frozen=True)
class AnalysisSettings:
    least_gain: float = 0.01
    """Nats that a held-out row must gain from more factors, beyond what chance gives."""
    patience: int = 3
    """So many further factors must all fail to gain before the count stops."""
    flat: float = 1e-7
    """A direction of less variance holds only rounding, as where the columns sum to a constant."""
    least_noise: float = 1e-8
    """No column has less, so that it can be divided by."""
    spare_axes: int = 6
    """Following more eigenvectors than are wanted makes subspace iteration settle in a few rounds."""
    most_rounds: int = 100
    """A noise level that is heading for 0 creeps there, and is by then small enough."""
    signal_factors: int = 32
    """A signal that gains from so many is curved, and more would not help."""
    signal_rounds: int = 4
    """With that many columns to each factor, the noise levels settle almost at once."""
    least_signal_noise: float = 1e-4
    """Of the columns' mean variance. A pixel that has never varied may yet do so."""
    settled: float = 1e-3
    """A round that moves the log noise levels by less than this changes the loss by far less than `least_gain`."""


ANALYSIS = AnalysisSettings()


class Analysis(NamedTuple):
    levels: np.ndarray
    """The diagonal of Ψ."""
    variances: np.ndarray
    """Λ, the largest first."""
    axes: np.ndarray
    """V, (columns, factors)."""

    def loss(self, root: np.ndarray) -> float:
        """The mean negative log-likelihood of rows with these second moments, less a constant."""
        white, variances = root / np.sqrt(self.levels), self.variances.clip(min=1)
        along = white @ self.axes
        squares = np.square(white - along @ self.axes.T).sum() + (np.square(along) / variances).sum()
        return float(squares + np.log(variances).sum() + np.log(self.levels).sum()) / 2

    def leading(self, count: int) -> Analysis:
        return Analysis(self.levels, self.variances[:count], self.axes[:, :count])


def without_noise(root: np.ndarray) -> Analysis:
    """Principal components: a factor for every direction in which the rows vary."""
    levels = np.full(root.shape[1], ANALYSIS.least_noise)
    whole = given_levels(root, levels, root.shape[1])
    return whole.leading(int((whole.variances * ANALYSIS.least_noise > ANALYSIS.flat).sum()))


def given_levels(root: np.ndarray, levels: np.ndarray, count: int) -> Analysis:
    """The leading components of the columns, each measured in its own noise."""
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(len(levels), min(len(levels), 2 * count + ANALYSIS.spare_axes)))
    for _ in range(ANALYSIS.spare_axes):
        variances, axes = _power_step(root, levels, axes)
    # Rounding would decide each axis's sign. A fixed random vector does instead, so that units change nothing.
    return Analysis(levels, variances, axes * np.sign(rng.normal(size=len(levels)) @ axes)).leading(count)


def least_gain(columns: int, fitted: int, held_out: int) -> float:
    """A needless factor's gain on held-out rows has a deviation of about √(columns / (fitted · held-out rows))."""
    return ANALYSIS.least_gain + 2 * np.sqrt(columns / (fitted * held_out))


def with_noise(root: np.ndarray, held_out: np.ndarray, worth: float) -> tuple[Analysis, bool] | None:
    """The fewest factors that explain the held-out rows to within `worth` of the best, and whether the gains came to an
    end.

    It is None if there are too few columns. With p of them, the covariance tells n factors from noise only while
    (p − n)² > p + n (Ledermann, 1937).
    """
    columns, rng = root.shape[1], np.random.default_rng(0)
    counts = [n for n in range(1, min(MOST_LATENTS, columns, len(root) - 1) + 1) if (columns - n) ** 2 > columns + n]
    variance, axes = np.square(root).sum(0), np.zeros((columns, 0))
    best, least, levels = None, np.inf, variance / 2
    for count in counts:
        axes = np.hstack([axes, rng.normal(size=(columns, min(columns, count + ANALYSIS.spare_axes) - axes.shape[1]))])
        # A column that too few factors took for noiseless must be free to come back.
        found = _alternate(root, np.maximum(levels, np.median(levels / variance) * variance / 4), axes, count)
        levels, axes = found.levels, found.axes
        if (loss := found.leading(count).loss(held_out)) < least - worth:
            best, least = found.leading(count), loss
        elif best is not None and count >= len(best.variances) + ANALYSIS.patience:
            return best, True
    return best and (best, len(counts) < MOST_LATENTS)


def of_signal(root: np.ndarray, held_out: np.ndarray, worth: float) -> tuple[Analysis, bool]:
    """As `with_noise`, for thousands of columns: the noise is measured once, beside more factors than are likely."""
    most = max(1, min(ANALYSIS.signal_factors, len(root) // 4, root.shape[1] // 2))
    axes = np.random.default_rng(0).normal(size=(root.shape[1], min(root.shape[1], most + ANALYSIS.spare_axes)))
    levels = (np.square(root).sum(0) / 2).clip(min=ANALYSIS.least_signal_noise)
    found = _alternate(root, levels, axes, most, ANALYSIS.signal_rounds, ANALYSIS.least_signal_noise).leading(most)
    # By `Analysis.loss`, a factor of variance λ gains (s (1 − 1 / λ) − log λ) / 2, where s is the rows' own along it.
    own, variances = np.square(held_out / np.sqrt(found.levels) @ found.axes).sum(0), found.variances.clip(min=1)
    count = 1 + int(np.cumsum((own * (1 - 1 / variances) - np.log(variances)) / 2 - worth).argmax())
    return found.leading(count), count + ANALYSIS.patience <= most or most < ANALYSIS.signal_factors


def _alternate(
    root: np.ndarray,
    levels: np.ndarray,
    axes: np.ndarray,
    count: int,
    rounds: int = ANALYSIS.most_rounds,
    least: float = ANALYSIS.least_noise,
) -> Analysis:
    """Take turns at the axes and the noise levels.

    At the optimum, column j's residual after the factors has the variance ψⱼ (1 − hⱼ), where hⱼ = |Vⱼ|² is its
    leverage. Solving that for ψⱼ gets there far sooner than expectation and maximisation does.
    """
    variance = np.square(root).sum(0)
    for _ in range(rounds):
        variances, axes = _power_step(root, levels, axes)
        leading = axes[:, : min(count, int((variances > 1).sum()))]
        residual = (variance / levels - np.square(leading) @ variances[: leading.shape[1]]).clip(min=0)
        step = np.log((residual + 1e-9) / (1 + 1e-9 - np.square(leading).sum(1)).clip(min=1e-9)).clip(-3, 3)
        after = (levels * np.exp(step)).clip(min=least)
        if np.sqrt(np.square(np.log(after / levels)).mean()) < ANALYSIS.settled:
            break
        axes, levels = axes * np.sqrt(levels / after)[:, None], after
    return Analysis(levels, *_power_step(root, levels, axes))


def _power_step(root: np.ndarray, levels: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One round of subspace iteration: better leading eigenvalues and eigenvectors of Ψ^−½ RᵀR Ψ^−½."""
    basis = np.linalg.qr(root @ (axes / np.sqrt(levels)[:, None])).Q
    _, deviations, turned = np.linalg.svd(basis.T @ root / np.sqrt(levels), full_matrices=False)
    return np.square(deviations), turned.T
