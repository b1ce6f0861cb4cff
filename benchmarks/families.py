"""Distributions of a latent before its domain shifts and scales it. Each has mean 0 and variance 1."""

from collections.abc import Callable
from typing import Literal

import numpy as np

Family = Literal["gauss", "mixed", "laplace", "student", "uniform", "gamma"]

FAMILIES: dict[Family, Callable[[np.random.Generator, tuple[int, int]], np.ndarray]] = {
    "gauss": lambda rng, shape: rng.normal(size=shape),
    # An even mixture of N(0, 1) and N(0.25, 1).
    "mixed": lambda rng, shape: rng.normal(rng.choice([-0.125, 0.125], shape)) / np.hypot(1, 0.125),
    "laplace": lambda rng, shape: rng.laplace(size=shape) / np.sqrt(2),
    "student": lambda rng, shape: rng.standard_t(5, shape) / np.sqrt(5 / 3),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape) * np.sqrt(3),
    "gamma": lambda rng, shape: (rng.gamma(2, size=shape) - 2) / np.sqrt(2),
}
