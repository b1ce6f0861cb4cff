"""Where the table lies in a CSV or TSV file, and how it writes numbers."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from pathlib import Path

from ccrl_avalanche.common.errors import InputError

ENCODING = "utf-8-sig"
SEPARATORS = "\t;|,"  # the comma last: "1,5;2,5" also splits evenly at commas
SAMPLED_LINES = 2000
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
UNDER_A_THOUSAND = re.compile(r"[+-]?\d{1,3}")
LAST_MARK = re.compile(r"[+-]?(?:\d{1,3}(?:[.,'\s]\d{3})+|\d*)([.,])\d+(?:[eE][+-]?\d+)?")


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
    # A title fills few cells. A header fills as many as most rows do, but for that of a saved index.
    usual = max(2, Counter(sum(map(bool, cells)) for cells in rows.values()).most_common(1)[0][0])
    full = (
        n for n, cells in rows.items() if sum(map(bool, cells)) + (not cells[0] and _width(cells) == width) >= usual
    )
    number = next(full, min(rows))
    header = rows[number]
    if not any(name in header for name in asked_for) and _is_data(header):
        raise InputError(f"{path}, row {number}: this looks like data, not names; put a header above it")
    body = [row for n, row in rows.items() if n > number]
    return Layout(separator, _decimal(path, body, separator), header, number)


def _decimal(path: Path, rows: list[list[str]], separator: str) -> str:
    """The mark that most numbers end with, among those where it cannot stand for thousands."""
    cells = [cell for row in rows for cell in row]
    marks = Counter(
        found[1] for cell in cells if (found := LAST_MARK.fullmatch(cell)) and not THOUSANDS.fullmatch(cell)
    )
    for column in () if marks else zip_longest(*rows, fillvalue=""):
        # A point is a decimal mark unless there is a sign of the opposite: semicolons, or 3.185 beside 432.
        doubted = ",." if separator == ";" or any(UNDER_A_THOUSAND.fullmatch(cell) for cell in column) else ","
        for found in (found for cell in column if (found := THOUSANDS.fullmatch(cell)) and found[1] in doubted):
            if not found[2]:  # with two marks, as in the address 192.168.100.200, it is no decimal
                mark = "comma" if found[1] == "," else "point"
                cause = f"the {mark} in {found[0]} could mark decimals or thousands"
                raise InputError(f"{path}: {cause}; save the file with no marks for thousands, and not with 3 decimals")
    return "," if marks[","] > marks["."] else "."


def _width(cells: list[str]) -> int:
    return max(position for position, cell in enumerate(cells, 1) if cell)


def _is_data(cells: list[str]) -> bool:
    """Evenly rising numbers are names: pandas' 0, 1, 2, or wavelengths."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    are_names = numbers == [0, 1] or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
    return 2 * len(numbers) >= sum(map(bool, cells)) and not are_names
