"""A file's rows, in the batches that `drift` and `transform --like` judge one by one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.tables import Table
from ccrl_avalanche.ica.estimator import ContinualICA, column_names
from ccrl_avalanche.ica.options import BatchSettings
from ccrl_avalanche.ica.windows import Windows


def require_images(model: ContinualICA) -> None:
    if "images" not in model.sources_:
        raise InputError("this model was fitted to a table, so give it files, and not folders")


def require_tables(model: ContinualICA) -> None:
    if "images" in model.sources_:
        raise InputError("this model was fitted to images, so give it folders of PNG or JPEG files")


def read_table(model: ContinualICA, file: Path, chosen: BatchSettings, text: Sequence[str] = ()) -> Table:
    require_tables(model)
    domain = chosen.domain or model.sources_.get("domain_column")
    return Table.read(file, [*text, *([domain] if domain and domain not in text else [])], column_names(model))


def batches_of(model: ContinualICA, table: Table, x: np.ndarray, chosen: BatchSettings) -> dict[str, np.ndarray]:
    """The positions of each batch's rows. A file is split as the model's were, if it has the column for that.

    A file that is not split is one batch, with the label "".
    """
    whole, domain = {"": np.arange(len(x))}, model.sources_.get("domain_column")
    if sum(map(bool, (chosen.domain, chosen.window, chosen.whole))) > 1:
        raise InputError("give only one of --domain, --window and --whole")
    if chosen.whole:
        return whole
    if chosen.domain or (domain and not chosen.window and table.has(domain)):
        return table.groups(str(chosen.domain or domain))
    windows = Windows.of(chosen, model.sources_.get("windows"))
    if windows is None:
        return whole
    if not chosen.time and not all(map(table.has, windows.clock.columns)):
        windows.clock = replace(windows.clock, columns=()).found_in(table, column_names(model))
        if not windows.clock.columns and not chosen.window:
            return whole
    windows = replace(windows, rows=0, last=None)
    return windows.cut(x, windows.times(table, column_names(model)))


def named(model: ContinualICA, x: np.ndarray, columns: Sequence[str], index: Any = None) -> Any:
    """The rows in the form that the model was fitted to."""
    return pd.DataFrame(x, index, list(columns), copy=False) if hasattr(model, "feature_names_in_") else x
