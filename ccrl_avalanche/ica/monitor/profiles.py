"""The latents' distribution in one domain or batch, and a test of whether two are the same."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.settings import DIAGNOSIS
from ccrl_avalanche.ica.time_order import effective_rows

FENCE = 6.0
"""Robust deviations at which a latent is clipped, so that a few rows which a flow throws far decide nothing."""
FLOOR = 1e-6
"""Added to each latent's variance, which is 1 over all domains, so that a batch of equal rows has a logarithm."""
LEAST_DOUBT = 0.02
"""Deviations that are added to each standard error. However many rows there are, a far smaller move is no news."""
FILL_BIAS = 2.0
"""Filling gaps pulls a latent towards 0 by the share of its variance that is hidden. It is seldom further than this."""


@dataclass(frozen=True)
class Profile(Stateful, tag="profile"):
    count: int
    """The rows that were measured, `among` so many in time order."""
    among: int
    mean: np.ndarray
    covariance: np.ndarray
    fourth: np.ndarray
    """E[uᵢ² uⱼ²] of the standardised latents u, which says how well a covariance is measured."""
    hidden: np.ndarray
    """The variance of each latent that comes from filling gaps."""

    @classmethod
    def of(cls, z: np.ndarray, among: int, hidden: np.ndarray) -> Profile:
        low, median, high = np.quantile(z, [0.05, 0.5, 0.95], axis=0)
        reach = FENCE * (high - low) / (2 * stats.norm.ppf(0.95))
        z = z.clip(median - reach, median + reach)
        covariance = np.atleast_2d(np.cov(z.T)) + FLOOR * np.eye(z.shape[1])
        squares = np.square(z - z.mean(0)) / np.diagonal(covariance)
        return cls(len(z), among, z.mean(0), covariance, squares.T @ squares / len(z), hidden)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def correlation(self) -> np.ndarray:
        return self.covariance / np.outer(self.deviation, self.deviation)

    def worth(self, slowness: np.ndarray) -> np.ndarray:
        """As independent rows, for each latent."""
        return effective_rows(np.array(self.count), np.array(self.among), slowness)


class Contrast(NamedTuple):
    """A batch beside a domain. A chance is that of so large a difference, if both had one distribution."""

    chance: float
    distance: float
    """Bhattacharyya's, between Gaussians with their moments. Unlike the chance, it ignores the number of rows."""
    shift: np.ndarray
    """Of each latent's mean, in the domain's deviations."""
    stretch: np.ndarray
    """The ratio of deviations."""
    shift_chance: np.ndarray
    stretch_chance: np.ndarray
    link_chance: np.ndarray
    """For each pair's correlation."""
    shift_error: np.ndarray


def contrast(batch: Profile, domain: Profile, slowness: np.ndarray) -> Contrast:
    """Three tests, whose smallest chance counts three times (Bonferroni). With e = 1 / n + 1 / m for effective rows:

    - the means differ with the covariance C ∘ √(e eᵀ), which gives Hotelling's T²;
    - a log variance differs with the variance (E[u⁴] − 1) e;
    - Fisher's atanh of a correlation r differs with the variance e · E[uᵢ² uⱼ²] / (1 + 2 r²).
    """
    count, both = len(slowness), (batch, domain)
    faster = (slowness / DIAGNOSIS.faster_products).clip(min=1)
    e, e_squares = (sum(1 / one.worth(tau) for one in both) for tau in (slowness, faster))
    freedom = max(3.0, float(np.min(sum(one.worth(faster) for one in both))) - count)
    share = batch.count / (batch.count + domain.count)
    pooled = share * batch.covariance + (1 - share) * domain.covariance
    fourth = share * batch.fourth + (1 - share) * domain.fourth
    hidden = batch.hidden + domain.hidden
    doubt = LEAST_DOUBT**2 + np.square(hidden / np.diagonal(pooled))

    def two_sided(ratio: np.ndarray) -> np.ndarray:
        return 2 * stats.t.sf(np.abs(ratio), freedom)

    gap, stretch = batch.mean - domain.mean, batch.deviation / domain.deviation
    errors = pooled * np.sqrt(np.outer(e, e))
    errors += np.diag(LEAST_DOUBT**2 * np.diagonal(pooled) + np.square(FILL_BIAS * hidden))
    means = stats.f.sf(gap @ np.linalg.solve(errors, gap) / count, count, freedom)
    spreads = two_sided(2 * np.log(stretch) / np.sqrt((np.diagonal(fourth) - 1).clip(min=2) * e_squares + 4 * doubt))
    turned = np.subtract(*(np.arctanh(one.correlation.clip(-0.999, 0.999)) for one in both))
    tails = (fourth / (1 + 2 * np.square(domain.correlation))).clip(min=1)
    links = two_sided(turned / np.sqrt(tails * np.sqrt(np.outer(e_squares, e_squares)) + doubt + doubt[:, None]))
    chance = 3 * min(means, count * spreads.min(), max(1, count * (count - 1) / 2) * links.min())

    middle = (batch.covariance + domain.covariance) / 2
    volumes = np.linalg.slogdet([middle, batch.covariance, domain.covariance]).logabsdet @ [0.5, -0.25, -0.25]
    error = np.sqrt(np.diagonal(errors))
    return Contrast(
        min(1.0, float(chance)),
        float(gap @ np.linalg.solve(middle, gap) / 8 + volumes),
        gap / domain.deviation,
        stretch,
        two_sided(gap / error),
        spreads,
        links,
        error / domain.deviation,
    )
