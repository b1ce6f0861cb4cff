"""What `ccrl-bench drift` does, from files to findings and a page."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import write_atomically
from ccrl_avalanche.data.measurements import file_labels
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica import folders
from ccrl_avalanche.ica.batches import batches_of, named, read_table, require_images
from ccrl_avalanche.ica.estimator import ContinualICA, column_names
from ccrl_avalanche.ica.monitor.drift import Drift
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.options import BatchSettings
from ccrl_avalanche.ica.outputs import check_page

log = logging.getLogger(__name__)

Name = str | PathLike[str]


def drift(model: Name, *files: Name, since: Any = None, out: Name | None = None, **batches: Any) -> dict[str, Drift]:
    """Set the rows of files beside a stored model's domains, and return a `Drift` for each batch, by its label.

    A file is one batch, unless it has the column by which the model's files were split. `batches` are the options of
    `ccrl-bench drift` that choose otherwise: `domain`, `window`, `time`, `dates`, `zone` and `whole`. Moves are
    measured from the domain `since`, or else from the nearest. With `out`, a page is written. The model is not changed.
    """
    chosen, paths = BatchSettings.of(**batches), list(dict.fromkeys(map(Path, files)))
    if not paths:
        raise InputError("name at least one file to check")
    if out is not None:
        check_page(Path(out))
    estimator, found = ContinualICA.load(model), dict[str, Drift]()
    columns = column_names(estimator)
    if folders.are_folders(paths, domain=chosen.domain, window=bool(chosen.window)):
        require_images(estimator)
        for label, images in folders.by_label(paths).items():
            if len(images) < FEWEST_ROWS:
                raise InputError(f"{label} has {len(images)} images, and a batch needs at least {FEWEST_ROWS}")
            found[label] = estimator.drift(images, since=since)
    for path, name in () if found else zip(paths, file_labels(paths), strict=True):
        table = read_table(estimator, path, chosen)
        x = table.numbers(columns, allow_missing=True)
        groups = batches_of(estimator, table, x, chosen)
        short = [label for label, rows in groups.items() if len(rows) < FEWEST_ROWS]
        if len(short) == len(groups):
            raise InputError(f"{path} has no batch of {FEWEST_ROWS} rows with values, which is the fewest to check")
        if short:
            log.warning("%s: batches with fewer than %d rows are not checked: %s.", path, FEWEST_ROWS, listed(short))
        for label in (label for label in groups if label not in short):
            title = f"{name}: {label}" if label and len(paths) > 1 else label or name
            title = f"{path}: {label}".removesuffix(": ") if title in found else title
            try:
                found[title] = estimator.drift(named(estimator, x[groups[label]], columns), since=since)
            except InputError as error:
                raise InputError(f"{', '.join(filter(None, [str(path), label]))}: {error}") from error
    if out is not None:
        from ccrl_avalanche.ica.page import drift_page  # matplotlib takes a second to load

        write_atomically(Path(out), drift_page(Path(model).resolve().name, estimator, found))
    return found
