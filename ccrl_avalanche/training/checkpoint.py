"""Everything that training carries from one domain to the next, in one safetensors file.

The global random generators are not in it: they are seeded anew at each domain.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.files import write_atomically
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.training.state import Packer, UnsavableError, load_model_state, model_state, unpack
from ccrl_avalanche.training.template import Trainer


def save_state(path: Path, state: Any, *, private: bool = False) -> None:
    packer = Packer()
    tree = json.dumps(packer.pack(state))
    write_atomically(path, safetensors.torch.save(packer.tensors, {"state": tree}), private=private)


def load_state(path: Path, like: LatentModel | None = None) -> Any:
    try:
        with safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return unpack(json.loads(file.metadata()["state"]), tensors, like)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not one of ours: {error}") from error


def training_state(trainer: Trainer, plugins: Sequence[Any]) -> dict[str, Any]:
    """The state between two domains. Raises `UnsavableError`, naming the plugin, if it would not come back whole."""
    optimizer, named = trainer.optimizer, trainer.model.named_parameters()
    state = {
        "model": model_state(trainer.model),
        "moments": {
            name: dict(optimizer.state[parameter]) for name, parameter in named if parameter in optimizer.state
        },
        "optimizer": {key: value for key, value in optimizer.param_groups[0].items() if key != "params"},
        "clock": vars(trainer.clock),
        "epochs": trainer.train_epochs,
        "batch_size": trainer.train_mb_size,
        "seconds": trainer.seconds,
    }
    trial = Packer()
    trial.pack(state)
    trial.seen[id(trainer.model)] = trainer.model
    for plugin in plugins:
        try:
            trial.pack(vars(plugin))
        except UnsavableError as error:
            raise UnsavableError(f"the state of {type(plugin).__name__} cannot be saved: {error}") from None
    if len(optimizer.param_groups) > 1:
        raise UnsavableError("the state of an optimiser with several parameter groups cannot be saved")
    return state | {"plugins": [vars(plugin) for plugin in plugins]}


def load_training_state(trainer: Trainer, plugins: Sequence[Any], state: dict[str, Any]) -> None:
    parameters = dict(load_model_state(trainer.model, state["model"]).named_parameters())
    trainer.optimizer.param_groups[0].update(state["optimizer"], params=list(parameters.values()))
    trainer.make_optimizer()  # or the template would take this for its first domain, and clear the moments
    trainer.optimizer.state.update({parameters[name]: moments for name, moments in state["moments"].items()})
    trainer.clock.__dict__.update(state["clock"])
    trainer.train_epochs, trainer.train_mb_size = state["epochs"], state["batch_size"]
    trainer.seconds = state["seconds"]
    for plugin, saved in zip(plugins, state["plugins"], strict=True):
        vars(plugin).clear()
        vars(plugin).update(saved)
