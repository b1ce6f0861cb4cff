"""A user's file as named columns. Errors name the file, row and column."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import clevercsv
import numpy as np
import pandas as pd
from python_calamine import CalamineError

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.data.arrays import ARROW_FORMATS, read_arrow, read_npz
from ccrl_avalanche.data.cells import MISSING
from ccrl_avalanche.data.decimals import MARKS, OTHER_MARK
from ccrl_avalanche.data.delimited import read_text
from ccrl_avalanche.data.limits import MOST_COLUMNS, check_width
from ccrl_avalanche.data.names import key, spelling
from ccrl_avalanche.data.sheets import is_workbook, read_sheet
from ccrl_avalanche.data.stream import MOST_DOMAINS

__all__ = ["MOST_COLUMNS", "Table", "key"]

DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    CalamineError,
    clevercsv.Error,
)
"""What the libraries raise for a file that is cut short, has a password, or is not what its name says."""


@dataclass(frozen=True)
class Table:
    path: Path
    frame: pd.DataFrame
    """Indexed by row number. In a text file that counts the header and empty rows, as a spreadsheet does."""
    decimal: str = "."
    expected: dict[str, set[str]] = field(default_factory=dict, repr=False)
    """The spellings of the names in use, by their key. See `expect`."""

    @classmethod
    def read(cls, path: Path, text: Collection[str] = (), numbers: Collection[str] = ()) -> Self:
        """Columns named in `text` stay as they were typed, so that 007 is not 7."""
        try:
            if path.suffix.lower() in ARROW_FORMATS:
                table = cls(path, read_arrow(path))
            elif path.suffix.lower() == ".npz":
                table = cls(path, read_npz(path))
            else:
                table = cls(path, *(read_sheet if is_workbook(path) else read_text)(path, text, numbers))
        except (InputError, FileNotFoundError, PermissionError, IsADirectoryError):
            raise
        except UnicodeError as error:
            raise InputError(f"{path} mixes encodings, or has one that we do not read: save it as CSV UTF-8") from error
        except DAMAGE as error:
            raise InputError(f"{path} cannot be read: {str(error).strip()}") from error
        check_width(path, table.frame.shape[1])
        if table.frame.empty:
            raise InputError(f"{path} has no rows")
        table.expect([*text, *numbers])
        return table

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.frame.columns):
            found.setdefault(key(name), []).append(position)
        return found

    def expect(self, names: Iterable[str]) -> None:
        """Say which names are in use. Where both T and t are, a file with only T does not offer it as t."""
        for name in names:
            self.expected.setdefault(key(name), set()).add(spelling(name))

    def find(self, name: str) -> list[int]:
        """Positions of the columns that `name` could mean. An exact match wins over one in another case."""
        alike = self.positions.get(key(name), [])
        exact = [position for position in alike if spelling(self.frame.columns[position]) == spelling(name)]
        return exact if exact or len(self.expected.get(key(name), ())) > 1 else alike

    def has(self, name: str) -> bool:
        """Whether the file has this column, even if it is empty."""
        return bool(self.find(name))

    def column(self, name: str) -> pd.Series:
        positions = self.find(name)
        if not positions:
            raise unknown(f"column in {self.path}", name, self.frame.columns)
        if len(positions) > 1:
            which = " and ".join(f"{self.frame.columns[position]} (column {position + 1})" for position in positions)
            raise InputError(f"{self.path} has {len(positions)} columns named {name}: {which}")
        return self.frame.iloc[:, positions[0]]

    def as_numbers(self, cells: pd.Series) -> np.ndarray:
        """NaN where a cell is missing or is no number."""
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(float, na_value=np.nan)
        text = cells.astype("string").str.normalize("NFKC").str.strip().str.replace("−", "-")
        text = text.str.replace("\u2019", "'").str.replace(
            r"(\d)[dD]([-+]\d+)$", r"\1e\2", regex=True
        )  # Fortran's 1.5D+03
        other = OTHER_MARK[self.decimal]
        grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{other}' ]\d{{3}})+([{self.decimal}]\d*)?").fillna(False)
        # Thousands are marked throughout a column, or not at all: a lone 1,500 may be a slip for 1.5.
        if grouped.sum() > 1 and not text.str.match(r"[+-]?\d{4}").any():
            text = text.mask(grouped, text.str.replace(f"[{other}' ]", "", regex=True))
        text = text.str.replace(other, "?").str.replace(self.decimal, ".")
        return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)

    def numbers(self, names: Sequence[str], allow_missing: bool = False) -> np.ndarray:
        """(rows, names). Text is always refused. With `allow_missing`, the file may lack under half of them."""
        self.expect(names)
        result = np.full((len(self.frame), len(names)), np.nan, order="F")
        may_lack = allow_missing and 2 * sum(map(self.has, names)) > len(names)
        for position, name in enumerate(names):
            if may_lack and not self.has(name):
                continue
            cells = self.column(name)
            result[:, position] = values = self.as_numbers(cells)
            odd = cells[~np.isfinite(values)]
            absent = is_gap(odd) | np.isinf(values[~np.isfinite(values)])
            if not absent.all():
                row = absent.idxmin()
                mark = MARKS[self.decimal]
                raise self.error(row, name, f"{odd[row]!r} is not a plain number with a decimal {mark}")
            if len(odd) and not allow_missing:
                cause = (
                    f"the value is missing or infinite ({len(odd)} in this column), and a benchmark needs whole rows"
                )
                raise self.error(odd.index[0], name, cause)
        return result

    def labels(self, name: str) -> pd.Series:
        """A column as text. A whole number reads the same whether it was stored as 1 or as 1.0."""
        cells = self.column(name)
        if pd.api.types.is_float_dtype(cells) and ((cells.dropna() % 1 == 0) & (cells.dropna().abs() < 2**63)).all():
            cells = cells.astype("Int64")
        return cells.astype("string").fillna("")

    def groups(self, domain: str) -> dict[str, np.ndarray]:
        """Positions of each domain's rows, in the order in which the domains first appear."""
        labels = self.labels(domain).str.strip()
        if (labels == "").any():
            raise self.error((labels == "").idxmax(), domain, "the row has no domain")
        codes, spellings = pd.factorize(labels)
        if len(spellings) > MOST_DOMAINS:
            raise InputError(
                f"{self.path}: {domain} has {len(spellings):,} values, and the limit is {MOST_DOMAINS:,} domains"
            )
        first: dict[str, str] = {}
        merged = np.array([first.setdefault(key(spelling), spelling) for spelling in spellings], dtype=object)[codes]
        return pd.Series(merged).groupby(merged, sort=False).indices

    def error(self, row: object, column: str, cause: str) -> InputError:
        return InputError(f"{self.path}, row {row}, column {column}: {cause}")


def is_gap(cells: pd.Series) -> pd.Series:
    """Which cells are empty, or spell a missing value."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna()
    return cells.isna() | cells.astype("string").str.strip().str.lower().isin(MISSING)
