"""One domain's rows, split into those that are fitted and those that are held out to choose between fits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.settings import ROWS


@dataclass(frozen=True)
class Split(Stateful, tag="split"):
    """Both arrays are (rows, columns). A row never crosses to the other side, however often it is used."""

    fit: np.ndarray
    held_out: np.ndarray

    def __len__(self) -> int:
        return len(self.fit) + len(self.held_out)

    def __add__(self, other: "Split") -> "Split":
        return Split(np.concatenate([self.fit, other.fit]), np.concatenate([self.held_out, other.held_out]))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Split":
        return Split(function(self.fit), function(self.held_out))

    def sample(self, with_held_out: bool = False) -> np.ndarray:
        """Enough rows for a summary, such as a mean or a correlation."""
        return thinned(np.concatenate([self.fit, self.held_out]) if with_held_out else self.fit, ROWS.most_summarised)


def split(rows: np.ndarray) -> Split:
    """Hold out the last rows: in a time series, scattered ones would each have a near twin among the fitted.

    A handful of rows, which can only be joining a known domain, are all fitted. Both sides are copies, since a view
    would keep the whole of a large domain in memory.
    """
    kept = len(rows) - held_out_count(len(rows)) if len(rows) >= ROWS.fewest_to_split else len(rows)
    return Split(rows[:kept], rows[kept:]).map(lambda side: thinned(side, ROWS.most_fitted).copy())


def held_out_count(rows: int) -> int:
    return max(1, round(rows * ROWS.held_out_share))


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
