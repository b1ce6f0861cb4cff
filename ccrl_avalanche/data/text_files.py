"""From a file, compressed or not, to text."""

import bz2
import codecs
import gzip
import io
import json
import logging
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.limits import check_unpacked

log = logging.getLogger(__name__)

CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
MOST_CONTROL = 0.01
"""The share of control bytes that text may hold, such as a logger's stray NUL. Random bytes hold ten times as many."""
BLOCK = 2**16
"""Bytes read at a time, and enough to tell the encoding from."""


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        # A Mac adds hidden files to every archive that it makes.
        names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files; unpack it, and give the tables themselves")
        return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def open_text(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(_open(path), encoding, newline="")


def find_encoding(path: Path) -> str:
    """Also refuses a compressed file that grows past the limit, before any of it is kept in memory."""
    packed = path.suffix.lower() in UNPACKERS
    with _open(path) as file:
        start = sample = file.read(BLOCK) + file.readline(BLOCK)
        while block := file.read(BLOCK) + file.readline(BLOCK):
            if packed:
                check_unpacked(path, file.tell())
            if sample.isascii() and not block.isascii():  # the first accent may come after a million rows
                sample = block
    if (marked := json.detect_encoding(start)) in ("utf-8-sig", "utf-16", "utf-32"):  # it found a byte-order mark
        return marked
    for wide in ("utf-16-le", "utf-16-be"):
        text = start.decode(wide, "replace")
        if len(re.findall("[ -~]", text)) > len(text) / 2:  # most of any table is ASCII
            return wide
    if len(CONTROL.findall(sample)) > max(1, MOST_CONTROL * len(sample)):
        raise InputError(f"{path} is not text, and its name does not end as that of a format that we read")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=len(sample) < BLOCK)  # or it may end mid-letter
    except UnicodeDecodeError:  # a table has too few letters to tell code pages apart
        log.warning("%s is read as Western Windows text. If letters come out wrong, save it as CSV UTF-8.", path)
        return "cp1252"
    return "utf-8"


def _open(path: Path) -> BinaryIO:
    unpack = UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")
