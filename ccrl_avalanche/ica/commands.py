"""What `ccrl-bench fit`, `update` and the other commands for a model do, from files to files."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import locked, write_atomically
from ccrl_avalanche.common.graphml import write_graphml
from ccrl_avalanche.data.measurements import Part, read_parts
from ccrl_avalanche.data.seen import CorrectionError, Seen
from ccrl_avalanche.data.spans import Span
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.data.tables import key
from ccrl_avalanche.ica import folders, storage
from ccrl_avalanche.ica.batches import named, require_images, require_tables
from ccrl_avalanche.ica.diagnosis import Diagnosis
from ccrl_avalanche.ica.estimator import ContinualICA, column_names
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.options import FitSettings, WindowSettings
from ccrl_avalanche.ica.outputs import GRAPH, PAGE, check_graph, check_page
from ccrl_avalanche.ica.windows import Windows

log = logging.getLogger(__name__)

Name = str | PathLike[str]


def fit(*files: Name, out: Name, **settings: Any) -> ContinualICA:
    """Learn from tables or folders of images, and save the model in the new folder `out`.

    `settings` are the options of `ccrl-bench fit`: `domain`, `columns`, `latents`, `changing`, `memory`, `effort`,
    `structure`, `skip_incomplete`, `embed`, `seed`, `window`, `time`, `dates` and `zone`.
    """
    chosen = FitSettings.of(**settings)
    storage.check_free(Path(out), overwrite=False)
    if (windows := Windows.of(chosen)) and chosen.domain:
        raise InputError("give a domain column or a window, not both")
    model = ContinualICA(
        chosen.changing,
        n_latents=chosen.latents,
        memory=chosen.memory,
        effort=chosen.effort,
        structure=chosen.structure,
        embed=chosen.embed,
        random_state=chosen.seed,
    )
    for_tables = chosen.model_dump(include={"domain", "columns", "skip_incomplete", *WindowSettings.model_fields})
    if folders.are_folders(files, **for_tables | {"window": bool(windows)}):
        new = folders.arrivals(files)
        model.fit(new.images, domain=new.labels).sources_["seen"] = new.seen
        model.save(out)
        return model
    if chosen.embed:
        raise InputError("--embed is for folders of images")
    columns, parts = read_parts(files, chosen.columns, chosen.domain, **_reading(chosen.skip_incomplete, windows))
    seen = Seen(columns)
    try:
        parts = seen.admit(windows.parts(parts, seen) if windows else parts)
    except CorrectionError as error:
        raise InputError(f"{error}; give only one of the two exports") from None
    x, labels = _joined(parts, {})
    del parts
    model.fit(pd.DataFrame(x, columns=columns, copy=False), domain=labels)
    model.sources_ |= {"domain_column": chosen.domain, "open": not chosen.columns, "seen": seen.as_state()}
    if windows:
        log.info("Windows: %s.", listed(list(model.domains_)))
        model.sources_["windows"] = windows.as_state()
    model.save(out)
    return model


def update(
    model: Name,
    *files: Name,
    domain: str | None = None,
    label: str | None = None,
    skip_incomplete: bool = False,
    replace: bool = False,
    force: bool = False,
    **window: Any,
) -> ContinualICA:
    """Refit a stored model with the new rows of these files. If this fails or is killed, the model stays as it was.

    The domain column is the one given to `fit`, unless `domain` names another or `label` names one domain for all.
    With `replace`, the files take the place of their domains' earlier rows. With `force`, rows are learned although
    they look like a fault, like another source's data, or like corrections of rows that the model has.

    If the model was fitted to windows, the files are cut in the same way, and the last window goes on. `window`,
    `time`, `dates` and `zone` are as for `fit`.
    """
    folder = Path(model)
    chosen = WindowSettings.of(**window)
    if domain and label:
        raise InputError("give a domain column or a label, not both")
    if chosen.window and (domain or label):
        raise InputError("a window names the domains, so give no domain column or label with it")
    with storage.held(folder):
        estimator = ContinualICA.load(folder)
        if estimator.learner_.memory is None:
            raise InputError(f"{folder} came without its memory file, so it can transform but not be updated")
        if folders.are_folders(files, domain=domain, skip_incomplete=skip_incomplete, window=bool(chosen.window)):
            return _with_images(estimator, folder, files, label, replace)
        require_tables(estimator)
        windows = None if label or domain else Windows.of(chosen, estimator.sources_.get("windows"))
        if windows and replace and not Span.of(windows.span):
            raise InputError("these windows are not of the calendar, so name the one to replace with --label")
        column = None if label or windows else domain or estimator.sources_.get("domain_column")
        columns, parts = read_parts(
            files, known := column_names(estimator), column, with_new_columns=True, **_reading(skip_incomplete, windows)
        )
        added = [name for name in columns[len(known) :] if key(name) != key(estimator.sources_.get("domain_column"))]
        if added and not estimator.sources_.get("open"):
            log.warning("The model has no place for these columns, so they are not used: %s.", listed(added))
        used = [name in known or (name in added and estimator.sources_.get("open", False)) for name in columns]
        if not all(used):
            columns, parts = (
                list(compress(columns, used)),
                [dataclasses.replace(part, x=part.x[:, used]) for part in parts],
            )
        if label:
            parts = [dataclasses.replace(part, label=label, named_by_file=False) for part in parts]
        seen = Seen(columns, estimator.domains_, estimator.sources_["seen"])
        try:
            parts = windows.parts(parts, seen, force, partial(_continues, estimator)) if windows else parts
            parts = parts and seen.admit(parts, replacing=replace, force=force)
        except CorrectionError as error:
            raise InputError(
                f"{error}. To put it in that domain's place, use --replace, with --label if the file has another "
                "name. If they are other rows, use --force"
            ) from None
        if not parts:
            log.warning("There are no new rows, so the model is unchanged.")
            return estimator
        x, labels = _joined(parts, estimator.domains_, replace)
        files_of = {(part.label, part.path): None for part in parts}
        del parts
        try:
            estimator.partial_fit(named(estimator, x, columns), domain=labels, replace=replace, force=force)
        except InputError as error:
            raise InputError(f"{_blamed(list(files_of), str(error))}: {error}") from error
        estimator.sources_ = estimator.sources_ | {"seen": seen.as_state()}
        if windows:
            estimator.sources_["windows"] = windows.as_state()
        storage.write(estimator, folder, undoable=True)
    return estimator


def _with_images(
    estimator: ContinualICA, folder: Path, files: Sequence[Name], label: str | None, replace: bool
) -> ContinualICA:
    require_images(estimator)
    new = folders.arrivals(files, estimator.domains_, estimator.sources_["seen"], label, replace)
    if not len(new.images):
        log.warning("There are no new images, so the model is unchanged.")
        return estimator
    estimator.partial_fit(new.images, domain=new.labels, replace=replace).sources_["seen"] = new.seen
    storage.write(estimator, folder, undoable=True)
    return estimator


def name_latent(model: Name, latent: str, name: str) -> ContinualICA:
    """Give a stored model's changing latent a name, which follows it through updates. Nothing is refitted."""
    with storage.held(folder := Path(model)):
        estimator = ContinualICA.load(folder).name_latent(latent, name)
        storage.write(estimator, folder, undoable=True)
    return estimator


