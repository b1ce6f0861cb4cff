"""Which columns depart from what the others predict of them, by more than sound ones do in the known domains."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.monitor.prediction import Prediction, has_spare, readers
from ccrl_avalanche.ica.monitor.responses import Responses
from ccrl_avalanche.ica.monitor.series import present_mean
from ccrl_avalanche.ica.monitor.signs import SIGNS, Signs, signs_of
from ccrl_avalanche.ica.monitor.usual import Usual
from ccrl_avalanche.ica.oddities import FEWEST_SPARE
from ccrl_avalanche.ica.rows import thinned
from ccrl_avalanche.ica.settings import ROWS
from ccrl_avalanche.ica.steps import Reduce
from ccrl_avalanche.ica.vetting import MOST_FAULTY

LEVEL = 0.002
"""The chance of blaming any sound column, if each sign were Gaussian. Real tails are heavier, so it is set low."""
FOLDS = 8
"""Groups of domains that are left out in turn. Each costs a regression."""
MOST_ROWS = 4 * ROWS.most_summarised
"""Of all domains together, for one regression, or of a batch. With more, `LEAST_DOUBT` would outweigh sampling."""
LEAST_GAIN = 0.02
"""In the mean log variance of held-out residuals. A costlier prediction must gain this much."""
FLATTERY = 0.1
"""By so much the sensors' own curves may lose to a polynomial and still be chosen. The polynomial's t has seen the cell
that it predicts, and it holds less well beyond its rows."""
SPARE_WORTH = 0.25
"""Over the number of spare columns, what a further cause must gain. It uses one up, so faults look more alike."""
MOST_CAUSES = 16
"""Behind the sensors' own curves. Each row then takes a solve of this size."""
LEAST_DOUBT = (0.02, 0.02, 0.04)
"""Added to each sign's standard error, however many rows there are. So an offset under about 0.08 deviations, a gain
within 8% of 1, and noise that has grown by under 8% are no faults."""
MOST_RIVALS = 3
"""The columns that depart most are tried as the culprit, up to this many by each measure."""
GROSS = 3.0
"""Deviations over all domains. The column that is furthest past this is tried too, since it spoils every score."""
RIVAL = 0.6
"""The share of the limit that a column must reach to be the culprit, once another has passed it."""
OWN_WEIGHT = 0.3
"""Of a column's own χ², against the χ² that is left without it. By the latter alone, it would pay to blame a column
that the others need for their checks."""
ALIKE = 0.85
"""Another column could be the culprit if the rest agree without it too, and its departure is this share as large."""
CLEAR = 3.0
"""Standard errors that a sign needs before it may name the kind of a fault."""
LOST = 1.0, 0.1
"""A gap leaves a part of another column unexplained. This share of that part may be systematic: all of it where the
prediction leans on where the causes usually are, and little where they are free."""


class Fault(NamedTuple):
    column: int
    sign: str
    size: float
    """An offset in the cleaned column's units, or the factor by which the gain or the noise has changed."""
    alike: list[int]


class Trial(NamedTuple):
    column: int
    own: float
    """Its departure."""
    rest: float
    """The worst departure that is left without it."""
    judged_at: np.ndarray


class Findings(NamedTuple):
    scores: np.ndarray
    """Each column's largest departure, in standard errors."""
    faults: list[Fault]
    unexplained: bool
    """Whether the columns disagree in a way that no few of them account for."""


