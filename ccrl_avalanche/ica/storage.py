"""A model folder: the model in one file, and its remembered rows in another that only the owner can read."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import locked, require_own
from ccrl_avalanche.common.formats import versions
from ccrl_avalanche.common.state import load_state, save_state
from ccrl_avalanche.ica import format1

MODEL, MEMORIES = "model.safetensors", "memory-*.safetensors"


def check_free(folder: Path, overwrite: bool) -> None:
    if not (folder / MODEL).exists():
        require_own(folder, MODEL, "model", leftovers=MEMORIES + "*")  # a first save that was killed leaves these
    elif overwrite:
        _load(folder)
    else:
        raise InputError(f"{folder} already holds a model; update it, or choose another folder")


@contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Hold a folder for a new model."""
    check_free(folder, overwrite)
    with locked(folder):
        check_free(folder, overwrite)
        yield


def write(estimator: Any, folder: Path, memory: bool = True) -> None:
    """The caller holds the lock. Replacing the model file is the one step that switches to the new memory too."""
    learner = estimator.learner_
    name = MEMORIES.replace("*", uuid.uuid4().hex[:12]) if memory and learner.memory is not None else None
    parameters = {
        key: value.item() if isinstance(value, np.generic) else value for key, value in estimator.get_params().items()
    }
    if not isinstance(parameters["random_state"], int):
        parameters["random_state"] = None  # the seed that was drawn from it is kept
    state = {
        "versions": dict(versions()),
        "parameters": parameters,  # for the next fit alone: `set_params` may have changed them since the last
        "learner": replace(learner, memory=None),
        "width": estimator.n_features_in_,
        "columns": [str(column) for column in getattr(estimator, "feature_names_in_", ())],
        "sources": estimator.sources_,
        "memory": name,
    }
    if name is not None:
        save_state(folder / name, learner.memory, private=True)
    save_state(folder / MODEL, state)
    for stale in folder.glob(MEMORIES + "*"):
        if stale.name != name:
            stale.unlink()


def read(cls: Any, folder: Path) -> Any:
    stored, memory = _load(folder), None
    is_format_1 = "learner" not in stored
    state = format1.migrate_model(stored) if is_format_1 else stored
    if state["memory"] is not None and os.access(path := folder / Path(state["memory"]).name, os.R_OK):
        memory = format1.migrate_memory(load_state(path)) if is_format_1 else load_state(path)
    estimator = cls(**state["parameters"])
    estimator.learner_ = replace(state["learner"], memory=memory)
    estimator.n_features_in_, estimator.sources_ = state["width"], state["sources"]
    if state["columns"]:
        estimator.feature_names_in_ = np.array(state["columns"], dtype=object)
    return estimator


def _load(folder: Path) -> dict[str, Any]:
    if not (folder / MODEL).is_file():
        raise InputError(f"{folder} holds no model: give the folder that fit wrote")
    state = load_state(folder / MODEL)
    if not isinstance(state, dict) or "parameters" not in state:
        raise InputError(f"{folder} holds no model that fit wrote; for a run's model, use load_run")
    return state
