"""Where a long series changes its level or its spread.

The columns are first turned into a few slow features (Wiskott and Sejnowski, 2002), since a step is slow. Too many cuts
are then proposed, and the weakest is dropped until all pass a test. The test allows for time order, which is measured
inside the segments that are left. Measured across a step, it would explain the step away.

In slow rows a step also shows as one jump, which tells where it is far better than the means do. So the cuts that
nearly pass are placed and tested again, on what each row adds to the last few.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import eigh, solve_toeplitz
from scipy.stats import chi2

from ccrl_avalanche.data.stream import MOST_DOMAINS
from ccrl_avalanche.ica.gaps import MOST_DIRECTIONS, ROWS_A_DIRECTION, gaussian_despite_gaps
from ccrl_avalanche.ica.rows import thinned
from ccrl_avalanche.ica.screening import wild_cells
from ccrl_avalanche.ica.settings import ROWS
from ccrl_avalanche.ica.time_order import Blocks, slowness

SHORTEST = 40
"""Rows. A shorter segment says little of how its causes vary."""
FEATURES = 8, 3
"""Slow features of the rows, for levels, and of the sizes of their steps, for spreads. More would dilute the test."""
LEVEL = 0.005
"""The chance of a false cut, if each stretch of the shortest length were one test."""
NEARLY = 0.6
"""The share of the limit that a cut must reach by its means alone, so that no spike makes one."""
STRICTER = 1.4
"""Times the limit, once the jump counts too. Every row is then a test, and curved sensors jump more than a Gaussian."""
LAGS = 3
"""Rows that predict the next. One is too few where a sensor's noise lies over a slow cause."""
REACH = SHORTEST // 3
"""Rows. A cut goes where its expected squared miss is least, and a miss beyond this counts no more than one of this."""
FENCE = 5.0
"""Deviations of a step at which its size is clipped, so that one jump is no change of spread."""


def change_points(x: np.ndarray) -> list[int]:
    """The position of the first row of each segment but the first. Rows are in time order, and may have gaps."""
    if len(x) < 2 * SHORTEST or not (y := _components(x)).size:
        return []
    steps = np.diff(y, axis=0, prepend=y[1:2])
    sizes = np.abs(steps / steps.std(0).clip(min=1e-12)).clip(max=FENCE)
    series = np.hstack([_slowest(y, 1, FEATURES[0]), _slowest(sizes, 2, FEATURES[1])])
    limit = chi2.isf(LEVEL * SHORTEST / len(x), series.shape[1])
    edges = _pruned(series, [0, *_proposed(series, limit), len(x)], NEARLY * limit)
    while len(edges) > 2:
        before, edges = len(edges), _confirmed(series, edges, STRICTER * limit)
        if len(edges) == before:
            break
    return edges[1:-1]


