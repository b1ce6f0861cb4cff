"""What `ccrl-bench fit`, `update`, `transform` and `inspect` do, from files to files."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import as_cell_text, locked, write_atomically
from ccrl_avalanche.data.measurements import Part, read_parts, unseen
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.data.tables import Table, key
from ccrl_avalanche.ica import storage
from ccrl_avalanche.ica.diagnosis import Diagnosis, diagnose
from ccrl_avalanche.ica.estimator import ContinualICA, column_names
from ccrl_avalanche.ica.options import FitSettings
from ccrl_avalanche.ica.page import inspection_page

log = logging.getLogger(__name__)

Name = str | PathLike[str]
PAGE = "inspection.html"


def fit(*files: Name, out: Name, **settings: Any) -> ContinualICA:
    """Learn from files, and save the model in the new folder `out`.

    `settings` are the options of `ccrl-bench fit`: `domain`, `columns`, `latents`, `changing`, `memory`, `effort`,
    `skip_incomplete` and `seed`.
    """
    chosen = FitSettings.of(**settings)
    storage.check_free(Path(out), overwrite=False)
    columns, parts = read_parts(files, chosen.columns, chosen.domain, skip_incomplete=chosen.skip_incomplete)
    model = ContinualICA(
        chosen.changing, n_latents=chosen.latents, memory=chosen.memory, effort=chosen.effort, random_state=chosen.seed
    )
    seen: dict[str, str] = {}
    x, labels = _joined(unseen(parts, seen), {})
    del parts
    model.fit(pd.DataFrame(x, columns=columns, copy=False), domain=labels)
    model.sources_ = {"domain_column": chosen.domain, "seen": seen}
    model.save(out)
    return model


def update(
    model: Name, *files: Name, domain: str | None = None, label: str | None = None, skip_incomplete: bool = False
) -> ContinualICA:
    """Refit a stored model with more files. If this fails or is killed, the model stays as it was.

    The domain column is the one given to `fit`, unless `domain` names another or `label` names one domain for all.
    """
    folder = Path(model)
    if domain and label:
        raise InputError("give a domain column or a label, not both")
    ContinualICA.load(folder)  # before the lock makes a folder of a misspelt name
    with locked(folder):
        estimator = ContinualICA.load(folder)
        column = None if label else domain or estimator.sources_.get("domain_column")
        _, parts = read_parts(files, column_names(estimator), column, skip_incomplete=skip_incomplete)
        seen = dict(estimator.sources_.get("seen", {}))
        parts = unseen([replace(part, label=label or part.label) for part in parts], seen)
        if not parts:
            log.warning("There are no new rows, so the model is unchanged.")
            return estimator
        x, labels = _joined(parts, estimator.domains_)
        estimator.partial_fit(_named(estimator, x), domain=labels)
        estimator.sources_ = estimator.sources_ | {"seen": seen}
        storage.write(estimator, folder)
    return estimator


def transform(model: Name, file: Name, *, out: Name, keep: Sequence[str] = (), skip_incomplete: bool = False) -> int:
    """Write the latents of every row of `file`, in order, then the `keep` columns. Return the number of rows."""
    estimator, target = ContinualICA.load(model), Path(out)
    keep = FitSettings.of(columns=keep).columns
    _check_replaceable(target, Path(file))
    names, table = estimator.get_feature_names_out(), Table.read(Path(file), keep, column_names(estimator))
    if clash := set(names) & set(map(key, keep)):
        raise InputError(f"the column {clash.pop()} cannot be kept, since a latent has its name")
    carried = {as_cell_text(pd.Series([name]))[0]: as_cell_text(table.labels(name)) for name in keep}
    x = table.numbers(column_names(estimator), allow_missing=skip_incomplete)
    del table
    complete, latents = np.isfinite(x).all(1), np.full((len(x), len(names)), np.nan, np.float32)
    if complete.any():
        latents[complete] = estimator.transform(_named(estimator, x if complete.all() else x[complete]))
    if not complete.all():
        log.warning("%s: %d incomplete rows have empty latents.", file, (~complete).sum())
    columns = dict(zip(names, latents.T, strict=True)) | carried
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table({name: pa.array(c, from_pandas=True) for name, c in columns.items()}), text)
    write_atomically(target, text.getvalue().to_pybytes())
    return len(x)


def inspect(model: Name, *, out: Name | None = None) -> Diagnosis:
    """Judge a stored model, and write the page: by default `inspection.html` in its folder."""
    estimator, page = ContinualICA.load(model), Path(model, PAGE) if out is None else Path(out)
    if page.suffix.lower() != ".html":
        raise InputError(f"the page's name must end in .html, unlike {page}")
    diagnosis = diagnose(estimator)
    write_atomically(page, inspection_page(Path(model).resolve().name, estimator, diagnosis))
    return diagnosis


def _named(model: ContinualICA, x: np.ndarray) -> Any:
    return pd.DataFrame(x, columns=model.feature_names_in_, copy=False) if hasattr(model, "feature_names_in_") else x


def _joined(parts: Sequence[Part], known: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    before, counts = {key(label) for label in known}, Counter[str]()
    for part in parts:
        counts[key(part.label)] += len(part.x)
    for part in parts:
        if key(part.label) in before:
            log.warning("%s: %d rows join the known domain %s.", part.path, len(part.x), part.label)
        elif (count := counts[key(part.label)]) < FEWEST_ROWS:
            raise InputError(f"{part.path}: the domain {part.label} has {count} rows, and needs at least {FEWEST_ROWS}")
    if not counts.total():
        raise InputError(f"{parts[0].path} has no complete rows")
    labels = np.repeat(np.array([part.label for part in parts], dtype=object), [len(part.x) for part in parts])
    return np.concatenate([part.x for part in parts]), labels


def _check_replaceable(target: Path, source: Path) -> None:
    """Only an earlier output is written over."""
    if target.suffix.lower() != ".csv":
        raise InputError(f"the output is CSV, so its name must end in .csv, unlike {target}")
    if target.exists():
        with target.open("rb") as file:
            ours = file.read(16).startswith((b'"changing_1"', b'"invariant_1"')) or not target.stat().st_size
        if not ours or target.samefile(source):
            raise InputError(f"{target} exists, and is not an earlier output of transform; choose another name")
