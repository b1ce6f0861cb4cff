"""The run folder: claiming one, and reading one back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import locked, read_json, require_own, write_json
from ccrl_avalanche.common.formats import EXACT_NUMBERS, FORMAT, require_format
from ccrl_avalanche.evaluation.transfer import score_matrix
from ccrl_avalanche.runs.component import is_transformer
from ccrl_avalanche.runs.options import REQUIRED, build, is_plain, signature
from ccrl_avalanche.runs.registry import Spec, installed_name, split_options

if TYPE_CHECKING:
    import pandas as pd

    from ccrl_avalanche.evaluation.graphs import Graphs
    from ccrl_avalanche.models.base import LatentModel

CONFIG, RESULT, METRICS, LATENTS = "config.json", "result.json", "metrics.csv", "latents.npz"
MODEL, CHECKPOINT, EVENTS = "model.safetensors", "checkpoint.safetensors", "tensorboard"
GRAPHS, FOUND_GRAPH, TRUE_GRAPH = "graphs.npz", "graph.graphml", "true_graph.graphml"


@contextmanager
def claim(folder: Path, identity: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or this same run's."""
    _check_free(folder, identity, details)  # before the lock too, so that a refusal leaves nothing behind
    with locked(folder):
        _check_free(folder, identity, details)
        if not (folder / CONFIG).exists():
            write_json(folder / CONFIG, {"format": FORMAT, **_as_json(details), **identity})
        yield


def recorded_compiling(folder: Path) -> bool | str:
    return _config(folder)["compiled"]


def record_compiling(folder: Path, asked: str, outcome: bool | str) -> None:
    """Keep `config.json` true to how the steps are taken."""
    config = _config(folder)
    if (config["settings"]["compile"], config["compiled"]) != (asked, outcome):
        config["settings"]["compile"], config["compiled"] = asked, outcome
        write_json(folder / CONFIG, config)


def _as_json(value: Any) -> Any:
    """What JSON cannot hold is there for people to read, as its `repr`."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else value if is_plain(value) else repr(value)


def _check_free(folder: Path, identity: Mapping[str, Any], details: Mapping[str, Any]) -> None:
    require_own(folder, CONFIG, "run")
    if not (folder / CONFIG).exists():
        return
    config = _config(folder)
    if config["format"] < FORMAT:
        raise InputError(f"{folder} holds a run of an earlier release, which load_run can open; choose another folder")
    # An unfinished run can go on either way, and a run that only tries to compile is content with either.
    only_tries = identity["compiled"] and details["settings"]["compile"] == "auto"
    if only_tries or config.get("compiled") == "partly" or not (folder / RESULT).exists():
        config["compiled"] = identity["compiled"]
    differences = [key for key, value in identity["resolved"].items() if config["resolved"].get(key) != value]
    differences = differences or [key for key, value in identity.items() if config.get(key) != value]
    if differences:
        raise InputError(f"{folder} holds another run (it differs in {', '.join(differences)}); choose another folder")


def _config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    if not isinstance(config, dict) or not isinstance(config.get("format"), int) or "settings" not in config:
        raise InputError(f"{folder / CONFIG} does not describe a run")
    require_format(folder, config["format"])
    return config


class Run(Mapping[str, float]):
    """A finished run. As a mapping it is `result.json`: `run["mcc"]`."""

    def __init__(self, folder: Path, model_class: type[LatentModel] | None = None) -> None:
        self.folder, self.model_class = folder.resolve(), model_class
        self.config = _config(folder)
        self.result: dict[str, float] = read_json(folder / RESULT)

    def __getitem__(self, name: str) -> float:
        return self.result[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.result)

    def __len__(self) -> int:
        return len(self.result)

    def __repr__(self) -> str:
        shown = ("mcc", "floor_mcc", "mcc_within", "floor_mcc_within")
        return f"Run({', '.join([str(self.folder), *(f'{k}={self[k]:.3f}' for k in shown if k in self)])})"

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every metric after every domain, in the columns `domain`, `metric` and `value`."""
        import pandas as pd

        return pd.read_csv(self.folder / METRICS, **EXACT_NUMBERS)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        """`mcc_within` of each domain, in the columns, after so many domains were learned, in the rows."""
        return score_matrix(self.metrics.pivot(index="domain", columns="metric", values="value"))

    @cached_property
    def latents(self) -> dict[str, np.ndarray]:
        """The estimated and true latents of the test rows, and each row's domain."""
        with np.load(self.folder / LATENTS) as arrays:
            return dict(arrays)

    @cached_property
    def graphs(self) -> Graphs | None:
        """The `true` graph, and the model's `effects` and `confidence`. None unless both offered a graph."""
        from ccrl_avalanche.evaluation.graphs import Graphs

        if not (self.folder / GRAPHS).exists():
            return None
        with np.load(self.folder / GRAPHS) as arrays:
            return Graphs(**arrays)

    @cached_property
    def model(self) -> LatentModel:
        """The trained model, on the CPU."""
        from ccrl_avalanche.common.seeding import seeded
        from ccrl_avalanche.common.state import load_state
        from ccrl_avalanche.models.storage import load_model_state

        (name, options), stored = (
            split_options("model", self.config["settings"]["model"]),
            self.config["arguments"]["model"],
        )
        if stored is None:
            raise InputError(f"the run was given a ready-made {name}, so how to rebuild it is unknown; pass a class")
        cls = self.model_class or _installed_model(name)
        if is_transformer(cls):
            raise InputError(f"the fitted {name} was not stored, since only pickle could store it")
        # An argument that was left at its default is left there again, unless that default has changed since.
        # Only the `repr` of a default such as a class was stored, so there the code has to be trusted.
        arguments = {
            key: stored[key]
            for key, option in signature(cls).items()
            if key in stored and (option.default is REQUIRED or _has_changed(option.default, stored[key]))
        }
        with seeded():
            model = build("model", name, cls, options, arguments)[0]
        return load_model_state(model, load_state(self.folder / MODEL)).eval()

    def encode(self, x: ArrayLike) -> np.ndarray:
        """Latents of new rows from any domain, the changing ones first."""
        import torch

        rows = np.array(x, dtype=np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.model.observations:
            raise InputError(f"x has shape {rows.shape}, but must be (rows, {self.model.observations})")
        if not np.isfinite(rows).all():
            raise InputError("x holds NaN or infinite values")
        if scaling := self.config["scaling"]:
            rows = (rows - scaling["centre"]) / scaling["spread"]
        with torch.no_grad():
            return self.model.encode(torch.from_numpy(rows).float()).numpy()


def _has_changed(default: Any, stored: Any) -> bool:
    return is_plain(default) and _as_json(default) != stored


def _installed_model(name: str) -> type:
    """Importing whatever a config.json names would let a downloaded folder run code."""
    if (installed := installed_name("model", name)) is None:
        raise InputError(f"{name} is not an installed model: call load_run(folder, model_class=...)")
    return Spec("model", installed, {}).load()


def load_run(folder: str | PathLike[str], model_class: type[LatentModel] | None = None) -> Run:
    """Open a finished run. A model that is not installed by name needs its class."""
    folder = Path(folder)
    if not (folder / RESULT).exists():
        state = "an unfinished run; repeat its command to finish it" if (folder / CONFIG).exists() else "no run"
        raise InputError(f"{folder} holds {state}")
    return Run(folder, model_class)
