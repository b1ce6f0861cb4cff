"""Signals: rows such as images and spectra, whose many columns are places along one measurement, in one unit.

A table's rules would ruin them. A pixel that an object seldom covers would be taken for a faulty sensor, and one that
holds only noise would be stretched to weigh as much as the others.
"""

import numpy as np

from ccrl_avalanche.ica.rows import thinned

FEWEST_COLUMNS = 256
"""An image of 16 × 16 grey pixels. Narrower rows are cheap to treat as a table, and may well be one."""
MOST_COLUMNS = 16_384
"""64 × 64 pixels in four channels, or 128 × 128 in one."""
MOST_FITTED = 1500
"""Rows of a domain. More hardly improve a fit, and each takes much memory."""
NEIGHBOURS = (1, 3, 4)
"""How far away the next place is: in a spectrum or a grey image, and in images of three or four channels."""
LEAST_LIKENESS = 0.3
"""Neighbours must share this much more of the variance than columns in a random order do."""
MOST_ROWS = 256
"""They tell that to within a few hundredths."""
LEAST_SPREAD = 0.05
"""The variance must be spread over this share of the columns, or else a few loud sensors would decide."""
FENCE = 3.0
"""A value is wild if it lies beyond the range that the rows usually span, by this many times that range."""


def is_signal(x: np.ndarray) -> bool:
    """Whether the rows are wide, and vary smoothly along their columns."""
    if x.shape[1] < FEWEST_COLUMNS:
        return False
    x = np.ma.masked_invalid(np.asarray(thinned(x, MOST_ROWS), float))
    x = np.ma.masked_where(wild_values(x.data), x)
    x = (x - x.mean(0)).filled(0)
    variances = np.square(x / np.abs(x).max(initial=1e-300)).sum(0)
    if variances.sum() ** 2 <= LEAST_SPREAD * len(variances) * np.square(variances).sum():
        return False
    shuffled = x[:, np.random.default_rng(0).permutation(x.shape[1])]
    near = max(np.vdot(x[:, lag:], x[:, :-lag]) for lag in NEIGHBOURS)
    return bool(near - np.vdot(shuffled[:, 1:], shuffled[:, :-1]) > LEAST_LIKENESS * np.vdot(x, x))


def wild_values(x: np.ndarray) -> np.ndarray:
    """Sentinels and overflows. The usual range runs from the median row's least value to its greatest."""
    sample = np.ma.masked_invalid(np.asarray(thinned(x, MOST_ROWS), float))
    low, high = (np.ma.filled(np.ma.median(ends), np.nan) for ends in (sample.min(1), sample.max(1)))
    margin = FENCE * (high - low) if high > low else np.inf
    return np.isinf(x) | (x < low - margin) | (x > high + margin)
