"""A model folder: the model in one file, and all that tells of single rows in another that only the owner can read.

The model file names its memory file and holds that file's checksum. So replacing the model file is the one step that
switches both, and a kill at any moment leaves the old pair or the new.

An estimator's `sources_` holds the `domain_column` or the `windows` given to `fit`, the latents' `names`, how it reads
`images`, and under
`seen` a record for each domain of the rows and files that it has had.
"""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import PARTIAL, locked, require_own
from ccrl_avalanche.common.formats import versions
from ccrl_avalanche.common.state import foreign, load_state, reading, save_state
from ccrl_avalanche.ica import format1
from ccrl_avalanche.ica.monitor.baseline import Baseline
from ccrl_avalanche.ica.outputs import delete_pages

MODEL = "model.safetensors"
MEMORY = re.compile(rf"memory-[0-9a-f]{{12}}\.safetensors({re.escape(PARTIAL)})?")
LEAST_INSIDE = 0.5
"""Nine in ten of a model's own rows lie between the outer quantiles of its summary. Under this share, they are not."""


class Snapshot(NamedTuple):
    """A model at one moment, as what is stored of it."""

    public: dict[str, Any]
    private: dict[str, Any] | None
    """None for a model without its memory."""


def check_free(folder: Path, overwrite: bool) -> None:
    if not (folder / MODEL).exists():
        require_own(folder, MODEL, "model", [file.name for file in _memories(folder)])  # a killed first save's
    elif overwrite:
        _load_model(folder)
    else:
        raise InputError(f"{folder} already holds a model; update it, or choose another folder")


@contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Hold a folder for a new model."""
    check_free(folder, overwrite)
    with locked(folder):
        check_free(folder, overwrite)
        yield


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Hold the folder of a model that is to be changed."""
    _load_model(folder)  # before the lock makes a folder of a misspelt name
    with locked(folder):
        name = _load_model(folder)["memory"]
        if name is not None and (folder / name).exists():
            if not os.access(folder / name, os.R_OK):
                raise InputError(f"only the owner of {folder / name} can change this model")
            _load(folder)  # so that nothing is deleted unless the model has the memory that it needs
            _delete_memories(folder, keep=name)  # a removal that was killed may have left its rows in one
        yield


def read(cls: Any, folder: Path) -> Any:
    public, private = _load(folder)
    with reading(folder / MODEL):
        estimator = cls(**public["parameters"])
        estimator.learner_ = replace(public["learner"], memory=private and private["memory"])
        estimator.baseline_ = public.get("baseline")
        estimator.n_features_in_ = public["width"]
        estimator.sources_ = public["sources"] | {"seen": private["seen"] if private else {}}
    if public["columns"]:
        estimator.feature_names_in_ = np.array(public["columns"], dtype=object)
    return estimator


def write(estimator: Any, folder: Path, memory: bool = True, *, undoable: bool = False) -> None:
    """The caller holds the lock. If `undoable`, the model that is there now is kept inside the new memory file."""
    public, private = _snapshot(estimator)
    if undoable and private is not None:
        was = _load(folder)  # read anew, since the estimator shares arrays with what it was
        private["previous"] = was.private and (was.public, was.private | {"previous": None})
    _store(folder, Snapshot(public, private if memory else None))


def undo(folder: Path) -> None:
    """The caller holds the lock."""
    if (private := _load(folder).private) is None:
        raise InputError(f"{folder} came without its memory file, which holds what undo needs")
    if private["previous"] is None:
        raise InputError(f"{folder} has nothing to undo: only the last change can be, if it was an update or a rename")
    _store(folder, Snapshot(*private["previous"]))


def _snapshot(estimator: Any) -> Snapshot:
    learner, sources = estimator.learner_, dict(estimator.sources_)
    seen = {label: record for label, record in sources.pop("seen", {}).items() if label in estimator.domains_}
    parameters = {
        key: value.item() if isinstance(value, np.generic) else value for key, value in estimator.get_params().items()
    }
    parameters["embed"] = parameters["embed"] and str(parameters["embed"])
    if not isinstance(parameters["random_state"], int):
        parameters["random_state"] = None  # the seed that was drawn from it is kept
    public = {
        "versions": dict(versions()),
        "parameters": parameters,  # for the next fit alone: `set_params` may have changed them since the last
        "learner": replace(learner, memory=None),
        "baseline": estimator.baseline_ or (Baseline.of(learner) if learner.memory else None),
        "width": estimator.n_features_in_,
        "columns": [str(column) for column in getattr(estimator, "feature_names_in_", ())],
        "sources": sources,
    }
    return Snapshot(public, None if learner.memory is None else _private(learner.memory, seen))


