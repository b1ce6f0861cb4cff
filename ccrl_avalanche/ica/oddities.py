"""Cells and rows that a fitted model should not take at their word. Each row is judged by itself."""

from typing import NamedTuple

import numpy as np

from ccrl_avalanche.ica.gaps import Gaussian
from ccrl_avalanche.ica.representation import Representation, batches

OUTSIDE = 2.0
"""A row is flagged if a column is this many times as far from its mean as the model ever saw it."""
FENCE = 6.0
"""A cell this many times as far is wild, unless its row bears it out, as when a cause has moved far."""
ABSURD = 1e4
"""This many times as far is an overflow, whatever the rest of the row says."""
DEPARTURE = 7.0
"""A cell is also wild if it is this many deviations from what the rest of its row predicts."""
LEAST_DEPARTURE = 0.5
"""That must also be this many deviations of its column, since rounding alone is far from a nearly exact prediction."""
FEWEST_SPARE = 3
"""With fewer columns to spare, a departure cannot be pinned on one of them."""
MOST_BLAMED = 0.25
"""A row that needs more than this share of its cells blamed has not a few faults, but a cause that is new."""


class Oddities(NamedTuple):
    wild: np.ndarray
    """(rows, columns)."""
    outside: np.ndarray
    """For each row, whether what is left of it lies far outside all that the model has seen."""


def oddities(fitted: Representation, x: np.ndarray) -> Oddities:
    parts = [_of_batch(fitted, x[rows]) for rows in batches(*x.shape)]
    return Oddities(*map(np.concatenate, zip(*parts, strict=True)))


def _of_batch(fitted: Representation, x: np.ndarray) -> Oddities:
    clean, reduce = fitted.clean, fitted.reduce
    with np.errstate(over="ignore", invalid="ignore"):
        y = clean.forward(x)
        far = np.abs(y) / clean.reach
    beyond = far > FENCE
    wild = np.isinf(y) | (far > ABSURD)
    if clean.kind != "table":
        cells = np.zeros(x.shape, bool)
        cells[:, clean.kept] = beyond
        y[beyond] = np.nan
        return Oddities(cells, reduce.is_strange(y) | ((far > OUTSIDE) & ~beyond).any(1))
    several = np.flatnonzero(beyond.sum(1) > 1)
    raw = np.where(beyond[several], x[several][:, clean.kept], np.nan)
    wild[several] |= beyond[several] & (np.fmax.reduce(raw, 1) == np.fmin.reduce(raw, 1))[:, None]  # one sentinel
    unexplained = np.zeros(len(x), bool)
    if not reduce.is_linear:
        unexplained = reduce.is_strange(np.where(wild | beyond, np.nan, y))
    elif len(clean.kept) - len(reduce.noise) >= FEWEST_SPARE and np.isfinite(clean.reach).all():
        blamed, unexplained = _blamed(reduce.gaussian, np.where(wild, np.nan, y))
        wild |= blamed
        beyond &= unexplained[:, None]
    wild |= beyond & (2 * beyond.sum(1) < (~np.isnan(y)).sum(1))[:, None]
    cells = np.zeros(x.shape, bool)
    cells[:, clean.kept] = wild
    return Oddities(cells, unexplained | ((far > OUTSIDE) & ~wild).any(1))


def _blamed(gaussian: Gaussian, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set aside each row's worst cell until the rest agree. Return those cells, and the rows where they never do."""
    blamed, rows = np.zeros(y.shape, bool), np.arange(len(y))
    for turns_left in reversed(range(1 + max(1, int(MOST_BLAMED * y.shape[1])))):
        departures, deviations = gaussian.departures(np.where(blamed[rows], np.nan, y[rows]))
        scores = np.where(np.abs(departures) > LEAST_DEPARTURE, np.abs(departures) / deviations, 0)
        odd = scores.max(1) > DEPARTURE
        rows = rows[odd]
        if not len(rows):
            break
        blamed[rows, scores[odd].argmax(1)] = True
        blamed[rows] &= turns_left > 0
    return blamed, np.isin(np.arange(len(y)), rows)
