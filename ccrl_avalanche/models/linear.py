"""What the linear methods share: whitening before, and an order of the latents after."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.base import Stepless

FLAT = 1e-10
"""A direction with so small a share of the largest variance is the rounding of float32."""
MOST_EXACT = 1024
"""Columns whose whole covariance is decomposed. For colour images of 64 pixels it would take gigabytes and minutes."""


def principal_axes(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest variances, in falling order, and their directions as columns."""
    if centred.shape[1] > MOST_EXACT:
        _, lengths, directions = randomized_svd(centred, count, random_state=0)
        return lengths**2 / len(centred), directions.T
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    return variances[::-1][:count], directions[:, ::-1][:, :count]


def by_change(z: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """The positions of z's columns, from the one that differs most between domains. One domain leaves them in order.

    A column's change is meanᵤ log(σ / σᵤ): what a row gains from a Gaussian for each domain over one for all.
    """
    inside = pd.DataFrame(z).groupby(domain).var(ddof=0).to_numpy()
    ratios = (inside + np.finfo(float).tiny) / (z.var(0) + np.finfo(float).tiny)
    return np.argsort(np.log(ratios).mean(0).round(6), kind="stable")


class Linear(nn.Module):
    """z = (x − centre) @ matrix. Where the rows span fewer directions than there are latents, the last are 0."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, columns: int, latents: int | None = None) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("matrix", torch.eye(columns, latents or columns))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) @ self.matrix

    def fit(self, x: Tensor, domain: Tensor, unmix: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """`unmix` takes the leading principal components, at variance 1, with their domains. It gives a matrix."""
        rows, labels = x.cpu().numpy(), domain.cpu().numpy()
        centred = rows - (centre := rows.mean(0, dtype=np.float64))
        variances, directions = principal_axes(centred, self.matrix.shape[1])
        kept = np.flatnonzero(variances > FLAT * variances[0])
        matrix = directions[:, kept] / np.sqrt(variances[kept])
        if len(kept) > 1:
            matrix = matrix @ unmix(centred @ matrix, labels)
            matrix = matrix[:, by_change(centred @ matrix, labels)]
        self.centre.copy_(torch.from_numpy(centre))
        self.matrix.zero_()[:, : len(kept)] = torch.from_numpy(matrix).to(self.matrix)


class LinearModel(Stepless):
    """A subclass writes `unmix`."""

    def __init__(self, observations: int, latents: int, changing: int) -> None:
        super().__init__(observations, latents, changing)
        if latents > observations:
            raise InputError(f"a linear map cannot find {latents} latents in {observations} columns")
        self.linear = Linear(observations, latents)

    def unmix(self, white: np.ndarray, domain: np.ndarray) -> np.ndarray:
        """A square matrix W, such that `white @ W` are the latents."""
        raise NotImplementedError

    def finish(self, x: Tensor, domain: Tensor) -> None:
        self.linear.fit(x, domain, self.unmix)

    def encode(self, x: Tensor) -> Tensor:
        return self.linear(x)
