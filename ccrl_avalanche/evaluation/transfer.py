"""Forgetting and transfer, from the matrix R whose entry R[s, t] is domain t's score after s domains."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

ONE_DOMAIN = "mcc_within_domain_"
"""With a number from 1, the name of a domain's score."""


def score_matrix(figures: pd.DataFrame) -> pd.DataFrame:
    """R, from a table with a row for each number of domains learned and a column for each figure."""
    matrix = figures.filter(regex=f"^{ONE_DOMAIN}\\d+$").dropna(axis=1, how="all")
    matrix = matrix.rename(columns=lambda name: int(name.removeprefix(ONE_DOMAIN))).sort_index(axis=1)
    return matrix.rename_axis(index="learned", columns="domain")


def transfer(matrix: np.ndarray, floor: np.ndarray) -> dict[str, float]:
    """`matrix` is (T, T), with NaN where nothing was scored, and `floor` is each domain's score with no learning.

    forgetting        = mean over t < T of (max of R[s, t] over t ≤ s < T) − R[T, t]    (Chaudhry et al., 2018)
    backward transfer = mean over t < T of R[T, t] − R[t, t]                            (Lopez-Paz and Ranzato, 2017)
    forward transfer  = mean over t > 1 of R[t − 1, t] − floor[t]                       (the same)

    A figure is left out if there is one domain, or if it needs an entry that is missing.
    """
    if len(matrix) < 2:
        return {}
    last, since_learned = matrix[-1, :-1], np.where(np.tri(len(matrix) - 1, dtype=bool), matrix[:-1, :-1], -np.inf)
    figures = {
        "forgetting": since_learned.max(0) - last,
        "backward_transfer": last - matrix.diagonal()[:-1],
        "forward_transfer": matrix.diagonal(1) - floor[1:],
    }
    return {name: float(values.mean()) for name, values in figures.items() if not np.isnan(values).any()}
