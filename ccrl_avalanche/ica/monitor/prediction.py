"""What the other columns predict of each cell, wherever the causes have moved. The columns are the cleaned ones.

    y = centre + curve(t) + loadings · z + noise

t is a linear estimate of some of the causes. The curve takes up what is not linear in them, as in a sensor that
saturates. The rest is a Gaussian that is made very wide along the causes, so that it expects little of their values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.gaps import MOST_DIRECTIONS, Gaussian
from ccrl_avalanche.ica.moments import Moments, shortened
from ccrl_avalanche.ica.monitor.responses import LEAST_NOISE
from ccrl_avalanche.ica.oddities import FEWEST_SPARE
from ccrl_avalanche.ica.settings import ROWS
from ccrl_avalanche.ica.steps import Reduce

WIDENED = 3.0
"""The causes may be this many times as far out as they have been, before a column's prediction is pulled back."""
MOST_CUBIC = 7
"""The curve is cubic in up to so many causes, which takes 119 terms. In up to twice as many it is quadratic."""
ROWS_A_TERM = 10
"""With fewer rows than this for each term, the curve would add more error than it takes away."""
LEVELS_OFF = 3.0
"""Deviations of a latent at which the curve flattens, since a polynomial runs wild beyond its rows."""
RIDGE = 1e-3
"""Of a term's variance. It steadies terms that the known domains do not tell apart."""


@dataclass(frozen=True)
class Prediction(Stateful, tag="prediction"):
    reader: np.ndarray
    """From the components to t."""
    curve: np.ndarray
    """(terms, columns)."""
    centre: np.ndarray
    loadings: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, reduce: Reduce, y: np.ndarray, reader: np.ndarray, free: np.ndarray) -> Prediction:
        """From rows with no gaps. `free` maps the components to the latents along which the Gaussian is widened."""
        components, factors, count = reduce.forward(y), reduce.gaussian, reader.shape[1]
        terms = _terms(components @ reader)
        curve = _slopes(terms, y)
        curve[:count] -= _slopes(terms[:, :count], y)  # the best straight line stays in the columns
        straight = y - terms @ curve
        usual = Gaussian.of(Moments.of(straight)) if _is_narrow(y) else replace(factors, centre=straight.mean(0))
        wide = [_slopes(components @ free, y).T, *[factors.loadings] * has_spare(reduce)]
        loadings = shortened(np.hstack([usual.loadings, *(WIDENED * one for one in wide)]).T).T
        return cls(reader.copy(), curve, usual.centre, loadings, usual.levels.clip(min=LEAST_NOISE))

    def residuals(self, reduce: Reduce, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell less its prediction, and the deviation that the Gaussian expects of that. A gap has NaN."""
        straight = y - _terms(reduce.forward(y) @ self.reader) @ self.curve if self.curve.size else y
        return Gaussian(self.centre, self.loadings, self.levels).departures(straight)


def has_spare(reduce: Reduce) -> bool:
    """Whether columns are left to check each other when every factor is free, even those that never changed."""
    columns, factors = reduce.gaussian.loadings.shape
    return reduce.noisy and columns - factors >= FEWEST_SPARE


def readers(changing: np.ndarray, rows: int, columns: int) -> list[np.ndarray]:
    """What the curve might be a function of: nothing, the changing latents, or the leading components."""
    most = min(len(changing), MOST_CUBIC, columns - 2)
    leading = [np.eye(len(changing))[:, :count] for count in (most - 2, most) if count > 0]
    curved = [one for one in (changing, *leading) if 0 < one.shape[1] <= 2 * MOST_CUBIC and columns <= ROWS.wide]
    return [changing[:, :0], *(one for one in curved if ROWS_A_TERM * _terms(one[:1]).shape[1] <= rows)]


def _is_narrow(y: np.ndarray) -> bool:
    """Whether a whole covariance can be measured. If not, the learner's factors stand for it."""
    return y.shape[1] <= min(MOST_DIRECTIONS, len(y) / ROWS_A_TERM)


def _terms(t: np.ndarray) -> np.ndarray:
    """t itself, and then its products."""
    bounded, sizes = LEVELS_OFF * np.tanh(t.T / LEVELS_OFF), (2, 3) if t.shape[1] <= MOST_CUBIC else (2,)
    powers = (power for size in sizes for power in combinations_with_replacement(range(t.shape[1]), size))
    return np.vstack([t.T, *(bounded[list(power)].prod(0) for power in powers)]).T


def _slopes(terms: np.ndarray, y: np.ndarray) -> np.ndarray:
    centred = terms - terms.mean(0)
    gram = centred.T @ centred
    return np.linalg.solve(gram + np.diag(RIDGE * np.diagonal(gram) + 1e-12), centred.T @ y)
