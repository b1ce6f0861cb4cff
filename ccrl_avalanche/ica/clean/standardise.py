"""The columns as the later steps see them: the same whatever their units, signs or order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.options import Kind
from ccrl_avalanche.ica.steps import Clean

RANK = 0

DUPLICATE = 1 - 1e-10
"""Two columns that correlate more than this differ only by their units and by rounding."""


def fit(context: Context) -> Clean:
    kind = context.options.kind
    if kind == "signal" or kind == "images":
        return OneScale([domain.fit for domain in context.raw], kind)
    return Standardise(context.samples())


class Standardise(Clean, tag="standardise"):
    """y = ±(x − mean) / deviation, with the columns sorted, and without those that never vary or repeat another.

    A fit magnifies the slightest difference in its input, so its result could otherwise depend on the units.
    """

    def __init__(self, domains: Sequence[np.ndarray]) -> None:
        x = np.ma.masked_invalid(np.concatenate(domains))
        varies = np.any([np.ptp(rows, axis=0) > 0 for rows in domains], axis=0)
        if not varies.any():
            raise InputError("every column is constant or empty")
        self.centre, spread = x.mean(0).filled(np.nan), np.where(varies, x.std(0).filled(0), np.inf)
        standard = ((x - self.centre) / spread).filled(0)
        # A fixed random sum of the rows fixes each column's sign and place, with no ties.
        mark = np.random.default_rng(0).normal(size=len(x)) @ standard
        self.scale = np.where(mark < 0, -spread, spread)
        varying = np.flatnonzero(varies)
        units = standard[:, varying] / np.linalg.norm(standard[:, varying], axis=0)
        self.source = np.full(x.shape[1], -1)
        """For each column, the first one that it repeats, which may be itself. -1 if it never varies."""
        self.source[varying] = varying[(np.abs(units.T @ units) > DUPLICATE).argmax(1)]
        kept = np.unique(self.source[varying])
        self.kept = kept[np.argsort(np.abs(mark[kept]))]
        self.reach = np.abs(standard[:, self.kept]).max(0).round(1).clip(min=3)
        """How far each column in use has been from its mean. It is rounded, so that it gives no row away."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        return (x[:, self.kept] - self.centre[self.kept]) / self.scale[self.kept]

    def inverse(self, y: np.ndarray) -> np.ndarray:
        columns = np.zeros((len(y), len(self.source) + 1))  # the last stays 0, for the constant ones
        columns[:, self.kept] = y
        return columns[:, self.source] * np.where(self.source < 0, 0, self.scale) + self.centre

    def unused(self) -> dict[int, int | None]:
        sources = enumerate(self.source.tolist())
        return {column: None if source < 0 else source for column, source in sources if source != column}

    def log_det(self, x: np.ndarray) -> np.ndarray:
        return ~np.isnan(x[:, self.kept]) @ -np.log(np.abs(self.scale[self.kept]))

    def describe(self) -> str:
        return f"{len(self.kept)} standardised columns"


class OneScale(Clean, tag="one_scale"):
    """y = (x − mean) / scale, with one scale for all of a signal's columns, which keep their order."""

    def __init__(self, domains: Sequence[np.ndarray], kind: Kind) -> None:
        means = np.ma.masked_invalid([rows.mean(0, dtype=float) for rows in domains])
        variances = np.ma.masked_invalid([rows.var(0) for rows in domains])
        self.kind, self.centre = kind, means.mean(0).filled(np.nan)
        self.kept = np.flatnonzero(np.isfinite(self.centre))
        if not any((np.ptp(rows, axis=0) > 0).any() for rows in domains):
            raise InputError("every column is constant or empty")
        self.scale = float(np.sqrt((variances.mean(0) + means.var(0)).mean()))
        low, high = min(map(np.nanmin, domains)), max(map(np.nanmax, domains))
        self.reach = np.full(len(self.kept), round(float(high - low) / self.scale, 1))
        """Any column may come to span what all of them have."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        y = (x - self.centre) / self.scale
        return y if len(self.kept) == len(self.centre) else y[:, self.kept]

    def inverse(self, y: np.ndarray) -> np.ndarray:
        x = np.tile(self.centre, (len(y), 1))
        x[:, self.kept] += y * self.scale
        return x

    def unused(self) -> dict[int, int | None]:
        return dict.fromkeys(np.flatnonzero(np.isnan(self.centre)).tolist())

    def log_det(self, x: np.ndarray) -> np.ndarray:
        return (~np.isnan(x + self.centre)).sum(1) * -np.log(self.scale)

    def describe(self) -> str:
        return f"{len(self.kept)} columns on one scale"