def rename_domain(model: Name, old: Any, new: Any) -> ContinualICA:
    """Give a stored model's domain another label. Its files still lead to it, and nothing is refitted."""
    with storage.held(folder := Path(model)):
        estimator = ContinualICA.load(folder)
        estimator.rename_domain(old, new)
        storage.write(estimator, folder, undoable=True)
    return estimator


def remove_domain(model: Name, *labels: Any) -> ContinualICA:
    """Delete these domains from a stored model, with all that it keeps of their rows, and refit on the others.

    It cannot be undone, and nor can an earlier update, since undoing would need those rows.
    """
    if not labels:
        raise InputError("name at least one domain to remove")
    with storage.held(folder := Path(model)):
        estimator = ContinualICA.load(folder).remove_domain(*labels)
        storage.write(estimator, folder)
    return estimator


def undo(model: Name) -> ContinualICA:
    """Put a stored model back as it was before its last update or rename. It goes back one step only."""
    with storage.held(folder := Path(model)):
        storage.undo(folder)
        return ContinualICA.load(folder)


def inspect(model: Name, *, out: Name | None = None) -> Diagnosis:
    """Judge a stored model, and write the page: by default `inspection.html` in its folder.

    A causal model's graph goes beside the page, as `graph.graphml`.
    """
    from ccrl_avalanche.ica.page import inspection_page  # matplotlib takes a second to load

    folder, page = Path(model), Path(model, PAGE) if out is None else Path(out)
    check_page(page)
    judged = _contents(folder)
    estimator = ContinualICA.load(folder)
    if is_causal := estimator.structure_ == "causal":
        check_graph(page, folder)
    diagnosis = estimator.diagnose()
    text = inspection_page(folder.resolve().name, estimator, diagnosis)
    with locked(folder) if page.parent.resolve() == folder.resolve() else nullcontext():
        if _contents(folder) != judged:
            raise InputError(f"{folder} changed while it was being inspected; inspect it again")
        write_atomically(page, text)
        if is_causal:
            names = estimator.get_feature_names_out()[: estimator.n_changing_]
            write_graphml(page.with_name(GRAPH), estimator.graph_, estimator.edge_probability_, list(names))
    return diagnosis


