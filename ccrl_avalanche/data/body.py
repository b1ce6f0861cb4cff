"""The rows under the header as a frame, without the comments, repeated headers and footers among them."""

import csv
import io
import logging
import re
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import IO

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.formats import EXACT_NUMBERS
from ccrl_avalanche.data.cells import MISSING, Row, is_number, is_text, is_word, trimmed
from ccrl_avalanche.data.layout import Layout, is_comment

log = logging.getLogger(__name__)

COMMONLY_MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A"]
"""The parser knows only these, since each costs time in every column. `tidy` empties the other spellings."""
MOST_FOOTER_ROWS = 30
"""Room for a block of statistics and a signature."""
SUMMARY = re.compile(
    r"(?i)\s*((grand )?totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|sd|st(d|andard)?\.? ?(dev\w*)?"
    r"|summe|gesamt|mittelwert|moyenne|somme)[.: ]*"
)
MAY_BE_A_LABEL = re.compile(r"(?i)max|min|sd")
"""A person may be called Max, and SD is a state. Among labels, these count only beside another statistic."""


def parse(
    file: IO, layout: Layout, as_text: Collection[int], decimal: str, separator: str = ",", **options: bool
) -> pd.DataFrame:
    """Columns are named by position, and there is one spare, for a separator at the end of each row."""
    positions = range(len(layout.header) + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would cut a long row short
        return pd.read_csv(
            file,
            sep=separator,
            decimal=decimal,
            header=None,
            names=positions,
            index_col=False,
            skip_blank_lines=False,
            dtype=dict.fromkeys(as_text, str),
            keep_default_na=False,
            na_values={i: [""] if i in as_text else COMMONLY_MISSING for i in positions},
            **EXACT_NUMBERS,
            **options,
        )


def tidy(
    source: str, rows: Iterable[Row], layout: Layout, as_text: Collection[int], decimal: str, spaced: bool = False
) -> pd.DataFrame:
    """Look at each row in turn, and parse those that are data. The frame is indexed by row number."""
    width, numbers = len(layout.header), []
    with io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") as clean:
        writer = csv.writer(clean, delimiter="\t")
        for number, cells in data_rows(source, rows, layout):
            if len(cells) > width:
                raise InputError(f"{source}, row {number}: it has more cells than the header's {width}")
            if spaced and len(cells) < width:
                raise InputError(
                    f"{source}, row {number}: it has {len(cells)} cells under {width} names, and spaces do not show "
                    "which is missing; write NA in each gap, and no spaces in names"
                )
            numbers.append(number)
            bare = ("" if cell.lower() in MISSING else cell for cell in map(str.strip, cells))
            writer.writerow([cells[i] if i in as_text else cell for i, cell in enumerate(bare)])
        if not numbers:
            raise InputError(f"{source} has no rows")
        clean.seek(0)
        # In pieces, a column with one odd cell would come back as a mixture of numbers and text.
        frame = parse(clean, layout, as_text, decimal, "\t", low_memory=False)
    return frame.drop(columns=width).set_axis(np.array(numbers))


def data_rows(source: str, rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Rows that are left out are counted in the log, unless they are empty."""
    skipped: list[int] = []
    last: deque[Row] = deque()
    for number, padded in rows:
        if number <= layout.start or not (cells := trimmed(padded)):
            continue
        if tuple(map(str.strip, cells)) in layout.above:  # a new block, and the one before it may have a footer
            skipped += [*_pop_footer(last, layout), number]
            continue
        if _is_aside(cells, len(padded), layout):
            skipped.append(number)
            continue
        last.append((number, cells))
        if len(last) > MOST_FOOTER_ROWS:
            yield last.popleft()
    skipped += _pop_footer(last, layout)
    yield from last
    if skipped:
        message = "%s: skipped %d rows of comments, repeated headers or footers, the first at row %d."
        log.warning(message, source, len(skipped), min(skipped))


def _is_aside(cells: list[str], typed: int, layout: Layout) -> bool:
    """A comment, or a note such as `Logger restarted`. `typed` counts empty cells too."""
    if is_comment(cells, layout.first_cell):
        return True
    # Where rows start with a label, `north,,,` is a row of gaps.
    return len(cells) == 1 and is_word(cells[0]) and (typed == 1 or not is_word(layout.first_cell))


def _pop_footer(last: deque[Row], layout: Layout) -> list[int]:
    """Take a footer's rows off the end of `last`, and return their numbers."""
    before, taken = list(last), []
    while last and _is_footer(last[-1][1], [cells for number, cells in before if number != last[-1][0]], layout):
        taken.append(last.pop()[0])
    return taken


def _is_footer(cells: list[str], others: list[list[str]], layout: Layout) -> bool:
    """A total, or words that do not fill a row. A whole row with a bad cell is data, and is refused by name."""
    for position, cell in enumerate(cells):
        if SUMMARY.fullmatch(cell) and (position == 0 or position not in layout.numeric):
            labels = [other[position] for other in others if len(other) > position]
            summaries = sum(bool(SUMMARY.fullmatch(label)) for label in labels)
            if MAY_BE_A_LABEL.fullmatch(cell) and not summaries and any(map(is_word, labels)):
                return False
            return cell not in labels and 2 * summaries <= len(labels)  # a column may say "mean" in every row
    if not is_word(next(cell for cell in cells if cell.strip())):
        return False
    over = [cells[i] for i in layout.numeric if i < len(cells)]
    misplaced = any(map(is_text, over)) or (is_word(cells[0]) and not is_word(layout.first_cell))
    return misplaced and (
        len(cells) < len(layout.header) or not (is_word(layout.first_cell) or any(map(is_number, over)))
    )
