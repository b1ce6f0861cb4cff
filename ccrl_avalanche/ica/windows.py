"""Time as the domain: long files, cut by the calendar, by a number of rows, or where they change."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.measurements import Part
from ccrl_avalanche.data.seen import Seen
from ccrl_avalanche.data.spans import Span
from ccrl_avalanche.data.stream import FEWEST_ROWS, MOST_DOMAINS
from ccrl_avalanche.data.tables import Table
from ccrl_avalanche.data.times import Clock
from ccrl_avalanche.ica.change_points import SHORTEST, change_points
from ccrl_avalanche.ica.labels import by_domain
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.options import WindowSettings

log = logging.getLogger(__name__)

Continues = Callable[[str, np.ndarray], bool]
"""Tells whether rows belong to the domain with that label."""


@dataclass
class Windows:
    """How files are cut, and how far the cutting has come."""

    span: str
    clock: Clock
    rows: int = 0
    """How many have been cut."""
    latest: float | None = None
    """The time of the last of them."""
    last: str | None = None
    """The window that is still open."""
    renamed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, chosen: WindowSettings, stored: Mapping[str, Any] | None = None) -> Windows | None:
        """A model's windows, if it has any, with whatever the user has chosen in the place of their settings."""
        if stored is None and chosen.window is None:
            if chosen.time or chosen.zone or chosen.dates != "auto":
                raise InputError("--time, --dates and --zone say how to cut windows, so they need --window")
            return None
        windows = cls(**{**stored, "clock": Clock(**stored["clock"])}) if stored else cls("", Clock())
        clock = windows.clock
        order = clock.order if chosen.dates == "auto" else chosen.dates
        clock = Clock(chosen.time or clock.columns, order, chosen.zone or clock.zone, clock.offset)
        return replace(windows, span=chosen.window or windows.span, clock=clock)

    def as_state(self) -> dict[str, Any]:
        return asdict(self)

    def times(self, table: Table, measurements: Collection[str]) -> np.ndarray:
        """(rows, 2): each row's instant and its time on the wall. Without a column of times, rows keep their order."""
        clock, by_calendar = self.clock.found_in(table, measurements), Span.of(self.span)
        if not clock.columns:
            if by_calendar:
                raise InputError(f"{table.path} has no column of dates that we know; name it with --time")
            return np.tile([0, np.nan], (len(table.frame), 1))
        if not self.clock.columns:
            log.info("Times: %s.", " and ".join(clock.columns))
        self.clock, (instant, wall) = clock.read(table)
        if wall is None and by_calendar:
            raise InputError(
                f"{table.path}: the column {clock.columns[0]} holds plain numbers, and no dates or Unix times; name "
                "another with --time, or give the window as a number of rows"
            )
        if lost := int(np.isnan(instant).sum()):
            log.warning("%s: %d rows have no time, so they are in no window.", table.path, lost)
        return np.column_stack([instant, np.nan * instant if wall is None else wall])

    def cut(self, x: np.ndarray, times: np.ndarray, continues: Continues | None = None) -> dict[str, np.ndarray]:
        """The positions of each window's rows, in time order."""
        order = np.flatnonzero(~np.isnan(times[:, 0]) & np.isfinite(x).any(1))
        order = order[np.argsort(times[order, 0], kind="stable")]
        if not len(order):
            return {}
        if span := Span.of(self.span):
            labels = span.names(times[order, 1])
        elif self.span == "auto":
            labels = self._between_changes(x[order], times[order, 1], continues)
        else:
            size = int(self.span)
            starts, which = np.unique((self.rows + np.arange(len(order))) // size * size, return_inverse=True)
            labels = np.array([f"rows {start + 1}-{start + size}" for start in starts], object)[which]
        if (count := len(pd.unique(labels))) > MOST_DOMAINS:
            raise InputError(f"that makes {count:,} windows, and the limit is {MOST_DOMAINS:,}; give a longer span")
        return dict(by_domain(order, labels))

    def _between_changes(self, x: np.ndarray, wall: np.ndarray, continues: Continues | None) -> np.ndarray:
        starts = [0, *change_points(x)]
        lengths, names = np.diff([*starts, len(x)]), [f"from row {self.rows + start + 1}" for start in starts]
        if not np.isnan(wall).any():
            dated = pd.to_datetime(wall[starts], unit="s").strftime("from %Y-%m-%d %H:%M:%S").str.removesuffix(":00")
            names = list(dated) if dated.is_unique and self.last not in dated else names
        label = self.last and self.renamed.get(self.last, self.last)
        if self.last and label and continues and (lengths[0] < SHORTEST or continues(label, x[: lengths[0]])):
            names[0] = self.last
        return np.array(names, object).repeat(lengths)

    def parts(
        self, files: Sequence[Part], seen: Seen, force: bool = False, continues: Continues | None = None
    ) -> list[Part]:
        """A part for each window, from a part for each file with its `times` as the truth. `seen` is left alone.

        A window of the calendar knows its rows by their times. For the others, rows that the model has must go first.
        """
        by_calendar = Span.of(self.span) is not None
        scratch = Seen(seen.columns) if by_calendar else Seen(seen.columns, seen.counts, seen.as_state())
        if len(files) > 1 or scratch.counts:
            files = scratch.admit([_in_order(part) for part in files], force=force)
        if not files:
            return []
        x, times = (np.concatenate([getattr(part, side) for part in files]) for side in ("x", "truth"))
        source = np.arange(len(files)).repeat([len(part.x) for part in files])
        if not by_calendar and self.latest is not None and (early := times[:, 0] < self.latest).any():
            log.warning("Left out %d rows that are older than the model's last. To add them, use --label.", early.sum())
            times[early] = np.nan
        parts, short = [], []
        for window, rows in self.cut(x, times, continues).items():
            label = self.renamed.get(window, window)
            if len(rows) < FEWEST_ROWS and label not in seen.counts:
                short.append(window)
                continue
            parts.append(Part(label, files[source[rows[0]]].path, x[rows], x[rows, :0]))
            self.rows, self.last, self.latest = self.rows + len(rows), window, float(times[rows[-1], 0])
        if short and not parts and not seen.counts:
            raise InputError(f"no window has {FEWEST_ROWS} rows, which a domain needs; give a longer span")
        if short:
            log.warning("Left out windows with fewer than %d rows: %s.", FEWEST_ROWS, listed(short))
        return parts


def with_new_name(stored: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """Stored windows, in which the window that led to the domain `old` leads to `new`."""
    window = next((window for window, label in stored["renamed"].items() if label == old), old)
    return {**stored, "renamed": stored["renamed"] | {window: new}}


def _in_order(part: Part) -> Part:
    order = np.argsort(part.truth[:, 0], kind="stable")
    return replace(part, label=str(part.path), x=part.x[order], truth=part.truth[order], named_by_file=False)
