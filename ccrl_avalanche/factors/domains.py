"""The estimator's named domains: which rows belong to each, and the few that it remembers."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import torch

from ccrl_avalanche.data.tables import MOST_DOMAINS, key
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.fitting.sample import FEWEST_TO_SPLIT, Split, held_out_count, split, thinned

MOST_FITTED = 16_384
"""More rows of a domain than this no longer improve a fit."""


def row_labels(domain: Any, rows: int, known: dict[str, int]) -> np.ndarray:
    """Each row's domain as text, in the spelling in which it was first seen."""
    spellings = {key(label): label for label in known}
    if domain is None:
        domain = next(name for n in itertools.count(len(known) + 1) if (name := f"batch {n}") not in spellings)
    values = np.asarray(domain, dtype=object)
    if values.ndim and values.shape != (rows,):
        raise InputError(f"domain has shape {values.shape}; give one label, or one for each of the {rows} rows")
    codes, labels = pd.factorize(values.reshape(-1))
    if (codes < 0).any():
        raise InputError(f"row {codes.argmin()} has no domain")
    if len(labels) > MOST_DOMAINS:
        raise InputError(f"there are {len(labels):,} domains, and the limit is {MOST_DOMAINS:,}")
    texts = [str(int(label) if isinstance(label, float) and label.is_integer() else label) for label in labels]
    spelt = np.array([spellings.setdefault(key(text), text) for text in texts], dtype=object)
    return np.broadcast_to(spelt[codes], rows)


def arrivals(x: np.ndarray, labels: np.ndarray) -> dict[str, tuple[Split, int]]:
    """Each domain's split and number of rows, in the order of first appearance."""
    result = {}
    for label, positions in pd.Series(labels).groupby(labels, sort=False).indices.items():
        rows = torch.from_numpy(positions)
        parts = split(rows) if len(rows) >= FEWEST_TO_SPLIT else Split(rows, rows[:0])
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
