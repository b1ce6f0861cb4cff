"""The kernels on disk. Each is built once, and once more if it is damaged or will not load."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

log = logging.getLogger(__name__)


def cached[Loaded](name: str, build: Callable[[Path], object], load: Callable[[Path], Loaded]) -> Loaded:
    """Load the kernel of this name. `build` must make the folder that it is given."""
    folder = user_cache_path("ccrl-bench") / name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"the cache {folder.parent} cannot be made: {error.strerror}") from error
    seal = folder.with_suffix(".sha256")
    with FileLock(folder.with_suffix(".lock")):
        # Clusters purge old files, and loading a library that was cut short would kill the process.
        if seal.exists() and seal.read_bytes() == _checksum(folder):
            try:
                return load(folder)
            except (OSError, RuntimeError) as error:  # as when another machine built it against newer libraries
                log.info("A cached kernel does not load here: %s", error)
        log.info("Compiling the training step. It takes under a minute, and is then cached.")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            build(built := Path(scratch, "kernel"))
            shutil.rmtree(folder, ignore_errors=True)
            built.rename(folder)
        seal.write_bytes(_checksum(folder))
        return load(folder)


def _checksum(folder: Path) -> bytes:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest().encode()
