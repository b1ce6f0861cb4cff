"""A text file whose cells are split by commas, semicolons, tabs, vertical bars or spaces."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path

import clevercsv
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.body import MOST_FOOTER_ROWS, SUMMARY, parse, tidy
from ccrl_avalanche.data.cells import Row, is_number, is_word, trimmed
from ccrl_avalanche.data.decimals import find_decimal
from ccrl_avalanche.data.layout import COMMENT, COMMENT_MARKS, SAMPLED_ROWS, Layout, find_layout, sample_of
from ccrl_avalanche.data.text_files import find_encoding, open_text

SEPARATORS = [",", ";", "\t", "|", " "]
SNIFFED_LINES, SNIFFED_CHARACTERS = 40, 400
"""CleverCSV parses its sample once for each dialect that it tries, so it gets the start of a few lines."""
NO_SEPARATOR = re.compile(r"^ +| +$|(?<= ) +|(?<=\d) \d\d?:\d\d[:.\d]*( [AP]M)?")
"""Spaces that only align cells, and the time after a date. CleverCSV would count each space as a cell's end."""
WIDE_GAP = re.compile(r"\s{2,}")
LONGEST_LINE = 2**20
"""256 characters for each of the most columns that a table may have."""
END = "\uffff"
"""Not a character of any text. We put it after the last line, where only an open quote can hide it."""


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    separator: str
    padded: bool
    """Whether a space follows each separator, and so is no part of a cell."""
    aligned: int = 0
    """The number of cells in a row, where they stand so far apart that a cell may hold a space, as New York does."""

    def split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        if self.separator == " ":
            lines = map(self._singly_spaced, lines)
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded)

    def _singly_spaced(self, line: str) -> str:
        cells = WIDE_GAP.split(line.strip())
        # The header may be one name short, over an index.
        if '"' not in line and len(cells) > 1 and self.aligned - 1 <= len(cells) <= self.aligned < len(line.split()):
            return " ".join(f'"{cell}"' for cell in cells)
        return line.replace("\t", " ").strip()

    def rows(self) -> Iterator[Row]:
        number = 0
        open_quote = "a quotation mark opens a cell and never closes it"
        try:
            for number, cells in enumerate(self.split(chain(_lines(self.path, self.encoding), [END])), 1):
                if cells == [END]:
                    return
                if cells and cells[-1].endswith(END):
                    raise InputError(f"{self.path}, row {number}: {open_quote}")
                yield number, cells
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number + 1}: a cell is too long, or {open_quote}") from error


def read_text(path: Path, text: Collection[str], numbers: Collection[str]) -> tuple[pd.DataFrame, str]:
    """The table and its decimal mark. Columns named in `text` stay as they were typed."""
    file, source = _sniffed(path), str(path)
    spaced = file.separator == " "
    sample = sample_of(file.rows())
    layout = find_layout(source, sample, [*text, *numbers], spaced)
    as_text = layout.positions(text)
    measured = layout.measured(text, numbers)
    sample = [(number, cells) for number, cells in sample if number > layout.start]
    decimal = find_decimal(source, sample, measured, file.separator)
    frame = None if spaced else _read_if_clean(file, layout, as_text, measured, decimal)
    if frame is None:
        if decimal is None:  # the first rows hold only whole numbers
            later = dropwhile(lambda row: row[0] <= layout.start or not _has_mark(row[1], measured), file.rows())
            decimal = find_decimal(source, sample + sample_of(later), measured, file.separator)
        frame = tidy(source, file.rows(), layout, as_text, decimal or ".", spaced)
    return frame.set_axis(layout.names, axis=1), decimal or "."


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for line in iter(partial(file.readline, LONGEST_LINE), ""):
            if len(line) == LONGEST_LINE:
                raise InputError(f"{path} has a line of over {LONGEST_LINE:,} characters, which is the limit")
            yield line.replace("\0", "").strip(
                "\x1a\ufeff"
            )  # left by a cut in power, by DOS, and where files were joined


def _sniffed(path: Path) -> TextFile:
    encoding = find_encoding(path)
    starts = (line[:SNIFFED_CHARACTERS].rstrip("\r\n") for line in islice(_lines(path, encoding), SAMPLED_ROWS))
    lines = [line for line in starts if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty")
    header, data = _header_and_data([line for line in lines if not COMMENT.match(line)] or lines)
    sample = "\n".join(NO_SEPARATOR.sub("", line) for line in header + data)
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=SEPARATORS)
    if dialect is None or not dialect.delimiter:
        raise InputError(f"{path} has no table of two or more columns, split by commas, semicolons, tabs, | or spaces")
    if dialect.delimiter == " ":
        return TextFile(path, encoding, " ", padded=True, aligned=_aligned_cells(data))
    return TextFile(path, encoding, dialect.delimiter, padded=all(dialect.delimiter + " " in line for line in data))