def _private(memory: Any, seen: Mapping[str, Any]) -> dict[str, Any]:
    return {"memory": memory, "seen": seen, "previous": None}


def _store(folder: Path, snapshot: Snapshot) -> None:
    name = checksum = None
    if snapshot.private is not None:
        name = f"memory-{uuid.uuid4().hex[:12]}.safetensors"
        checksum = save_state(folder / name, snapshot.private, private=True)
    delete_pages(folder)
    save_state(folder / MODEL, snapshot.public | {"memory": name, "memory_checksum": checksum})
    _delete_memories(folder, keep=name)


def _load(folder: Path) -> Snapshot:
    """A reader takes no lock, so if an update deletes the memory file under it, it starts again."""
    state = _load_model(folder)
    try:
        return _with_memory(folder, state)
    except (InputError, FileNotFoundError):
        if _load_model(folder)["memory"] == state["memory"]:
            raise
    return _load(folder)


def _load_model(folder: Path) -> dict[str, Any]:
    if not (folder / MODEL).is_file():
        raise InputError(f"{folder} holds no model: give the folder that fit wrote")
    state = load_state(folder / MODEL)
    if not isinstance(state, dict) or "parameters" not in state:
        raise InputError(f"{folder / MODEL} is no model that fit wrote; for a run's model, use load_run")
    with reading(folder / MODEL):
        return state | {"memory": state["memory"] and Path(state["memory"]).name}


def _with_memory(folder: Path, state: dict[str, Any]) -> Snapshot:
    path = state["memory"] and folder / state["memory"]
    if path and not path.exists() and (others := [one for one in _memories(folder) if one.suffix != PARTIAL]):
        raise foreign(others[0])
    path = path if path and os.access(path, os.R_OK) else None
    if "learner" not in state:
        return _from_format_1(folder, state, path)
    return Snapshot(state, path and load_state(path, checksum=state["memory_checksum"]))


def _from_format_1(folder: Path, state: dict[str, Any], path: Path | None) -> Snapshot:
    """It had no checksums, and kept a digest of each input in the model file."""
    with reading(folder / MODEL):
        public, seen = format1.migrate_model(state), dict[str, Any]()
        public["sources"] = dict(public["sources"])
        for digest, label in public["sources"].pop("seen", {}).items():
            seen[label] = {"digests": (*seen.get(label, {}).get("digests", ()), digest)}
    if path is None:
        return Snapshot(public, None)
    with reading(path):
        memory = load_state(path)
        if not _is_its_memory(memory, state["fitted"], public["learner"].representation):
            raise foreign(path)
        return Snapshot(public, _private(format1.migrate_memory(memory), seen))


def _is_its_memory(memory: Mapping[str, Any], fitted: Mapping[str, Any], representation: Any) -> bool:
    """For format 1: whether it has the model's domains and columns, and rows that lie where its summary says."""
    if list(memory) != list(fitted["domains_"]):
        return False
    inside = []
    for position, (label, sides) in enumerate(memory.items()):
        rows = np.concatenate([side.numpy() for side in sides])
        if len(rows) > fitted["domains_"][label] or rows.shape[1] != fitted["n_features_in_"]:
            return False
        if not np.isfinite(rows).all():
            raise ValueError("it holds values that are not finite")
        latents, quantiles = representation.encode(rows), fitted["summary_"]["quantiles"][:, position]
        inside.append(np.isclose(latents, latents.clip(quantiles[:, 0], quantiles[:, -1]), atol=1e-3))
    return bool(np.concatenate(inside).mean() >= LEAST_INSIDE)


def _memories(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("memory-*") if MEMORY.fullmatch(file.name))


def _delete_memories(folder: Path, keep: str | None) -> None:
    for file in _memories(folder):
        if file.name != keep:
            file.unlink()
