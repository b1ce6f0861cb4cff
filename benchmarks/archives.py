"""Chosen images of an NPZ file that is too large to unpack. Nothing here reads a pickle."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.limits import check_unpacked

LARGEST_SIDE = 256
"""The published files have 64. Our rows are flat, and at 256 a domain of them already takes a gigabyte."""


@contextmanager
def _entry(path: Path, name: str) -> Iterator[tuple[IO[bytes], int]]:
    """One array's bytes, and their number."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (member := f"{name}.npy") not in archive.namelist():
                raise InputError(f"{path} has no array named {name}")
            with archive.open(member) as entry:
                yield entry, archive.getinfo(member).file_size
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot read {name} from it as an NPZ file: {error}") from error


def read_array(path: Path, name: str) -> np.ndarray:
    with _entry(path, name) as (entry, size):
        check_unpacked(path, size)
        return npy.read_array(entry, allow_pickle=False)


class ImageArchive:
    """An array of bytes, (images, height, width) or (images, height, width, channels)."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with _entry(path, name) as (entry, size):
            read_header = npy.read_array_header_1_0 if npy.read_magic(entry) == (1, 0) else npy.read_array_header_2_0
            shape, by_columns, dtype = read_header(entry)
            self._start = entry.tell()
        if dtype != np.uint8 or by_columns or len(shape) not in (3, 4) or not all(shape) or shape[3:] > (3,):
            raise InputError(f"{path}: {name} must hold uint8 images one after another, but is {dtype} of {shape}")
        if max(shape[1:3]) > LARGEST_SIDE:
            raise InputError(f"{path} has images of {shape[1]} by {shape[2]} pixels, and the limit is {LARGEST_SIDE}")
        if size < self._start + math.prod(shape):
            raise InputError(f"{path}: {name} ends before the last of its {shape[0]:,} images")
        self.count, self.shape = shape[0], (shape[1], shape[2], math.prod(shape[3:]))

    def read(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """These images, flat. Give the positions in rising order: a step back unpacks the file again from its start."""
        size = math.prod(self.shape)
        with _entry(self.path, self.name) as (entry, _):
            for position in positions.tolist():
                entry.seek(self._start + position * size)
                yield np.frombuffer(entry.read(size), np.uint8)
