"""A model, and any copies of it that plugins hold, as state that can be saved."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ccrl_avalanche.common.state import Packer, load_state, save_state
from ccrl_avalanche.models.base import LatentModel


def model_state(model: LatentModel) -> dict[str, Any]:
    """Weights, which of them are frozen, and the plain attributes that training may have changed."""
    weights = model.state_dict().items()  # each is copied, since tied layers hold one tensor under two names
    return {
        "weights": {name: value.clone() if isinstance(value, Tensor) else value for name, value in weights},
        "frozen": [name for name, parameter in model.named_parameters() if not parameter.requires_grad],
        "attributes": {name: value for name, value in vars(model).items() if type(value) in (bool, int, float, str)},
    }


def load_model_state(model: LatentModel, state: Mapping[str, Any]) -> LatentModel:
    model.__dict__.update({name: value for name, value in state["attributes"].items() if name in vars(model)})
    model.restore(state["weights"])
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name not in state["frozen"])
    return model.train(model.training)


class ModelPacker(Packer):
    def pack_object(self, value: Any) -> Any:
        return (
            {"model": self.pack(model_state(value))} if isinstance(value, LatentModel) else super().pack_object(value)
        )


def save_with_models(path: Path, state: Any) -> None:
    """The file is private, since plugins' memories hold raw rows."""
    save_state(path, state, private=True, packer=ModelPacker())


def load_with_models(path: Path, like: LatentModel) -> Any:
    """Copies of a model take their class and device from `like`."""
    return load_state(path, next(like.parameters()).device, lambda state: load_model_state(copy.deepcopy(like), state))
