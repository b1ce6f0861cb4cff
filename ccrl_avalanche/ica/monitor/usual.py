"""The signs that sound sensors give, wherever a batch stands among the known domains.

No prediction is exact, so a sound sensor's signs depend a little on where the causes are. A batch at the squared
distance d from its nearest domain shares that domain's error in the part c = exp(−d / d̄), where d̄ is usual between
neighbours. With s² the variance of such errors, and σ² that of the domain's own sampling:

    expected = mean + w (the domain's − mean),    w = c s² / (s² + σ²),    variance = (1 − w c) s² + unseen · d / d̄

`unseen` is the further error of a domain that is predicted without its own rows, as a new batch is. A curve's
error grows with the square of the distance, so that term grows faster past d̄, and past the edge of the known domains.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.monitor.series import present_mean
from ccrl_avalanche.ica.monitor.signs import Signs

MARGIN = 1.5
"""The variances come from a few domains, and err on the low side as often as not. So they count this many times."""
BORROWED = 2.0
"""For the same reason, the median column's variance counts as this many further domains."""
FURTHEST = 30.0
"""The allowance for distance stops at this many times `unseen`, or a gross fault would excuse itself."""
BEYOND = 2.0
"""How much faster it grows for each squared deviation past the edge, where a saturating sensor flattens."""
NEAREST = 0.25
"""The least d̄. Domains that all stand in one place say little of what happens half a deviation away."""


@dataclass(frozen=True)
class Usual(Stateful, tag="usual_signs"):
    places: np.ndarray
    """(domains, any)."""
    values: np.ndarray
    """(domains, signs, columns)."""
    sampling: np.ndarray
    between: np.ndarray
    """s², (signs, columns)."""
    unseen: np.ndarray
    apart: float
    """d̄."""
    expected: np.ndarray
    """The variance that the Gaussian expects of each residual, with the known domains' gaps."""

    @classmethod
    def of(cls, places: np.ndarray, seen: Sequence[Signs], left_out: Sequence[Signs]) -> Usual:
        values, sampling = np.array([one.values for one in seen]), np.array([one.variances for one in seen])
        spread, expected = (present_mean([getattr(one, name) for one in seen]) for name in ("spread", "expected"))
        units, count = np.stack([expected, expected * spread, np.ones_like(spread)]).clip(min=1e-12), len(seen)

        def excess(signs: Sequence[Signs]) -> np.ndarray:
            own = present_mean([np.square(one.values - present_mean(values)) - one.variances for one in signs])
            typical = units * np.median(own / units, 1, keepdims=True).clip(min=0)
            return (count * own.clip(min=0) + BORROWED * typical) / (count + BORROWED)

        distances = cdist(places, places, "sqeuclidean") + np.diag(np.full(count, np.inf))
        between, apart = excess(seen), max(NEAREST, float(distances.min(1).mean()))
        unseen = np.maximum(excess(left_out) - between, present_mean(sampling) / count)
        return cls(places, values, sampling, MARGIN * between, MARGIN * unseen, apart, expected)

    def doubt(self) -> float:
        """The mean log variance of the offsets, halfway between two neighbours."""
        return float(np.log(self.between + self.unseen / 4 + present_mean(self.sampling) + 1e-12)[0].mean())

    def nearest(self, place: np.ndarray) -> np.ndarray:
        return self.places[np.square(self.places - place).sum(1).argmin()]

    def at(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected signs of a batch that stands there, and their variance."""
        distances = np.square(self.places - place).sum(1) / self.apart
        u, mean = distances.argmin(), present_mean(self.values)
        shared = np.exp(-distances[u])
        weight = np.nan_to_num(shared * self.between / (self.between + self.sampling[u] + 1e-300))
        beyond = np.square(place - place.clip(self.places.min(0), self.places.max(0))).sum()
        far = min(FURTHEST, distances[u] * max(1, distances[u], 1 + BEYOND * beyond))
        variance = (
            (1 - weight * shared) * self.between + far * self.unseen + present_mean(self.sampling) / len(distances)
        )
        return mean + weight * np.nan_to_num(self.values[u] - mean), variance
