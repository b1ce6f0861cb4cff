"""A table's column of times, however they are written."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.tables import Table, is_gap, key

log = logging.getLogger(__name__)

Order = Literal["auto", "day-first", "month-first"]

TIME_OF_DAY = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
OFFSET = r"(?<=\d) ?(Z|(UTC|GMT)?[+-]\d\d(:?\d\d)?|UTC|GMT)$"
YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)(?!\d)"
NAME_OF_A_TIME = re.compile(r".*(time|date|epoch|zeit|datum).*|t|ts")
UNIX = 3e8, 4.2e9
"""Seconds from 1970 to 1979 and to 2103. The range is narrow enough to tell seconds from their thousandths."""
SUMMER = 3600
"""Seconds. An offset from UTC that changes by no more than this is one place's summer time."""
SAMPLE = 20
"""Cells that show what a column holds."""


class Times(NamedTuple):
    """Seconds from 1970, for each row. A row with no time has NaN."""

    instant: np.ndarray
    """For putting rows in order."""
    wall: np.ndarray | None
    """As the clock on the wall showed it, for cutting at midnight. None if the column holds plain numbers."""


@dataclass(frozen=True)
class Clock:
    """How to read times. What one file settles is kept for the next."""

    columns: tuple[str, ...] = ()
    """One column, or a date and a time of day."""
    order: Order = "auto"
    zone: str | None = None
    offset: float | None = None
    """Without a zone, the first offset from UTC that was seen, in seconds."""

    def found_in(self, table: Table, measurements: Collection[str]) -> Clock:
        """With the first column of dates or, failing that, of numbers under a name such as time."""
        if self.columns:
            return self
        taken = set(map(key, measurements))
        samples = {
            name: _text(table, name, table.frame.index[~is_gap(table.frame.iloc[:, position])][:SAMPLE])
            for position, name in enumerate(table.frame.columns)
            if key(name) not in taken and len(table.find(name)) == 1
        }
        dates = [name for name, text in samples.items() if _are_dates(text)]
        hours = [name for name, text in samples.items() if len(text) and text.str.fullmatch(TIME_OF_DAY).all()]
        if dates and not samples[dates[0]].str.contains(":").any():
            return replace(self, columns=(dates[0], *hours[:1]))
        named = [name for name, text in samples.items() if NAME_OF_A_TIME.fullmatch(key(name)) and _are_numbers(text)]
        return replace(self, columns=tuple([*dates, *named][:1]))

    def read(self, table: Table) -> tuple[Clock, Times]:
        """The times, and this clock with what they have settled."""
        text = _text(table, self.columns[0])
        for name in self.columns[1:]:
            text = (text + " " + _text(table, name)).where((text != "") & (_text(table, name) != ""), "")
        text = text[~is_gap(text)]
        if text.empty:
            raise InputError(f"{table.path}: the column {self.columns[0]} has no times")
        clock, present = self, table.frame.index.isin(text.index)
        numbers = table.as_numbers(text) if _are_numbers(text.head(SAMPLE)) else None
        if numbers is None or text.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?").all():
            clock, times = self._of_text(table, text)
        else:
            if np.isnan(numbers).any():
                raise self._unreadable(table, text, np.isnan(numbers))
            unit = next((unit for unit in (1, 1e3, 1e6, 1e9) if UNIX[0] < np.median(numbers) / unit < UNIX[1]), None)
            times = Times(numbers / (unit or 1), self._in_zone(numbers / unit) if unit else None)
        return clock, Times(
            _spread(times.instant, present), None if times.wall is None else _spread(times.wall, present)
        )

    def _of_text(self, table: Table, text: pd.Series) -> tuple[Clock, Times]:
        text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
        offsets = text.str.extract(r":\d\d(?:\.\d+)? ?(Z|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|UTC|GMT)$")[0]
        bare = text.where(offsets.isna(), text.str.replace(OFFSET, "", regex=True))
        order, wall = self._wall(table, bare)
        if offsets.isna().all():
            return replace(self, order=order), Times(wall, wall)
        if offsets.isna().any():
            raise table.error(offsets.isna().idxmax(), self.columns[0], "this time has no zone, though others have")
        ahead = offsets.map({one: _seconds_ahead(one) for one in offsets.unique()}).to_numpy(float)
        clock = replace(self, order=order, offset=float(ahead[0]) if self.offset is None else self.offset)
        instant = wall - ahead
        if self.zone:
            return clock, Times(instant, self._in_zone(instant))
        if (elsewhere := np.abs(ahead - clock.offset) > SUMMER).any():
            first = timezone(timedelta(seconds=clock.offset or 0))
            log.warning("%s has times from other zones. They are moved to %s.", table.path, first)
        return clock, Times(instant, np.where(elsewhere, instant + clock.offset, wall))

    def _wall(self, table: Table, text: pd.Series) -> tuple[Order, np.ndarray]:
        """Where day and month are both numbers, the order is the one in which every date exists."""
        parts = text.str.extract(f"^{YEAR_LAST}")
        if parts[0].isna().all():
            return self.order, self._parsed(table, text, text)
        first, second = (parts[i].astype(float) for i in (0, 2))
        order = self.order
        if order == "auto":
            if (first > 12).any() or (parts[1] == ".").all():  # no country puts the month first between full stops
                order = "day-first"
            elif (second > 12).any():
                order = "month-first"
            elif (differ := (first != second) & first.notna()).any():
                cause = f"day and month could be swapped in {text[differ].iloc[0]!r}, and no date here settles it"
                raise table.error(differ.idxmax(), self.columns[0], f"{cause}; give --dates day-first or month-first")
        day, month = (parts[2], parts[0]) if order == "month-first" else (parts[0], parts[2])
        year = parts[3].where(parts[3].str.len() == 4, np.where(parts[3].fillna("") < "69", "20", "19") + parts[3])
        rest = text.str.replace(f"^{YEAR_LAST},?", "", regex=True)
        standard = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest).fillna(text)
        return order, self._parsed(table, text, standard)

    def _parsed(self, table: Table, written: pd.Series, text: pd.Series) -> np.ndarray:
        """A file may use several forms, such as a bare date at midnight. Each is tried on what the others leave."""
        seconds = np.full(len(text), np.nan)
        for form in _forms(text, seconds):
            left = np.isnan(seconds)
            seconds[left] = _seconds(pd.to_datetime(text[left], format=form, errors="coerce", utc=True))
        if np.isnan(seconds).any():
            raise self._unreadable(table, written, np.isnan(seconds))
        return seconds

    def _in_zone(self, instant: np.ndarray) -> np.ndarray:
        local = pd.Series(pd.to_datetime(instant, unit="s", utc=True)).dt.tz_convert(self.zone or "UTC")
        return _seconds(local)

    def _unreadable(self, table: Table, text: pd.Series, bad: np.ndarray) -> InputError:
        how = "" if self.order == "auto" else f", read {self.order}"
        return table.error(text.index[bad][0], self.columns[0], f"{text[bad].iloc[0]!r} is not a date or a time{how}")


