"""From users' files to domains of measurements. Whatever is left out is logged."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.columns import choose_columns
from ccrl_avalanche.data.stream import MOST_DOMAINS
from ccrl_avalanche.data.tables import Table, key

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
        digests = _digests(part.x) if len(part.x) else []
        if known := [seen[digest] for digest in digests if digest in seen]:
            log.warning("%s: skipped %d rows that domain %s already has.", part.path, len(part.x), known[0])
        else:
            seen.update(dict.fromkeys(digests[:1], part.label))
            new.append(part)
    return new


def _digests(x: np.ndarray) -> list[str]:
    """Digests by which these rows may be known. The first is the one to store.

    A digest in single precision matches the same rows in a file of either precision, but cannot tell values near 1e9
    apart. So it is stored only if it resolves every column to a thousandth of its deviation, and is not even looked
    up if it resolves none.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        single = np.ascontiguousarray(x, np.float32)
        resolved = [np.abs(a - b).max() < 1e-3 * b.std() < np.inf for a, b in zip(single.T, x.T, strict=True)]
    versions = [single] if all(resolved) else [x, single] if any(resolved) else [x]
    return [hashlib.sha256(np.ascontiguousarray(values).data).hexdigest() for values in versions]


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
