"""Spans of the calendar, such as 1D or 3M, and the name of the one that holds each time."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

UNITS = {
    "min": ("m", 1, "%Y-%m-%d %H:%M"),
    "h": ("h", 1, "%Y-%m-%d %H:%M"),
    "d": ("D", 1, "%Y-%m-%d"),
    "w": ("D", 7, "%G-W%V"),
    "m": ("M", 1, "%Y-%m"),
    "q": ("M", 3, "%Y-%m"),
    "y": ("Y", 1, "%Y"),
}
"""Each is so many of a unit of NumPy's, and is named in this form after its start."""
MONDAY = 4
"""Days from 1 January 1970, which was a Thursday."""


class Span(NamedTuple):
    unit: str
    length: int
    form: str
    origin: int

    @classmethod
    def of(cls, text: str) -> Span | None:
        if not (found := re.fullmatch(rf"(\d*)({'|'.join(UNITS)})", text.lower())):
            return None
        unit, length, form = UNITS[found[2]]
        return cls(unit, length * int(found[1] or 1), form, MONDAY * (found[2] == "w"))

    def names(self, seconds: np.ndarray) -> np.ndarray:
        """Spans are counted from 1970, so that every file is cut at the same places."""
        kind = f"datetime64[{self.unit}]"
        ticks = np.floor(seconds).astype("datetime64[s]").astype(kind).astype(np.int64)
        starts, which = np.unique(ticks - (ticks - self.origin) % self.length, return_inverse=True)
        return pd.DatetimeIndex(starts.astype(kind).astype("datetime64[s]")).strftime(self.form).to_numpy(object)[which]
