"""A user's CSV, TSV, Parquet or NPZ file as named columns. Errors name the file, row and column."""

import csv
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.data.delimited import ENCODING, find_layout
from ccrl_avalanche.data.stream import MOST_DOMAINS

MOST_COLUMNS = 4096
MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "#N/A"]


def key(name: object) -> str:
    """What must agree for two names to be the same: not case, spacing, or how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


@dataclass(frozen=True)
class Table:
    path: Path
    frame: pd.DataFrame
    """Indexed by row number. In a text file that counts the header and empty rows, as a spreadsheet does."""
    decimal: str = "."

    @classmethod
    def read(cls, path: Path, text: Collection[str] = (), numbers: Collection[str] = ()) -> Self:
        """Columns named in `text` stay as they were typed, so that 007 is not 7."""
        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                table = cls(path, _numbered(_read_parquet(path)))
            elif path.suffix.lower() == ".npz":
                table = cls(path, _numbered(_read_npz(path)))
            elif path.suffix.lower() in (".xls", ".xlsx", ".ods"):
                raise InputError(f"{path} is a spreadsheet: save it as CSV UTF-8")
            else:
                table = cls(path, *_read_text(path, text, numbers))
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(f"{path} is not text in UTF-8: save it as CSV UTF-8") from error
        except (ValueError, csv.Error, zipfile.BadZipFile, EOFError, pd.errors.ParserWarning) as error:
            raise InputError(f"{path} cannot be read: {str(error).strip()}") from error
        _check_width(path, table.frame.shape[1])
        if table.frame.empty:
            raise InputError(f"{path} has no rows")
        return table

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.frame.columns):
            found.setdefault(key(name), []).append(position)
        return found

    def column(self, name: str) -> pd.Series:
        positions = self.positions.get(key(name), [])
        if not positions:
            raise unknown(f"column in {self.path}", name, self.frame.columns)
        if len(positions) > 1:
            raise InputError(f"{self.path} has {len(positions)} columns named {name}")
        return self.frame.iloc[:, positions[0]]

    def as_numbers(self, cells: pd.Series) -> np.ndarray:
        """NaN where a cell is missing or is no number."""
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(float, na_value=np.nan)
        text = cells.astype("string").str.normalize("NFKC").str.strip().str.replace("−", "-")
        other = "." if self.decimal == "," else ","
        grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{other}' ]\d{{3}})+([{self.decimal}]\d*)?").fillna(False)
        # Thousands are marked throughout a column, or not at all: a lone 1,500 may be a slip for 1.5.
        if grouped.sum() > 1 and not text.str.match(r"[+-]?\d{4}").any():
            text = text.mask(grouped, text.str.replace(f"[{other}' ]", "", regex=True))
        text = text.str.replace(other, "?").str.replace(self.decimal, ".")
        return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)

    def numbers(self, names: Sequence[str], allow_missing: bool = False) -> np.ndarray:
        """(rows, names). Text is always refused."""
        result = np.empty((len(self.frame), len(names)), order="F")
        for position, name in enumerate(names):
            cells = self.column(name)
            result[:, position] = values = self.as_numbers(cells)
            odd = cells[~np.isfinite(values)]
            absent = (
                odd.isna() | odd.astype("string").str.strip().isin(MISSING) | np.isinf(values[~np.isfinite(values)])
            )
            if not absent.all():
                row = absent.idxmin()
                mark = "comma" if self.decimal == "," else "point"
                raise self.error(row, name, f"{odd[row]!r} is not a plain number with a decimal {mark}")
            if len(odd) and not allow_missing:
                cause = (
                    f"the value is missing or infinite ({len(odd)} in this column); mend it, or use --skip-incomplete"
                )
                raise self.error(odd.index[0], name, cause)
        return result

    def labels(self, name: str) -> pd.Series:
        """A column as text. A whole number reads the same whether it was stored as 1 or as 1.0."""
        cells = self.column(name)
        if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 == 0).all():
            cells = cells.astype("Int64")
        return cells.astype("string").fillna("").str.strip()

    def groups(self, domain: str) -> dict[str, np.ndarray]:
        """Positions of each domain's rows, in the order in which the domains first appear."""
        labels = self.labels(domain)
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


def _read_text(path: Path, text: Iterable[str], numbers: Collection[str]) -> tuple[pd.DataFrame, str]:
    layout, typed = find_layout(path, numbers), set(map(key, text))
    _check_width(path, len(layout.header))
    positions = range(len(layout.header) + 1)  # one spare, for a separator at the end of each row
    as_text = [i for i, name in enumerate(layout.header) if key(name) in typed]
    # Python opens it, because pandas' skiprows miscounts empty lines that end in a bare carriage return.
    with path.open(encoding=ENCODING) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would cut a long row short
        frame = pd.read_csv(
            file,
            sep=layout.separator,
            decimal=layout.decimal,
            header=None,
            names=positions,
            index_col=False,
            skiprows=layout.header_row,
            skip_blank_lines=False,
            skipinitialspace=True,
            dtype=dict.fromkeys(as_text, str),
            keep_default_na=False,
            na_values={i: [""] if i in as_text else MISSING for i in positions},
        )
    frame.index += layout.header_row + 1
    spare = frame.pop(positions[-1]).dropna()
    if len(spare):
        raise InputError(f"{path}, row {spare.index[0]}: it has more cells than the header's {len(layout.header)}")
    frame.columns = [name or f"Unnamed: {i}" for i, name in enumerate(layout.header)]
    return frame.drop(_empty_rows(path, frame, layout.separator)), layout.decimal


def _empty_rows(path: Path, frame: pd.DataFrame, separator: str) -> list[int]:
    """Rows with nothing typed in them. One that says NA throughout is a row of missing values, and stays."""
    suspects = set(frame.index[frame.isna().all(axis=1)])
    if not suspects:
        return []
    with path.open(encoding=ENCODING, newline="") as file:
        rows = enumerate(csv.reader(file, delimiter=separator), 1)
        return [number for number, cells in rows if number in suspects and not "".join(cells).strip()]


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")  # or one null would round large integers to floats
    return frame.reset_index(drop=not any(frame.index.names))


def _read_npz(path: Path) -> pd.DataFrame:
    """Each vector is a column. A matrix `x` gives the columns x_1, x_2, and so on."""
    columns: dict[str, np.ndarray] = {}
    with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            if array.ndim not in (1, 2) or array.dtype.kind not in "biufUSM":
                raise InputError(f"{path}: {name} is not a vector or matrix of real numbers or text")
            array = array.astype(str) if array.dtype.kind == "S" else array
            columns |= {name: array} if array.ndim == 1 else {f"{name}_{i}": c for i, c in enumerate(array.T, 1)}
    return pd.DataFrame(columns)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())


def _check_width(path: Path, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")