def _components(x: np.ndarray) -> np.ndarray:
    """The leading principal components, with a variance of 1. Wild values would each be a direction."""
    x = np.where(wild_cells(x), np.nan, x)
    x = x[:, np.fmax.reduce(x) > np.fmin.reduce(x)]
    x = (x - np.nanmean(x, 0)) / np.nanstd(x, 0) if x.size else x
    x = x[:, np.isfinite(thinned(x, ROWS.most_summarised)).sum(0) > 1]
    if not x.size:
        return x
    if np.isnan(x).any():
        rng = np.random.default_rng(0)
        x = gaussian_despite_gaps(thinned(x, ROWS.most_summarised), rng).filled(x, rng)
    sample = thinned(x, ROWS.most_fitted if x.shape[1] <= ROWS.wide else ROWS.most_summarised)
    _, deviations, axes = np.linalg.svd(sample / np.sqrt(len(sample)), full_matrices=False)
    count = min(MOST_DIRECTIONS, len(x) // (4 * ROWS_A_DIRECTION), int((deviations > 1e-4).sum()))
    return x @ axes[:count].T / deviations[:count]


def _slowest(y: np.ndarray, lag: int, count: int) -> np.ndarray:
    """The directions whose means over short blocks vary most, beside their rows `lag` apart."""
    y, steps = y - y.mean(0), y[lag:] - y[:-lag]
    means = pd.DataFrame(y).groupby(np.arange(len(y)) // (SHORTEST // 2)).mean().to_numpy()
    inside = steps.T @ steps / (2 * len(steps)) + 1e-9 * np.eye(y.shape[1])
    return y @ eigh(means.T @ means / len(means), inside)[1][:, ::-1][:, :count]


def _proposed(series: np.ndarray, limit: float) -> list[int]:
    """Binary segmentation, as if the rows were independent. A long stretch is also searched by halves."""
    sums, cuts, waiting = np.vstack([0 * series[0], series.cumsum(0)]), list[int](), [(0, len(series))]

    def best(a: int, b: int) -> tuple[float, int]:
        places = np.arange(a + SHORTEST, b - SHORTEST + 1)
        if not len(places):
            return 0.0, 0
        share = (places - a) / (b - a)
        gains = np.square(sums[places] - sums[a] - share[:, None] * (sums[b] - sums[a])).sum(1)
        gains /= (b - a) * share * (1 - share)
        return float(gains.max()), int(places[gains.argmax()])

    while waiting and len(cuts) < 2 * MOST_DOMAINS:
        a, b = waiting.pop(0)
        quarter = (b - a) // 4
        gain, place = max(best(a, b), *(best(a + i * quarter, a + (i + 2) * quarter) for i in range(3)))
        if gain > limit:
            cuts.append(place)
            waiting += [(a, place), (place, b)]
    return sorted(cuts)


def _pruned(series: np.ndarray, edges: list[int], limit: float) -> list[int]:
    """A cut's χ² is Σ (mean before − mean after)² / (τ (variance before / n + variance after / m)), over features."""
    edges = list(edges)
    sums, squares = (np.vstack([0 * series[0], values.cumsum(0)]) for values in (series, np.square(series)))

    def moments() -> tuple[np.ndarray, ...]:
        counts = np.diff(edges)[:, None]
        means = np.diff(sums[edges], axis=0) / counts
        return counts, means, (np.diff(squares[edges], axis=0) / counts - np.square(means)).clip(min=1e-12)

    while len(edges) > 2:
        before, tau = len(edges), slowness([Blocks.of(series[a:b]) for a, b in pairwise(edges)], moments()[2], doubt=0)
        while len(edges) > 2:
            counts, means, variances = moments()
            errors = tau * np.maximum(variances, np.average(variances, 0, counts[:, 0])) / counts
            scores = (np.square(np.diff(means, axis=0)) / (errors[1:] + errors[:-1])).sum(1)
            if scores.min() > limit:
                break
            del edges[1 + scores.argmin()]
        if len(edges) == before:
            break
    return edges


def _confirmed(series: np.ndarray, edges: list[int], limit: float) -> list[int]:
    """Move each cut to its best place, and drop the weakest until all pass."""
    edges, (innovations, response) = list(edges), _whitened(series, edges)
    parts = [innovations[a + LAGS : b] for a, b in pairwise(edges)]
    tau = slowness(list(map(Blocks.of, parts)), np.array([one.var(0) for one in parts]), doubt=0)  # what LAGS miss

    def placed(i: int) -> float:
        start = edges[i - 1]
        scores = _step_scores(innovations[start : edges[i + 1]], response)
        best = scores[scores.sum(1).argmax()] / tau
        total = scores @ (1 - 1 / best.clip(min=1))  # chance alone gives a feature 1, and would only shake the place
        near = np.convolve(np.exp((total - total.max()) / 2), 1 - np.linspace(-1, 1, 2 * REACH + 1) ** 2)
        edges[i] = start + SHORTEST + int(near[REACH:-REACH].argmax())
        return float(best.sum())

    scores = [placed(i) for i in range(1, len(edges) - 1)]
    while scores and min(scores) <= limit:
        weakest = int(np.argmin(scores))
        del scores[weakest], edges[weakest + 1]
        for i in range(max(0, weakest - 1), min(len(scores), weakest + 1)):
            scores[i] = placed(i + 1)
    return edges


def _whitened(series: np.ndarray, edges: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Innovations uₜ = Σⱼ fⱼ sₜ₋ⱼ with a variance of 1, and Dⱼ = f₀ + … + fⱼ, which a step of 1 adds j rows later.

    The features are first turned so that, inside segments, neither they nor their differences correlate. Each then
    has an autoregression of its own, from the equations of Yule and Walker.
    """
    inside = np.concatenate([series[a:b] - series[a:b].mean(0) for a, b in pairwise(edges)])
    steps, floor = np.diff(inside, axis=0), 1e-9 * np.eye(series.shape[1])
    axes = eigh(inside.T @ inside + floor, steps.T @ steps + floor)[1]
    inside, padded = inside @ axes, np.pad(series @ axes, ((LAGS, 0), (0, 0)), "edge")
    covariances = np.array([(inside[j:] * inside[: len(inside) - j]).sum(0) for j in range(LAGS + 1)]) / len(inside)
    covariances[0] += 1e-6 / len(inside)  # a feature may be constant inside segments
    filters = np.array([np.r_[1, -solve_toeplitz(one[:-1], one[1:])] for one in covariances.T]).T
    filters /= np.sqrt((filters * covariances).sum(0))
    return sum(one * padded[LAGS - j : len(padded) - j] for j, one in enumerate(filters)), filters.cumsum(0)


def _step_scores(innovations: np.ndarray, response: np.ndarray) -> np.ndarray:
    """χ² of a step at each place from `SHORTEST` on, (places, features).

    With d what the step adds to each innovation, and both centred, it is (d · u)² / (d · d), over the variance of u.
    """
    u = innovations[LAGS:] - innovations[LAGS:].mean(0)  # the first few still hold the step before
    places = np.arange(SHORTEST, len(innovations) - SHORTEST + 1) - LAGS
    early, late, after = response[:-1], response[-1], (len(u) - LAGS - places)[:, None]
    products = sum(one * u[places + j] for j, one in enumerate(early)) - late * u.cumsum(0)[places + LAGS - 1]
    squares = np.square(early).sum(0) + after * late**2 - np.square(early.sum(0) + after * late) / len(u)
    scores = np.square(products) / squares
    return scores / (u.var(0) - scores.max(0) / len(u)).clip(min=1)
