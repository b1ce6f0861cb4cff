"""A model folder: the model in one file, and its remembered rows in another that only the owner can read."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.experiments.provenance import versions
from ccrl_avalanche.factors.encoder import Encoder
from ccrl_avalanche.files import locked, require_format, require_own
from ccrl_avalanche.fitting.sample import Split
from ccrl_avalanche.training.checkpoint import load_state, save_state
from ccrl_avalanche.training.seeding import seeded

FORMAT = 2
MODEL, MEMORIES = "model.safetensors", "memory-*.safetensors"
FITTED = ("n_features_in_", "n_changing_", "n_latents_", "domains_", "seed_", "sources_", "basis_", "summary_")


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
    name = MEMORIES.replace("*", uuid.uuid4().hex[:12]) if memory and estimator.memory_ is not None else None
    parameters = {
        key: value.item() if isinstance(value, np.generic) else value for key, value in estimator.get_params().items()
    }
    if not isinstance(parameters["random_state"], int):
        parameters["random_state"] = None  # the seed that was drawn from it is kept
    state = {
        "format": FORMAT,
        "versions": dict(versions()),
        "parameters": parameters,
        "fitted": {attribute: getattr(estimator, attribute) for attribute in FITTED},
        "columns": [str(column) for column in getattr(estimator, "feature_names_in_", ())],
        "flow": dict(estimator.encoder_.flow.state_dict()),
        "shifts": estimator.encoder_.shifts,
        "linear": estimator.encoder_.linear,
        "memory": name,
    }
    if name is not None:
        save_state(folder / name, {label: tuple(rows) for label, rows in estimator.memory_.items()}, private=True)
    save_state(folder / MODEL, state)
    for stale in folder.glob(MEMORIES + "*"):
        if stale.name != name:
            stale.unlink()


def read(cls: Any, folder: Path) -> Any:
    state = _load(folder)
    estimator = cls(**state["parameters"])
    vars(estimator).update({attribute: state["fitted"][attribute] for attribute in FITTED}, memory_=None)
    if state["columns"]:
        estimator.feature_names_in_ = np.array(state["columns"], dtype=object)
    with seeded():
        estimator.encoder_ = Encoder(estimator.new_flow(), state["shifts"], state["linear"])
    estimator.encoder_.flow.restore(state["flow"])
    if state["memory"] is not None and os.access(memory := folder / Path(state["memory"]).name, os.R_OK):
        estimator.memory_ = {label: Split(*rows) for label, rows in load_state(memory).items()}
    return estimator


def _load(folder: Path) -> dict[str, Any]:
    if not (folder / MODEL).is_file():
        raise InputError(f"{folder} holds no model: give the folder that fit wrote")
    state = load_state(folder / MODEL)
    if not isinstance(state, dict) or "format" not in state:
        raise InputError(f"{folder} holds no model that fit wrote; for a run's model, use load_run")
    require_format(folder, state["format"], FORMAT)
    return state
