"""The estimator's memory: a few rows of each named domain."""

import numpy as np
import pandas as pd
import torch

from ccrl_avalanche.fitting.sample import FEWEST_ROWS, Split, held_out_count, split, thinned

MOST_FITTED = 16_384
"""More rows of a domain than this no longer improve a fit."""


def arrivals(x: np.ndarray, labels: np.ndarray) -> dict[str, tuple[Split, int]]:
    """Each domain's split and number of rows, in the order of first appearance."""
    result = {}
    for label, positions in pd.Series(labels).groupby(labels, sort=False).indices.items():
        rows = torch.from_numpy(positions)
        parts = split(rows) if len(rows) >= FEWEST_ROWS else Split(rows, rows[:0])
        result[label] = Split(*(torch.tensor(x[thinned(part, MOST_FITTED).numpy()]) for part in parts)), len(rows)
    return result


def joined(old: Split, new: Split) -> Split:
    return Split(*map(torch.cat, zip(old, new, strict=True)))


def remembered(old: Split | None, new: Split, new_share: float, budget: int) -> Split:
    """At most `budget` rows, with the old and new in proportion to how many were seen. None changes sides."""
    sizes = budget - held_out_count(budget), held_out_count(budget)
    sides = []
    for side, (fresh, size) in enumerate(zip(new, sizes, strict=True)):
        earlier = fresh[:0] if old is None else old[side]
        count = min(len(fresh), max(round(size * new_share), size - len(earlier)))
        sides.append(
            torch.cat([rows[torch.randperm(len(rows))[:n]] for rows, n in ((earlier, size - count), (fresh, count))])
        )
    return Split(*sides)
