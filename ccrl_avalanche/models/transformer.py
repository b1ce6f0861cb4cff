"""Any object with scikit-learn's `fit` and `transform`, as a model."""

import inspect
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from ccrl_avalanche.common.errors import InputError, TrainingError
from ccrl_avalanche.models.base import Stepless
from ccrl_avalanche.models.linear import by_change


class Transformer(Stepless):
    """Fits a fresh copy of `estimator` after each domain. The outputs that differ most by domain count as changing.

    `fit` gets the domain labels as `domain` if it names that argument, and otherwise as its second, if it has one.
    """

    def __init__(self, estimator: Any, observations: int, latents: int, changing: int) -> None:
        super().__init__(observations, latents, changing)
        self.most_changing = changing
        self.estimators = [estimator]
        """The one given, then the fitted one. In a list, a PyTorch module among them stays out of our weights."""

    def finish(self, x: Tensor, domain: Tensor) -> None:
        estimator, rows, labels = clone(self.estimators[0], safe=False), _array(x), domain.cpu().numpy()
        arguments = inspect.signature(estimator.fit).parameters
        with torch.enable_grad():
            if "domain" in arguments:
                estimator.fit(rows, domain=labels)
            else:
                estimator.fit(*(rows, labels)[: len(arguments)])
        self.estimators[1:] = [estimator]
        self.order = by_change(self._transform(x), labels)
        self.latents, self.changing = len(self.order), min(self.most_changing, len(self.order))

    def encode(self, x: Tensor) -> Tensor:
        if len(self.estimators) < 2:
            raise InputError("a fitted estimator is not stored, since only pickle could store it: fit it again")
        return torch.from_numpy(self._transform(x)[:, self.order]).to(x)

    def _transform(self, x: Tensor) -> np.ndarray:
        z = np.array(self.estimators[1].transform(_array(x)), dtype=np.float64)
        if z.ndim != 2 or len(z) != len(x) or not np.isfinite(z).all():
            raise TrainingError(f"transform must give finite numbers as ({len(x)}, latents), and gave shape {z.shape}")
        return z


def _array(x: Tensor) -> np.ndarray:
    return x.double().cpu().numpy().copy()  # an estimator may work in place