def _contents(folder: Path) -> bytes:
    return file.read_bytes() if (file := folder / storage.MODEL).is_file() else b""


def _reading(skip_incomplete: bool, windows: Windows | None) -> dict[str, Any]:
    """Options for `read_parts`."""
    timed = {"other": windows.clock.columns, "beside": windows.times} if windows else {}
    return {"gaps": "skip" if skip_incomplete else "keep", **timed}


def _continues(model: ContinualICA, label: str, x: np.ndarray) -> bool:
    """Whether the causes of these rows stand as they did in that domain."""
    if label not in model.domains_:
        return False
    columns = column_names(model)
    return not model.drift(named(model, x[:, : len(columns)], columns), since=label).latents["moved"].any()


def _joined(parts: Sequence[Part], known: dict[str, int], replace: bool = False) -> tuple[np.ndarray, np.ndarray]:
    before, counts = {key(label) for label in known}, Counter[str]()
    for part in parts:
        counts[key(part.label)] += len(part.x)
    for part in parts:
        is_known, count = key(part.label) in before, counts[key(part.label)]
        if (replace or not is_known) and count < FEWEST_ROWS:
            raise InputError(f"{part.path}: the domain {part.label} has {count} rows, and needs at least {FEWEST_ROWS}")
        if is_known:
            verb = "replace those of" if replace else "join"
            log.warning("%s: %d rows %s the known domain %s.", part.path, len(part.x), verb, part.label)
    if not counts.total():
        raise InputError(f"{parts[0].path} has no complete rows")
    labels = np.repeat(np.array([part.label for part in parts], dtype=object), [len(part.x) for part in parts])
    return np.concatenate([part.x for part in parts]), labels


def _blamed(sources: Sequence[tuple[str, Path]], message: str) -> str:
    """The files of the domain that the estimator's message names or, if it names none, of them all."""
    blamed = [label for label, _ in sources if re.search(rf"domain '?{re.escape(label)}(?!\w)", message)]
    longest = max(blamed, key=len, default=None)  # "site 1 east" also begins with "site 1"
    return listed(list(dict.fromkeys(path for label, path in sources if longest in (None, label))))
