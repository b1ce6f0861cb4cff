"""Writing so that neither a crash nor a second process leaves a file in part."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ccrl_avalanche.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

LOCK = ".lock"
PARTIAL = ".ccrl-partial"
"""Ends the name of a file that is being written. We delete such files, so it must be no ending that others use."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and hold it. The system frees the lock if the process dies."""
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is using {folder}") from None
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {cause}") from error
    try:
        yield
    finally:
        lock.release()


def require_own(folder: Path, marker: str, kind: str, leftovers: Collection[str] = ()) -> None:
    """Refuse a folder with someone else's files. `marker` is the first file that we write into ours."""
    names = {file.name for file in folder.iterdir()} if folder.is_dir() else set()
    if marker not in names and names - {LOCK, marker + PARTIAL, *leftovers}:
        raise InputError(f"{folder} is not empty and holds no {kind}; choose another folder")


def is_private(path: Path) -> bool:
    """Whether only its owner can read it."""
    return not path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """The caller holds the folder's lock. A private file can be read by its owner alone."""
    partial = path.with_name(path.name + PARTIAL)
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def as_cell_text(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would compute. A plain number such as -5 stays as it is."""
    risky = cells.str.match(r"[=+\-@\t\r]") & ~cells.str.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
    return cells.mask(risky, "'" + cells)
