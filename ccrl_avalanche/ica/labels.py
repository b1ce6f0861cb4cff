"""Which rows belong to which named domain."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import MOST_DOMAINS
from ccrl_avalanche.data.tables import key


def row_labels(domain: Any, rows: int, known: Collection[str]) -> np.ndarray:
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


def by_domain(x: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each domain's label and rows, in the order of first appearance."""
    for label, positions in pd.Series(labels).groupby(labels, sort=False).indices.items():
        yield label, x[positions]
