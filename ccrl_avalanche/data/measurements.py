"""From users' files to domains of measurements. Whatever is left out is logged."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ccrl_avalanche.data.tables import Table, key
from ccrl_avalanche.errors import InputError

log = logging.getLogger(__name__)

MOST_DOMAINS = 1000
NAME_OF_A_RECORD = re.compile(
    r"unnamed \d+|level \d+|(.* )?(id|uid|uuid|idx|timestamp|datetime|date|counter)|id .*|time( (s|ms|sec|utc))?"
    r"|(row|sample|subject|patient|record|serial|run|batch|trial|frame)( (no|nr|number|index))?|index|no|nr"
)
ORDERED_BY_CHANCE = 12
"""Fewer values than this may well happen to be in order."""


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
    paths = list(map(Path, files))
    _check_named_once([*(columns or ()), *truth, *([domain] if domain else [])])
    if not 0 < len(paths) <= MOST_DOMAINS:
        raise InputError(f"{len(paths):,} files were given; give from 1 to {MOST_DOMAINS:,}")
    tables = [Table.read(path, [domain] if domain else [], columns or ()) for path in paths]
    names = list(columns) if columns else _choose(tables, [*truth, *([domain] if domain else [])], domain)
    parts = []
    for label in _file_labels(paths):
        table = tables.pop(0)  # so that each file's frame is freed as its numbers are taken
        values = table.numbers([*names, *truth], allow_missing=skip_incomplete)
        complete = np.isfinite(values).all(1)
        if not complete.all():
            first = table.frame.index[~complete][0]
            log.warning("%s: skipped %d incomplete rows, the first at row %d.", table.path, (~complete).sum(), first)
        for name, rows in (_groups(table, domain) if domain else {label: np.arange(len(values))}).items():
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


def _groups(table: Table, domain: str) -> dict[str, np.ndarray]:
    """Positions of each domain's rows, in the order in which the domains first appear."""
    labels = table.labels(domain)
    if (labels == "").any():
        raise table.error((labels == "").idxmax(), domain, "the row has no domain")
    codes, spellings = pd.factorize(labels)
    if len(spellings) > MOST_DOMAINS:
        raise InputError(
            f"{table.path}: {domain} has {len(spellings):,} values, and the limit is {MOST_DOMAINS:,} domains"
        )
    first: dict[str, str] = {}
    merged = np.array([first.setdefault(key(spelling), spelling) for spelling in spellings], dtype=object)[codes]
    return pd.Series(merged).groupby(merged, sort=False).indices


def _choose(tables: Sequence[Table], reserved: Collection[str], domain: str | None) -> list[str]:
    """Columns of numbers that are no identifier, timestamp or label. Every file must have them."""
    owners = {key(name): (name, table) for table in reversed(tables) for name in table.frame.columns}
    order = dict.fromkeys(key(name) for table in tables for name in table.frame.columns)
    groups = [list(_groups(table, domain).values()) if domain else [slice(None)] for table in tables]
    chosen = []
    for name in (owners[found][0] for found in order if found not in map(key, reserved)):
        having = [(table, rows) for table, rows in zip(tables, groups, strict=True) if key(name) in table.positions]
        if reason := _not_a_measurement(name, having):
            log.warning("Left out the column %s: %s. To use it, name it in --columns.", name, reason)
        else:
            chosen.append(name)
    if not chosen:
        raise InputError(f"{tables[0].path} has no column of measurements; name them with --columns")
    log.info("Measurements: %s.", ", ".join(chosen))
    return chosen


def _not_a_measurement(name: str, having: Sequence[tuple[Table, list]]) -> str | None:
    words = key(re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    if NAME_OF_A_RECORD.fullmatch(words):
        return "its name is that of an identifier or a time"
    columns = [table.column(name) for table, _ in having]
    typed = sum(column.count() for column in columns)
    if not typed:
        return "it is empty"
    whole = [table.as_numbers(column) for (table, _), column in zip(having, columns, strict=True)]
    if 2 * sum(np.isfinite(values).sum() for values in whole) < typed:
        # Numbers that we cannot read, such as 12 mV, are for the reader to refuse, and not for us to drop.
        sample = columns[0].dropna().head(200).astype(str).str.strip()
        if (
            len(sample)
            and sample.str.fullmatch(
                r"[$€£(]?[-+−]?\d[\d ,.'\u00a0\u202f]*(e[-+]?\d+)? ?([^\W\d_]{1,3}|[-%€)°])?"
            ).mean()
            > 0.5
        ):
            return None
        return "it holds text or dates"
    pieces = [
        piece[np.isfinite(piece)]
        for values, (_, rows) in zip(whole, having, strict=True)
        for piece in (values[r] for r in rows)
    ]
    pieces = [piece for piece in pieces if len(piece)]
    if all(np.ptp(piece) == 0 for piece in pieces):
        return "it has one value in each domain" if len(pieces) > 1 else "it is constant"
    steps = np.concatenate([np.diff(piece) for piece in pieces])
    if np.count_nonzero(steps) >= ORDERED_BY_CHANCE and ((steps >= 0).all() or (steps <= 0).all()):
        return "it runs in order, like a counter or a time"
    values = np.concatenate(pieces)
    if (
        any(9e8 * unit < values.min() and values.max() < 2.5e9 * unit for unit in (1, 1e3, 1e6, 1e9))
        and not (values % 1).any()
    ):
        return "its values look like Unix times"
    if len(values) >= 50 and not (values % 1).any() and np.ptp(values) < 2 * len(values) == 2 * len(np.unique(values)):
        return "it numbers the rows"
    return None