def _header_and_data(lines: list[str]) -> tuple[list[str], list[str]]:
    """A likely header and some late lines of numbers. A preamble or a footer would mislead CleverCSV."""
    with_numbers = [i for i, line in enumerate(lines) if re.search(r"(?<![^\W_])\d", line)]
    late = with_numbers[len(with_numbers) // 2 :][-SNIFFED_LINES:]
    if not late:
        return [], lines[:SNIFFED_LINES]
    words = sorted(set(range(late[0])) - set(with_numbers))
    return [lines[i] for i in words[-1:]], [lines[i] for i in late]


def _aligned_cells(lines: list[str]) -> int:
    """How many cells each line has if it takes two spaces to end one, or 0 if that does not hold."""
    rows = [WIDE_GAP.split(line.strip()) for line in lines]
    joined = any(sum(map(is_number, cell.split())) > 1 for cells in rows for cell in cells)
    return 0 if joined or len({*map(len, rows)}) > 1 or len(rows[0]) < 2 else len(rows[0])


def _has_mark(cells: list[str], positions: Iterable[int]) -> bool:
    return any(re.fullmatch(r"[-+−\d\s]*[.,][\d\s]+", cells[i]) for i in positions if i < len(cells))


def _read_if_clean(
    file: TextFile, layout: Layout, as_text: set[int], measured: Collection[int], decimal: str | None
) -> pd.DataFrame | None:
    """Most files go straight through pandas' parser, which is many times faster than `tidy`. None for the others."""
    with open_text(file.path, file.encoding) as stream:
        for _ in islice(file.split(stream), layout.start):
            pass
        try:
            frame = parse(stream, layout, as_text, decimal or ".", file.separator, skipinitialspace=file.padded)
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            return None
    frame.index += layout.start + 1
    numeric = sorted(layout.numeric.intersection(measured))
    if frame.pop(len(layout.header)).count() or frame.empty or not numeric:
        return None
    if not _has_plain_numbers(frame, numeric, whole=decimal is None and file.separator != ","):
        return None
    gaps = frame[frame[numeric[0]].isna()]
    gaps = gaps[gaps[numeric].isna().all(axis=1)]
    if _may_have_asides(frame, gaps, layout, numeric[-1]):
        return None
    # A row that says NA throughout is a row of gaps, and stays. One with nothing typed in it goes.
    if unsure := set(gaps.index[gaps.isna().all(axis=1)]):
        return frame.drop([number for number, cells in file.rows() if number in unsure and not trimmed(cells)])
    return frame


def _has_plain_numbers(frame: pd.DataFrame, numeric: list[int], whole: bool) -> bool:
    """With `whole`, the first rows showed no decimal mark, so a later fraction may be a misread 3.185."""
    # The parser reads in pieces, and a column may come back as numbers in one piece and as text in another.
    kinds = (pd.api.types.infer_dtype(frame[i]) for i, dtype in frame.dtypes.items() if dtype == "object")
    if any(kind.startswith("mixed") for kind in kinds) or any(frame[i].dtype.kind not in "iuf" for i in numeric):
        return False
    return not (whole and any((frame[i] % 1).any() for i in numeric if frame[i].dtype.kind == "f"))


def _may_have_asides(frame: pd.DataFrame, gaps: pd.DataFrame, layout: Layout, column: int) -> bool:
    """Whether a comment, a header or a footer may have passed for a row. `gaps` holds the rows with no number."""
    name = pd.to_numeric(layout.header[column].replace(",", "."), errors="coerce")
    if pd.notna(name) and tuple(layout.header) in layout.above and (frame[column] == name).any():  # a wavelength
        return True
    if frame[0].dtype.kind not in "biuf":
        if frame[0].astype("string").str.startswith(COMMENT_MARKS).any():
            return True
        if any(is_word(cell) or cell.isspace() for cell in gaps[0].dropna().astype(str).unique()):
            return True
    last = frame.tail(MOST_FOOTER_ROWS).select_dtypes(exclude="number").to_numpy().ravel()
    return any(SUMMARY.fullmatch(cell) for cell in last if isinstance(cell, str))
