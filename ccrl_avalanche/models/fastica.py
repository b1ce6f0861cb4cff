"""scikit-learn's FastICA (Hyvärinen, 1999). It looks for directions in which the pooled rows are least Gaussian."""

import warnings
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

from ccrl_avalanche.models.linear import LinearModel

Contrast = Literal["logcosh", "exp", "cube"]
Algorithm = Literal["parallel", "deflation"]


def independent_directions(
    white: np.ndarray, fun: Contrast = "logcosh", algorithm: Algorithm = "parallel"
) -> np.ndarray:
    """It never settles among Gaussian directions, and invariant latents are often those, so its warning is off."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return decomposition.FastICA(whiten=False, fun=fun, algorithm=algorithm).fit(white).components_.T


class FastICA(LinearModel):
    """scikit-learn's linear ICA, on the pooled rows. The domains only decide which latents count as changing."""

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        fun: Annotated[Contrast, Field(description="how distance from a Gaussian is measured")] = "cube",
        algorithm: Annotated[Algorithm, Field(description="find the latents together, or one by one")] = "parallel",
    ) -> None:
        super().__init__(observations, latents, changing)
        self.fun, self.algorithm = fun, algorithm

    def unmix(self, white: np.ndarray, domain: np.ndarray) -> np.ndarray:
        return independent_directions(white, self.fun, self.algorithm)
