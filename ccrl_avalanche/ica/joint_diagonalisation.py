"""The linear map under which every domain's covariance is as near to diagonal as can be (Pham, 2001).

With z = W y, latent i has the variance vᵤᵢ in domain u, and Vᵢ over all domains. A Gaussian for each domain gains a row
gᵢ = ½ (log Vᵢ − meanᵤ log vᵤᵢ) over one for all. The negative log-likelihood of a row is then, less a constant,

    Σᵢ [½ meanᵤ log vᵤᵢ + paid(gᵢ)] − log |det W|

A changing latent pays nothing, and an invariant one pays back all of g. Until it is known which is which, each pays
c (1 − exp(−g / c)), as in the flow's objective, so that a few latents take up all of the change.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ccrl_avalanche.ica.settings import OBJECTIVE

MOST_STEPS = 200
"""Where the domains determine the map, some twenty steps do."""
SETTLED = 1e-8
"""Nats a row. A step that gains less moves a well-determined latent by a ten-thousandth."""
TIE_BREAK = 1e-4
"""Where the domains do not differ, this picks the directions. Rounding would otherwise, and so would the units."""
LEAST_CURVATURE = 0.02
"""Two latents that change alike can turn freely into each other. This bounds the step in that direction."""


@dataclass(frozen=True)
class Domains:
    """`means` is (domains, n), `covariances` is (domains, n, n), and the `weights` sum to 1."""

    means: np.ndarray
    covariances: np.ndarray
    weights: np.ndarray

    def turned(self, matrix: np.ndarray) -> Domains:
        return replace(self, means=self.means @ matrix.T, covariances=matrix @ self.covariances @ matrix.T)

    @property
    def variances(self) -> np.ndarray:
        return np.diagonal(self.covariances, 0, 1, 2)

    @property
    def shifts(self) -> np.ndarray:
        return self.means - self.weights @ self.means

    @property
    def within(self) -> np.ndarray:
        return np.tensordot(self.weights, self.covariances, 1)

    @property
    def total(self) -> np.ndarray:
        return self.within + (self.shifts.T * self.weights) @ self.shifts

    @property
    def gains(self) -> np.ndarray:
        return (np.log(np.diagonal(self.total)) - self.weights @ np.log(self.variances)) / 2


def first_guess(domains: Domains) -> np.ndarray:
    """The directions in which the domains differ most, in mean or in spread (Cook and Weisberg, 1991)."""
    whitener = np.linalg.inv(np.linalg.cholesky(domains.within))
    white = domains.turned(whitener)
    departures = white.covariances - np.eye(len(whitener))
    differences = np.tensordot(domains.weights, departures @ departures, 1) + white.total
    differences -= np.diag(TIE_BREAK * np.arange(len(whitener)))
    return np.linalg.eigh(differences).eigenvectors.T[::-1] @ whitener


def diagonalise(domains: Domains, matrix: np.ndarray, changes: np.ndarray | None = None) -> np.ndarray:
    """Improve W by quasi-Newton steps W ← (I − E) W (Ablin, Cardoso and Gramfort, 2019).

    Near the solution, the Hessian couples Eᵢⱼ only with Eⱼᵢ, in the block [[Γᵢⱼ, 1], [1, Γⱼᵢ]]. There Γᵢⱼ is latent
    j's variance measured in latent i's, and the gradient Gᵢⱼ is their covariance measured likewise.
    """
    identity, cost = np.eye(len(matrix)), OBJECTIVE.change_cost

    def loss(candidate: np.ndarray) -> tuple[float, Domains]:
        z = domains.turned(candidate)
        paid = -cost * np.expm1(-z.gains / cost) if changes is None else z.gains * ~changes
        return (z.weights @ np.log(z.variances) / 2 + paid).sum() - np.linalg.slogdet(candidate).logabsdet, z

    value, z = loss(matrix)
    for _ in range(MOST_STEPS):
        invariant = (np.exp(-z.gains / cost) if changes is None else ~changes)[:, None]
        precisions, total = z.weights[:, None] / z.variances, np.diagonal(z.total)
        own, shared = np.einsum("ui,uij->ij", precisions, z.covariances), z.total / total[:, None]
        gradient = own + invariant * (shared - own) - identity
        own, shared = precisions.T @ z.variances, total / total[:, None]
        gamma = (own + invariant * (shared - own)) * (1 + LEAST_CURVATURE)
        step = (gamma.T * gradient - gradient.T) / (gamma * gamma.T - 1).clip(min=LEAST_CURVATURE)
        for share in 0.5 ** np.arange(12):
            after, turned = loss(candidate := (identity - share * step) @ matrix)
            if after < value:
                matrix, z = candidate, turned
                break
        if not after < value - SETTLED:
            break
        value = after
    return matrix / np.sqrt(np.diagonal(z.within))[:, None]
