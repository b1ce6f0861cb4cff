"""Non-stationary source separation: the linear map that makes every domain's covariance as diagonal as it can.

With Cᵤ the covariance of domain u, and pᵤ its share of the rows, Pham and Cardoso (2001) minimise

    f(W) = ½ Σᵤ pᵤ Σᵢ log (Wᵀ Cᵤ W)ᵢᵢ − log |det W|

which is the negative log-likelihood of independent Gaussian latents. Changes of location play no part.
"""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from ccrl_avalanche.models.linear import LinearModel


def joint_diagonaliser(covariances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """W for positive definite (domains, n, n). It starts from the solution of Choi and Cichocki (2000)."""
    root = np.linalg.inv(np.linalg.cholesky(np.tensordot(shares, covariances, 1))).T
    white = root.T @ covariances @ root
    start = np.linalg.eigh(np.tensordot(shares, white @ white, 1)).eigenvectors

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        products = white @ (matrix := flat.reshape(start.shape))
        variances = (products * matrix).sum(1)
        gradient = np.tensordot(shares, products / variances[:, None], 1) - np.linalg.inv(matrix).T
        return shares @ np.log(variances).sum(1) / 2 - np.linalg.slogdet(matrix).logabsdet, gradient.ravel()

    return root @ minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B").x.reshape(start.shape)


class NSS(LinearModel):
    """Linear, by joint diagonalisation of the domains' covariances, after Pham and Cardoso, 2001."""

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        ridge: Annotated[float, Field(gt=0, description="share of the pooled covariance added to each")] = 1e-6,
    ) -> None:
        super().__init__(observations, latents, changing)
        self.ridge = ridge

    def unmix(self, white: np.ndarray, domain: np.ndarray) -> np.ndarray:
        labels, counts = np.unique(domain, return_counts=True)
        covariances = np.array([np.cov(white[domain == u].T, ddof=0) for u in labels])
        return joint_diagonaliser(covariances + self.ridge * np.eye(white.shape[1]), counts / len(white))
