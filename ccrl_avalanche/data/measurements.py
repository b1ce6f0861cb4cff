"""From users' files to domains of measurements. Whatever is left out is logged."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ccrl_avalanche.data.columns import choose_columns
from ccrl_avalanche.data.tables import MOST_DOMAINS, Table, key
from ccrl_avalanche.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """One file's rows of one domain, in the file's order."""

    label: str
    path: Path
    x: np.ndarray
    truth: np.ndarray


def read_parts(
    files: Iterable[str | PathLike[str]],
    columns: Sequence[str] | None,
    domain: str | None,
    *,
    truth: Sequence[str] = (),
    skip_incomplete: bool = False,
) -> tuple[list[str], list[Part]]:
    """The measurement columns, and the files split into domains. With no `columns`, they are chosen."""
    paths, reserved = list(map(Path, files)), [*truth, *([domain] if domain else [])]
    _check_named_once([*(columns or ()), *reserved])
    if not 0 < len(paths) <= MOST_DOMAINS:
        raise InputError(f"{len(paths):,} files were given; give from 1 to {MOST_DOMAINS:,}")
    tables = [Table.read(path, [domain] if domain else [], columns or ()) for path in paths]
    names = list(columns) if columns else choose_columns(tables, reserved, domain)
    parts = []
    for label in _file_labels(paths):
        table = tables.pop(0)  # so that each file's frame is freed as its numbers are taken
        values = table.numbers([*names, *truth], allow_missing=skip_incomplete)
        complete = np.isfinite(values).all(1)
        if not complete.all():
            first = table.frame.index[~complete][0]
            log.warning("%s: skipped %d incomplete rows, the first at row %d.", table.path, (~complete).sum(), first)
        for name, rows in (table.groups(domain) if domain else {label: np.arange(len(values))}).items():
            chosen = np.ascontiguousarray(values[rows[complete[rows]]])
            parts.append(Part(name, table.path, chosen[:, : len(names)], chosen[:, len(names) :]))
    return names, parts


def unseen(parts: Iterable[Part], seen: dict[str, str]) -> list[Part]:
    """Leave out parts whose rows were given before. `seen` maps digests to domains, and is brought up to date."""
    new = []
    for part in parts:
        digest = hashlib.sha256(np.ascontiguousarray(part.x, np.float32).data).hexdigest()
        if digest in seen and len(part.x):
            log.warning("%s: skipped %d rows that domain %s already has.", part.path, len(part.x), seen[digest])
        else:
            seen[digest] = part.label
            new.append(part)
    return new


def _check_named_once(names: Sequence[str]) -> None:
    for name, count in Counter(map(key, names)).items():
        if count > 1:
            raise InputError(f"the column {name} is named twice; it can be a measurement, the domain or a truth, once")


def _file_labels(paths: Sequence[Path]) -> list[str]:
    """The file's name without its ending or, where different files share that, its path."""
    owners: dict[str, set[Path]] = {}
    for path in paths:
        owners.setdefault(key(path.stem), set()).add(path.resolve())
    return [path.stem if len(owners[key(path.stem)]) == 1 else path.as_posix() for path in paths]