@dataclass(frozen=True)
class Sensors(Stateful, tag="sensors"):
    prediction: Prediction | Responses
    usual: Usual
    locator: np.ndarray
    """From the components to the changing latents, whitened inside domains."""
    spread: np.ndarray
    """Each column's variance inside domains."""
    systematic: float
    """See `LOST`."""

    @classmethod
    def of(cls, reduce: Reduce, domains: Sequence[np.ndarray], changing: np.ndarray) -> Sensors:
        """From each domain's cleaned rows, and the best linear map from components to the changing latents."""
        if len(domains) == 1:  # its halves stand for two
            domains = np.array_split(domains[0], 2)
        rng, count = np.random.default_rng(0), len(domains)
        filled, components = [reduce.gaussian.filled(y, rng) for y in domains], list(map(reduce.forward, domains))
        inside = np.concatenate([(one - one.mean(0)) @ changing for one in components])
        covariance = inside.T @ inside / len(inside) + 1e-9 * np.eye(changing.shape[1])
        locator = changing @ np.linalg.inv(np.linalg.cholesky(covariance)).T

        def pooled(rows: Sequence[np.ndarray], most: int = MOST_ROWS) -> np.ndarray:
            return thinned(np.concatenate(rows), most)

        def calibrated(fit: Callable[[np.ndarray], Prediction | Responses], most: int, free: bool) -> Sensors:
            whole, folds = fit(pooled(filled, most)), range(min(FOLDS, count))
            without = [fit(pooled([y for u, y in enumerate(filled) if u % FOLDS != i], most)) for i in folds]
            seen = [signs_of(whole, reduce, y) for y in domains]
            left_out = [signs_of(without[u % FOLDS], reduce, y) for u, y in enumerate(domains)]
            usual = Usual.of(np.array([_place(one @ locator) for one in components]), seen, left_out)
            return cls(whole, usual, locator, present_mean([one.spread for one in seen]), LOST[free])

        rows, held_out = pooled([np.delete(y, np.s_[::4], 0) for y in filled]), pooled([y[::4] for y in filled])

        def loss(prediction: Prediction | Responses) -> float:
            return np.log(np.square(prediction.residuals(reduce, held_out)[0]).mean(0) + 1e-12).mean()

        candidates = readers(changing, len(inside), rows.shape[1])
        losses = [loss(Prediction.of(reduce, rows, reader, changing)) for reader in candidates]
        if min(losses) < losses[0] - LEAST_GAIN:  # something is curved, and it may be the sensors themselves
            responses, least = _best_responses(thinned(rows, MOST_ROWS // 2), changing.shape[1], loss)
            if responses is not None and least < min(losses) + FLATTERY:
                return calibrated(responses.refitted, MOST_ROWS // 2, True)

        # Where columns are scarce, freeing the causes can cost more precision than it gains.
        fit = partial(Prediction.of, reduce, reader=candidates[np.argmin(losses)])
        choices = [changing] if has_spare(reduce) or not changing.size else [changing, changing[:, :0]]
        each = (calibrated(partial(fit, free=free), MOST_ROWS, bool(free.size)) for free in choices)
        return min(each, key=lambda one: one.usual.doubt())

    @property
    def checked(self) -> np.ndarray:
        """Whether the others predict each column better than its own mean does."""
        return self.usual.expected < self.spread

    def examine(self, reduce: Reduce, y: np.ndarray) -> Findings:
        """Set one column aside after another until the rest agree. A fault spoils other columns' predictions too."""
        limit, faults = norm.isf(LEVEL / (2 * len(SIGNS) * y.shape[1])), list[Fault]()
        blamed, y = np.zeros(y.shape[1]), thinned(y, MOST_ROWS).copy()
        signs, place = self._read(reduce, y)
        first = self._scored(signs, place)[1].max(0)
        while trials := [one for one in self._trials(reduce, y, signs, place, limit) if one.own > RIVAL * limit]:
            if max(one.own for one in trials) <= limit:
                break
            if len(faults) >= max(1, int(MOST_FAULTY * y.shape[1])):
                return Findings(first, [], True)
            best = min(trials, key=lambda one: one.rest**2 - OWN_WEIGHT * one.own**2)
            cures = [one for one in trials if one is not best and one.rest <= max(limit, best.rest)]
            alike = [one.column for one in cures if one.own > ALIKE * best.own or not self.checked[one.column]]
            faults.append(self._fault(*self._scored(signs, best.judged_at), best.column, alike))
            blamed[best.column], y[:, best.column] = max(one.own for one in trials), np.nan
            signs, place = self._read(reduce, y)
        return Findings(np.where(blamed > 0, blamed, self._scored(signs, place)[1].max(0)), faults, False)

    def _trials(self, reduce: Reduce, y: np.ndarray, signs: Signs, place: np.ndarray, limit: float) -> Iterator[Trial]:
        """Try the likeliest columns as the culprit.

        A gross fault seems to move the causes far, where much is allowed. So a column is judged at the place that the
        other columns give, if they can stand in for it.
        """
        scores, strict = (self._scored(signs, at)[1].max(0) for at in (place, self.usual.nearest(place)))
        if max(scores.max(), strict.max()) <= limit:
            return
        rivals = [np.argsort(-one)[:MOST_RIVALS] for one in (scores, strict)]
        if (sizes := present_mean(np.square(y))).max() > GROSS**2:
            rivals.append(sizes.argmax(keepdims=True))
        for column in np.unique(np.concatenate([*rivals, np.flatnonzero(~self.checked)[:MOST_RIVALS]])).tolist():
            if np.isfinite(signs.values[0, column]):
                rest, elsewhere = self._read(reduce, np.where(np.arange(y.shape[1]) == column, np.nan, y))
                at = elsewhere if self.checked[column] else place
                own = self._scored(signs, at)[1][:, column].max()
                yield Trial(column, own, self._scored(rest, elsewhere)[1].max(), at)

    def _read(self, reduce: Reduce, y: np.ndarray) -> tuple[Signs, np.ndarray]:
        return signs_of(self.prediction, reduce, y), _place(reduce.forward(y) @ self.locator)

    def _scored(self, signs: Signs, place: np.ndarray) -> tuple[Signs, np.ndarray]:
        """The signs less their usual values, and those in standard errors. Less noise than usual is no fault."""
        expected, variances = self.usual.at(place)
        signs = signs._replace(values=signs.values - expected)
        least = np.square(LEAST_DOUBT)[:, None] * [self.spread, np.square(signs.spread), np.ones_like(self.spread)]
        lost = (signs.expected - self.usual.expected).clip(min=0)
        gaps = self.systematic * np.stack([lost, lost**2, np.square(lost / self.usual.expected.clip(min=1e-12))])
        scores = np.nan_to_num(signs.values / np.sqrt(signs.variances + variances + least + gaps + 1e-300))
        return signs, np.vstack([np.abs(scores[:2]), scores[2].clip(min=0)])

    def _fault(self, signs: Signs, scores: np.ndarray, column: int, alike: list[int]) -> Fault:
        """Of the signs that stand out, the one that adds the most to the mean square of the residual."""
        offset, covariance, noise = signs.values[:, column]
        variance = np.nanvar(signs.residuals[:, column])
        predicted = max(signs.spread[column] - variance - 2 * covariance, 1e-12)
        added = variance * (1 - np.exp(-noise))
        shares = np.array([offset**2, covariance**2 / predicted, added - covariance**2 / predicted])
        sign = int(np.where(scores[:, column] > min(CLEAR, scores[:, column].max() / 2), shares, -np.inf).argmax())
        size = (offset, 1 + covariance / predicted, np.exp(noise / 2))[sign]
        return Fault(column, SIGNS[sign], float(size), alike)


def _best_responses(y: np.ndarray, fewest: int, loss: Callable[[Responses], float]) -> tuple[Responses | None, float]:
    """Add one cause after another while that pays."""
    best, least = None, np.inf
    for causes in range(max(1, fewest), min(MOST_CAUSES, y.shape[1] - FEWEST_SPARE) + 1):
        worth = max(LEAST_GAIN, SPARE_WORTH / (y.shape[1] - causes))
        if not (own := loss(responses := Responses.of(y, causes))) < least - worth:
            break
        best, least = responses, own
    return best, least


def _place(t: np.ndarray) -> np.ndarray:
    """Where some rows stand: the mean and the deviation of each t."""
    return np.r_[t.mean(0), t.std(0)]
