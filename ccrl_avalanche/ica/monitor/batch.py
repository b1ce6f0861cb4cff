"""A batch of new rows, with its faulty sensors found and set aside, so that its latents tell of the causes alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica.monitor.baseline import Baseline, drawn_latents
from ccrl_avalanche.ica.monitor.profiles import Profile
from ccrl_avalanche.ica.monitor.sensors import LEAST_DOUBT, Fault
from ccrl_avalanche.ica.monitor.series import batch_slowness
from ccrl_avalanche.ica.oddities import oddities
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import thinned
from ccrl_avalanche.ica.screening import wild_cells
from ccrl_avalanche.ica.settings import ROWS

MOST_WILD = 0.05
"""Of a column's cells. Up to this share are accidents, and are left out. More are a fault, or a part of the process."""
MOST_STRANGE = 0.25
"""Of rows without sensors, such as images. If more lie off the known surface, the batch holds something new."""
STUCK_CHANCE = 1e-4
"""A column with one value is stuck if its known ties make that less likely than this."""
FEWEST_DRAWS = 3
"""However slow the causes are, a sensor's noise makes its readings at least so many fresh draws."""


@dataclass(frozen=True)
class Batch:
    """Columns are the user's, and an offset is in their units."""

    scores: np.ndarray
    faults: list[Fault]
    unexplained: bool
    unchecked: np.ndarray
    """Which columns are missing, not used, or beyond what the others can predict."""
    set_aside: np.ndarray
    """Which columns the latents do without."""
    wild: int
    """The number of cells that were left out."""
    latents: np.ndarray
    """Of evenly spaced rows."""
    profile: Profile
    slowness: np.ndarray

    @classmethod
    def of(cls, fitted: Representation, baseline: Baseline, x: np.ndarray) -> Batch:
        kept, sensors = fitted.clean.kept, baseline.sensors
        x = x[np.isfinite(x[:, kept]).any(1)]
        if len(x) < FEWEST_ROWS:
            raise InputError(f"there are {len(x)} rows with values, and a batch needs at least {FEWEST_ROWS}")
        if sensors is None:
            return cls._without_sensors(fitted, baseline, x)
        among, used = len(x), np.isin(np.arange(x.shape[1]), kept)
        x, stuck, wild = _screened(x, baseline)
        x = thinned(x, ROWS.most_fitted)
        found = sensors.examine(fitted.reduce, y := fitted.clean.forward(x))

        scores, checked = np.zeros(x.shape[1]), np.zeros(x.shape[1], bool)
        scores[kept], checked[kept] = found.scores, sensors.checked & (np.isfinite(y).sum(0) >= FEWEST_ROWS)
        units = np.diff(fitted.clean.inverse(np.outer([0, 1], np.ones(len(kept)))), axis=0)[0]
        faults = [Fault(j, "stuck", float(stuck[j]), []) for j in np.flatnonzero(used & (stuck > 0)).tolist()]
        for one in faults:
            scores[one.column] = 1 / LEAST_DOUBT[1]  # what a gain of 0 scores at most
        for column, sign, size, alike in found.faults:
            j = int(kept[column])
            if not stuck[j]:
                faults.append(Fault(j, sign, size * units[j] if sign == "offset" else size, kept[alike].tolist()))
        faults.sort(key=lambda one: -scores[one.column])
        blamed = np.isin(np.arange(x.shape[1]), [one.column for one in faults])

        causes = _causes(fitted, baseline, np.where(blamed, np.nan, x), among)
        return cls(scores, faults, found.unexplained, ~checked & ~blamed, blamed, wild, *causes)

    @classmethod
    def _without_sensors(cls, fitted: Representation, baseline: Baseline, x: np.ndarray) -> Batch:
        among, none = len(x), np.zeros(x.shape[1], bool)
        wild, outside = oddities(fitted, x := thinned(x, ROWS.most_fitted))
        causes = _causes(fitted, baseline, np.where(wild, np.nan, x) if wild.any() else x, among)
        return cls(0.0 * none, [], bool(outside.mean() > MOST_STRANGE), ~none, none, int(wild.sum()), *causes)


def _causes(
    fitted: Representation, baseline: Baseline, x: np.ndarray, among: int
) -> tuple[np.ndarray, Profile, np.ndarray]:
    """The latents of these rows, which were drawn evenly from `among`, with their profile and slowness."""
    z, hidden = drawn_latents(fitted, x)
    return z, Profile.of(z, among, hidden), np.maximum(baseline.slowness, 1 + (batch_slowness(z) - 1) * among / len(x))


def _screened(x: np.ndarray, baseline: Baseline) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows without wild or stuck cells, the share of each column that is stuck, and the number of wild cells."""
    wild, stuck = wild_cells(x), np.zeros(x.shape[1])
    for j in np.flatnonzero(wild.mean(0) > MOST_WILD):
        if 2 * len(np.unique(x[wild[:, j], j])) < wild[:, j].sum():
            stuck[j] = wild[:, j].mean()
        else:
            wild[:, j] = np.isinf(x[:, j])
    x = np.where(wild, np.nan, x)
    counts, constant = np.isfinite(x).sum(0), np.fmax.reduce(x) == np.fmin.reduce(x)
    draws = np.minimum(counts - 1, np.maximum(FEWEST_DRAWS, counts / baseline.slowness.max())).clip(min=0)
    frozen = constant & (baseline.ties**draws < STUCK_CHANCE)
    x[:, frozen | (constant & (baseline.ties == 1))] = np.nan
    return x, np.where(frozen, 1, stuck), int(wild[:, stuck == 0].sum())
