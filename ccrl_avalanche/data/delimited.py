"""Where the table lies in a CSV or TSV file, and how it writes numbers."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from ccrl_avalanche.errors import InputError

ENCODING = "utf-8-sig"
SEPARATORS = "\t;|,"  # the comma last: "1,5;2,5" also splits evenly at commas
SAMPLED_LINES = 2000
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    header: list[str]
    header_row: int
    """Counted from 1, as a spreadsheet does."""


def find_layout(path: Path, asked_for: Collection[str]) -> Layout:
    """`asked_for` holds names that the user gave, which settle whether a row of numbers is a header."""
    with path.open(encoding=ENCODING, newline="") as file:
        lines = list(islice(file, SAMPLED_LINES))
    for separator in SEPARATORS:
        split = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1)
        rows = {number: cells for number, row in split if any(cells := [cell.strip() for cell in row])}
        if not rows:
            raise InputError(f"{path} is empty")
        width, count = Counter(map(_width, rows.values())).most_common(1)[0]
        if width > 1 and 2 * count >= len(rows):
            break
    else:
        raise InputError(f"{path} has no table of two or more columns, split by commas, semicolons, tabs or |")
    # A title or note fills few cells. A header fills all, but for that of a saved index.
    full = (
        n for n, cells in rows.items() if sum(map(bool, cells)) >= width or (not cells[0] and _width(cells) == width)
    )
    number = next(full, min(rows))
    header = rows[number]
    if not any(name in header for name in asked_for) and _is_data(header):
        raise InputError(f"{path}, row {number}: this looks like data, not names; put a header above it")
    cells = [cell for n, row in rows.items() if n > number for cell in row if NUMBER.fullmatch(cell)]
    with_comma = sum("," in cell for cell in cells)
    decimal = "," if with_comma > sum("." in cell for cell in cells) else "."
    if decimal == "," and all(THOUSANDS.fullmatch(cell) for cell in cells if "," in cell):
        example = next(cell for cell in cells if "," in cell)
        raise InputError(f"{path}: the comma in {example} could mark decimals or thousands; save the file without it")
    return Layout(separator, decimal, header, number)


def _width(cells: list[str]) -> int:
    return max(position for position, cell in enumerate(cells, 1) if cell)


def _is_data(cells: list[str]) -> bool:
    """Evenly rising numbers are names: pandas' 0, 1, 2, or wavelengths."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    are_names = numbers == [0, 1] or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
    return 2 * len(numbers) >= sum(map(bool, cells)) and not are_names