def _forms(text: pd.Series, seconds: np.ndarray) -> Iterator[str]:
    """ISO 8601, then the form of the first cell that is still unread, for as long as that is a new form."""
    tried: list[str | None] = [None]
    form = "ISO8601"
    while form not in tried:
        yield form
        tried.append(form)
        if np.isnan(seconds).any():
            form = _form(text[np.isnan(seconds)].iloc[0]) or form


def _form(cell: str) -> str | None:
    """None unless it has a year and a month. A year that comes first is followed by its month."""
    with warnings.catch_warnings(action="ignore"):
        # pandas finds the hour only where it reads the same on a clock of 12 hours as on one of 24.
        form = guess_datetime_format(re.sub(r"\b\d{1,2}(:\d\d.*?)[AP]M$", r"11\1AM", cell, flags=re.IGNORECASE))
    is_whole = form and re.search("%[Yy]", form) and re.search("%[mbB]", form)
    return form if is_whole and not re.match("%Y.%d", form) else None


def _are_dates(text: pd.Series) -> bool:
    is_date = [re.match(YEAR_LAST, cell) or re.match(r"\d{4}-\d\d", cell) or _form(cell) for cell in text]
    return not _are_numbers(text) and 2 * sum(map(bool, is_date)) > len(text)


def _are_numbers(text: pd.Series) -> bool:
    return bool(len(text) and text.str.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?").all())


def _text(table: Table, name: str, rows: pd.Index | None = None) -> pd.Series:
    return (table if rows is None else replace(table, frame=table.frame.loc[rows])).labels(name).str.strip()


def _seconds(times: pd.Series) -> np.ndarray:
    """As the clock shows them."""
    return ((times.dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1)).to_numpy(float)


def _seconds_ahead(offset: str) -> float:
    ahead = pd.Timestamp(f"2000-01-01T00:00{re.sub('UTC|GMT', '', offset) or 'Z'}").utcoffset()
    return ahead.total_seconds() if ahead else 0.0


def _spread(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    result = np.full(len(present), np.nan)
    result[present] = values
    return result
