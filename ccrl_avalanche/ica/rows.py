"""One domain's rows, split into those that are fitted and those that are held out to choose between fits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.gaps import gaussian_despite_gaps
from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.settings import ROWS
from ccrl_avalanche.ica.time_order import Blocks


@dataclass(frozen=True)
class Split(Stateful, tag="split"):
    """Both arrays are (rows, columns). A row never crosses to the other side, however often it is used.

    A column that the domain lacks is NaN throughout. No other cell is.
    """

    fit: np.ndarray
    held_out: np.ndarray
    kept_moments: tuple[Moments, Moments] | None = None
    """Of both sides, where they had more rows than are left, or are worth fewer for their gaps."""
    kept_blocks: Blocks | None = None
    """Of the fitted side, where its rows are no longer in their order."""

    def __len__(self) -> int:
        return len(self.fit) + len(self.held_out)

    @property
    def absent(self) -> np.ndarray:
        return np.isnan(self.fit[0])

    def moments(self) -> tuple[Moments, Moments]:
        most = ROWS.most_fitted if self.fit.shape[1] <= ROWS.wide else ROWS.most_summarised
        return self.kept_moments or (Moments.of(thinned(self.fit, most)), Moments.of(thinned(self.held_out, most)))

    def blocks(self) -> Blocks:
        return self.kept_blocks or Blocks.of(self.fit)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Split:
        """The rows alone."""
        return Split(function(self.fit), function(self.held_out))

    def map_columns(self, function: Callable[[np.ndarray], np.ndarray]) -> Split:
        """Add, drop or blank columns, in the rows and in all that is kept of them."""
        moments = self.kept_moments and (self.kept_moments[0].map(function), self.kept_moments[1].map(function))
        blocks = self.kept_blocks and self.kept_blocks.map(function)
        return replace(self.map(function), kept_moments=moments, kept_blocks=blocks)

    def without(self, columns: np.ndarray) -> Split:
        return self.map_columns(lambda x: np.where(columns, np.nan, x)) if (columns & ~self.absent).any() else self

    def sample(self, with_held_out: bool = False) -> np.ndarray:
        """Enough rows for a summary, such as a mean or a correlation."""
        return thinned(np.concatenate([self.fit, self.held_out]) if with_held_out else self.fit, ROWS.most_summarised)


def split(rows: np.ndarray, rng: np.random.Generator | None = None) -> Split:
    """Hold out the last rows: in a time series, scattered ones would each have a near twin among the fitted.

    A handful of rows, which can only be joining a known domain, are all fitted. Both sides are copies, since a view
    would keep the whole of a large domain in memory. `rng` is needed where cells are missing.
    """
    rows = _worth_keeping(rows)
    kept = len(rows) - held_out_count(len(rows)) if len(rows) >= ROWS.fewest_to_split else len(rows)
    sides = Split(rows[:kept], rows[kept:]).map(lambda side: thinned(side, ROWS.most_fitted).copy())
    seen = ~np.isnan(sides.fit).all(0)
    missing = np.isnan(rows[:, seen]).mean() if seen.any() else 0
    if rng is not None and missing:
        gaussian = gaussian_despite_gaps(thinned(sides.fit, ROWS.most_summarised)[:, seen], rng)
        for side in (sides.fit, sides.held_out):
            side[:, seen] = gaussian.filled(side[:, seen], rng)
    sides = sides if seen.all() else sides.map(lambda side: np.where(seen, side, np.nan))
    if not missing or not len(sides.held_out):
        return sides
    # A filled cell is no evidence. A direction's variance takes several columns at once, so it loses more than they do.
    fit, held_out = (replace(one, count=max(2, round(one.count * (1 - missing) ** 3))) for one in sides.moments())
    return replace(sides, kept_moments=(fit, held_out))


def _worth_keeping(rows: np.ndarray) -> np.ndarray:
    """Blank the columns that are nearly empty. Where complete rows are plenty, keep only those.

    Filling a cell takes the columns to be linearly related, which would blur the curves that a flow must find.
    """
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    rows, missing = rows[used := ~missing.all(1)], missing[used]
    absent = missing.mean(0) > ROWS.most_missing
    complete = ~missing[:, ~absent].any(1)
    plenty = complete.sum() >= max(ROWS.fewest_complete * (~absent).sum(), ROWS.least_complete * len(rows))
    return np.where(absent, np.nan, rows[complete] if plenty else rows)


def held_out_count(rows: int) -> int:
    return max(1, round(rows * ROWS.held_out_share))


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]
