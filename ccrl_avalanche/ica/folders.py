"""Folders of images as domains, for the commands. A folder is one domain, named after it."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.images import ENDINGS, ImageFiles, image_folders
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.data.tables import key

log = logging.getLogger(__name__)


def are_folders(names: Sequence[str | PathLike[str]], **options: Any) -> bool:
    """Whether these are folders of images, and not tables. `options` are those that only tables have."""
    folders, files = ([path for path in map(Path, names) if path.is_dir() == wanted] for wanted in (True, False))
    if single := [path for path in files if path.suffix.lower() in ENDINGS]:
        raise InputError(f"{single[0]} is one image; give its folder")
    if folders and files:
        raise InputError(f"{folders[0]} is a folder and {files[0]} is not; give folders of images or tables, not both")
    if folders and (given := [name for name, value in options.items() if value and value != "auto"]):
        raise InputError(f"--{given[0].replace('_', '-')} is for tables. With images, each folder is one domain")
    return bool(folders)


def by_label(names: Sequence[str | PathLike[str]]) -> dict[str, ImageFiles]:
    """Each folder's images under its name or, where two folders share that, its path."""
    found = {folder.resolve(): (folder, files) for name in names for folder, files in image_folders(Path(name)).items()}
    uses = Counter(key(full.name) for full in found)
    return {
        full.name if uses[key(full.name)] == 1 else folder.as_posix(): ImageFiles(files)
        for full, (folder, files) in found.items()
    }


@dataclass(frozen=True)
class Arrivals:
    images: ImageFiles
    labels: np.ndarray
    seen: dict[str, Any]
    """For each domain, its folders and the prints of its images, once these have been learned."""


def arrivals(
    names: Sequence[str | PathLike[str]],
    known: Collection[str] = (),
    seen: Mapping[str, Any] | None = None,
    label: str | None = None,
    replace: bool = False,
) -> Arrivals:
    """The images that the model has not had, with their domains. With `replace`, those domains start afresh."""
    records, spellings = dict(seen or {}), {key(one): one for one in known}
    folders = [(name, files, files.prints()) for name, files in by_label(names).items()]
    named = [label or _label(name, files, prints, records, replace) for name, files, prints in folders]
    named = [spellings.setdefault(key(one), one) for one in named]
    records = {one: record for one, record in records.items() if not (replace and one in named)}
    had = np.concatenate([np.zeros(0, np.int64), *(record["prints"] for record in records.values())])
    paths, labels = list[Path](), list[str]()
    for name, (_, files, prints) in zip(named, folders, strict=True):
        folder, new = files.paths[0].parent, ~np.isin(prints, had)
        if not new.all():
            log.warning("%s: skipped %d images that the model already has.", folder, (~new).sum())
        if not new.any():
            if replace:
                raise InputError(f"other domains have all the images that were to replace domain {name}")
            continue
        if name in known:
            verb = "replace those of" if replace else "join"
            log.warning("%s: %d images %s the known domain %s.", folder, new.sum(), verb, name)
        before = records.get(name, {"prints": had[:0], "folders": ()})
        records[name] = {
            "prints": np.r_[before["prints"], prints[new]],
            "folders": tuple(dict.fromkeys([*before["folders"], str(folder.resolve())])),
        }
        had, paths, labels = np.r_[had, prints[new]], [*paths, *compress(files.paths, new)], labels + [name] * new.sum()
    for name, count in Counter(labels).items():
        if count < FEWEST_ROWS and (replace or name not in known):
            raise InputError(f"the domain {name} has {count} images, and needs at least {FEWEST_ROWS}")
    return Arrivals(ImageFiles(paths), np.array(labels, dtype=object), records)


def _label(name: str, files: ImageFiles, prints: np.ndarray, records: Mapping[str, Any], replace: bool) -> str:
    """A known folder keeps its domain, even after a rename. Another folder of a known name is a new domain."""
    folder = files.paths[0].parent
    if home := next((one for one, record in records.items() if str(folder.resolve()) in record["folders"]), None):
        return home
    namesake = next((record for one, record in records.items() if key(one) == key(name)), None)
    if namesake is None or replace or np.isin(prints, namesake["prints"]).any():
        return name
    log.warning("%s is a new domain, named by its path. To add it to a known one, use --label.", folder)
    return folder.resolve().as_posix()
