"""What `ccrl-bench transform` does: from a file to its latents, or to its rows as another domain would have them."""

import logging
import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import as_cell_text, is_private, write_atomically
from ccrl_avalanche.data.images import ImageFiles, image_folders
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.data.tables import key
from ccrl_avalanche.ica import folders
from ccrl_avalanche.ica.batches import batches_of, named, read_table, require_images
from ccrl_avalanche.ica.estimator import ContinualICA, column_names, latents_and_outside
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.options import BatchSettings, FitSettings
from ccrl_avalanche.ica.outputs import check_latents_file, check_rows_file

log = logging.getLogger(__name__)


def transform(
    model: str | PathLike[str],
    file: str | PathLike[str],
    *,
    out: str | PathLike[str],
    keep: Sequence[str] = (),
    skip_incomplete: bool = False,
    flag: bool = False,
    like: Any = None,
    **batches: Any,
) -> int:
    """Write the latents of every row of `file`, in order, then the `keep` columns. Return the number of rows.

    For a folder of images, write a row for each, with its name in the column `file`.

    With `flag`, a last column named `outside` marks the rows that lie far outside what the model has seen.

    With `like`, write the measurements as they would have been in that domain, and no latents. The file is then
    split into batches as it is by `drift`, which has the same options for that.
    """
    estimator, source, target = ContinualICA.load(model), Path(file), Path(out)
    keep, chosen = FitSettings.of(columns=keep).columns, BatchSettings.of(**batches)
    columns = column_names(estimator)
    names = list(estimator.get_feature_names_out()) if like is None else columns
    if like is not None:
        check_rows_file(target)
    elif chosen != BatchSettings.of():
        raise InputError("a row's latents do not depend on its batch, so the options that split a file need --like")
    else:
        check_latents_file(target, source, _as_header(names))
    if folders.are_folders([source], keep=keep, skip_incomplete=skip_incomplete, like=like is not None):
        return _of_images(estimator, source, target, flag)
    table = read_table(estimator, source, chosen, keep)
    if clash := {*map(key, names), *["outside"] * flag} & set(map(key, keep)):
        raise InputError(f"the column {clash.pop()} cannot be kept, since the output has one of that name")
    carried = {name: as_cell_text(table.labels(name)) for name in keep}
    x, index, own = table.numbers(columns, allow_missing=True), table.frame.index, list(map(table.has, columns))
    groups = {} if like is None else batches_of(estimator, table, x, chosen)
    del table
    if lacking := [column for column, has in zip(columns, own, strict=True) if not has]:
        log.warning("%s has no column %s, so the others stand in.", file, listed(lacking))
    seen = np.isfinite(x)[:, own]
    usable = seen.all(1) if skip_incomplete else seen.any(1)
    values, outside = np.full((len(x), len(names)), np.nan, np.float32), np.zeros(len(x), bool)
    if usable.any():
        rows = named(estimator, x if usable.all() else x[usable], columns, index[usable])
        if like is None:
            values[usable], outside[usable] = latents_and_outside(estimator, rows)
        elif flag:
            outside[usable] = estimator.outside(rows)
    if like is not None:
        values = _aligned(estimator, x, {label: rows[usable[rows]] for label, rows in groups.items()}, like, source)
    elif filled := int((usable & ~seen.all(1)).sum()):
        log.warning("%s: %d rows have gaps, so their latents come from their other cells.", file, filled)
    if not usable.all():
        what = "have empty latents" if like is None else "are left empty"
        log.warning("%s: %d incomplete rows %s.", file, (~usable).sum(), what)
    output = dict(zip(names, values.T, strict=True)) | carried | ({"outside": outside} if flag else {})
    _write(output, target, source)
    return len(x)


def _of_images(model: ContinualICA, source: Path, target: Path, flag: bool) -> int:
    """Each file's latents, then its name inside the folder."""
    require_images(model)
    names, files = list(model.get_feature_names_out()), [one for own in image_folders(source).values() for one in own]
    if clash := {"file", *["outside"] * flag} & set(map(key, names)):
        raise InputError(f"a latent is named {clash.pop()}, like another column of the output; rename it")
    latents, outside = latents_and_outside(model, ImageFiles(files))
    paths = pd.Series([os.fsencode(one.relative_to(source).as_posix()).decode(errors="replace") for one in files])
    output = dict(zip(names, latents.astype(np.float32).T, strict=True)) | {"file": as_cell_text(paths)}
    _write(output | ({"outside": outside} if flag else {}), target, source)
    return len(files)


def _write(output: dict[str, Any], target: Path, source: Path) -> None:
    arrays, text = [pa.array(cells, from_pandas=True) for cells in output.values()], pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(arrays, _as_header(list(output))), text)
    write_atomically(target, text.getvalue().to_pybytes(), private=is_private(source))  # latents decode to rows


def _aligned(model: ContinualICA, x: np.ndarray, groups: dict[str, np.ndarray], like: Any, file: Path) -> np.ndarray:
    result = np.full(x.shape, np.nan)
    short = [label for label, rows in groups.items() if len(rows) < FEWEST_ROWS]
    if len(short) == len(groups):
        raise InputError(f"{file} has no batch of {FEWEST_ROWS} rows, the fewest that show where its causes stand")
    if short:
        log.warning("%s: batches with fewer than %d rows are left empty: %s.", file, FEWEST_ROWS, listed(short))
    for label, rows in groups.items():
        if label not in short:
            result[rows] = model.align(named(model, x[rows], column_names(model)), like)
    return result


def _as_header(names: Sequence[str]) -> list[str]:
    return list(as_cell_text(pd.Series(names)))
