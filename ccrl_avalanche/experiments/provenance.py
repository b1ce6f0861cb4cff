"""What a run's numbers depend on, besides its settings: data, source, libraries, and the compiler's presence."""

import hashlib
import os
import platform
import shutil
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ccrl_avalanche.data.stream import Domain

LIBRARIES = ("ccrl-bench", "avalanche-lib", "nflows", "numpy", "quadprog", "scikit-learn", "scipy", "torch")
CORE = Path(__file__).parents[1]


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def compiler_found() -> bool:
    """Whether this machine has the C++ compiler and Python headers that TorchInductor needs."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()


def source_digest(places: Iterable[Path]) -> str:
    """Of the core, and of these files and folders. Where they lie does not count."""
    files = {file for place in {CORE, *places} for file in _source_files(place)}
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(file.read_bytes()).digest() for file in files))).hexdigest()


def data_digest(domains: Iterable[Domain]) -> str:
    digest = hashlib.sha256()
    for domain in domains:
        for rows in vars(domain).values():
            for array in vars(rows).values():
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array, dtype=np.float32).data)
    return digest.hexdigest()


def _source_files(place: Path) -> list[Path]:
    return [place] if place.is_file() else [*place.rglob("*.py"), *place.glob("*.toml")]
