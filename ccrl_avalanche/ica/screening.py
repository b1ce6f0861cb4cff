"""Finds a new domain's cells that are no measurements: sentinels such as −999, overflows, spikes and stuck runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.options import Kind
from ccrl_avalanche.ica.signals import wild_values


@dataclass(frozen=True)
class ScreeningSettings:
    """Distances are from a column's median, in deviations that are judged by the median distance."""

    far: float = 5.5
    """A Gaussian gets this far once in 26 million rows."""
    few_values: int = 20
    """With n distinct values the deviation is itself in doubt, so `far` is stretched by 1 + this / n."""
    gap: float = 1.6
    """A heavy tail thins out gradually. A value this many times as far as the one before it is of another kind."""
    ordinary: float = 3.5
    """A cause moves several columns. A far cell is a spike if the rest of its row lies within this."""
    spikes_a_row: float = 0.1
    """In a wide table, spikes meet by chance. So this share of the row's other cells may be far too."""
    most_wild: float = 0.1
    """Of a column's distinct values. More than this far out are a regime of their own, and no fault."""
    stuck_run: int = 20
    """A sensor that usually changes with every second row or more repeats itself this often once in a million."""


SCREENING = ScreeningSettings()
QUARTILE = 0.6745
"""Half of a Gaussian lies within this many deviations of its median."""


@dataclass(frozen=True)
class Findings(Stateful, tag="findings"):
    """Of so many rows, how many cells of each column were missing or wild, and which columns had a single value."""

    rows: int
    missing: np.ndarray
    wild: np.ndarray
    stuck: np.ndarray


def screened(x: np.ndarray, earlier: np.ndarray, kind: Kind = "table") -> tuple[np.ndarray, Findings]:
    """The rows with NaN for their wild cells. Rows that are too few to judge are set beside the domain's `earlier`."""
    find: Any = {"table": wild_cells, "signal": wild_values, "images": np.isinf}[kind]
    wild = find(np.concatenate([earlier, x]))[len(earlier) :] if len(x) < len(earlier) / 4 else find(x)
    clean = np.where(wild, np.nan, x) if wild.any() else x
    stuck = (np.fmax.reduce(clean) == np.fmin.reduce(clean)) & (kind == "table" and len(x) >= SCREENING.stuck_run)
    return clean, Findings(len(x), np.isnan(x).sum(0), wild.sum(0), stuck)


def wild_cells(x: np.ndarray) -> np.ndarray:
    """Which cells are infinite, lie beyond a gap in their column, are a spike in an ordinary row, or are stuck.

    A column's median and deviation are those of its distinct values. So a sentinel counts once, however often it comes.
    """
    wild, raised, far = np.isinf(x), np.zeros(x.shape, bool), np.zeros(x.shape, bool)
    for j, column in enumerate(x.T):
        values = np.unique(column[np.isfinite(column)])
        if len(values) < 3:
            continue
        with np.errstate(over="ignore"):
            gaps = np.sort(np.abs(values - (median := _middle(values))))
            deviation = _middle(gaps) / QUARTILE
            distance, ladder = np.abs(column - median) / deviation, gaps / deviation
        limit = SCREENING.far * (1 + SCREENING.few_values / len(values))
        first = len(ladder) - max(1, int(SCREENING.most_wild * len(ladder)))
        beyond = ladder[first:][(ladder[first:] > limit) & (ladder[first:] / SCREENING.gap > ladder[first - 1 : -1])]
        wild[:, j] |= (distance >= beyond.min(initial=np.inf)) | _stuck(column)
        raised[:, j], far[:, j] = distance > SCREENING.ordinary, distance > max(limit, ladder[first - 1])
    alone = (raised & ~wild).sum(1) <= 1 + SCREENING.spikes_a_row * x.shape[1]
    return wild | (far & alone[:, None])


def _middle(ordered: np.ndarray) -> float:
    return ordered[len(ordered) // 2] / 2 + ordered[(len(ordered) - 1) // 2] / 2


def _stuck(column: np.ndarray) -> np.ndarray:
    """Long runs of one value, in a column whose runs are mostly of one row."""
    lengths = np.diff(np.flatnonzero(np.r_[True, column[1:] != column[:-1], True]))
    restless = len(lengths) >= SCREENING.stuck_run and (lengths == 1).mean() > 0.5 and (lengths <= 2).mean() > 0.9
    return np.repeat(restless & (lengths >= SCREENING.stuck_run), lengths)
