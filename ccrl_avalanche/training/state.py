"""Python state as JSON and tensors, so that saving needs no pickle and loading runs no code."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.models.base import LatentModel


class Stateful:
    """Marks a helper class whose attributes may be saved as part of a plugin's state."""

    classes: ClassVar[dict[str, type]] = {}

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        cls.tag = tag or f"{cls.__module__}.{cls.__qualname__}"
        Stateful.classes[cls.tag] = cls


FORMAT_1_TAGS = {
    "ccrl_avalanche.factors.basis.Basis": "standardise",
    "ccrl_avalanche.factors.shifts.SparseShifts": "sparse_shifts",
    "ccrl_avalanche.fitting.memories.GeneratedRows": "generated_rows",
    "ccrl_avalanche.fitting.memories.StoredRows": "stored_rows",
    "ccrl_avalanche.training.memory.Memory": "memory",
}
"""Format 1 named a class by its module."""


class UnsavableError(TypeError):
    """State that would not come back the same."""


def model_state(model: LatentModel) -> dict[str, Any]:
    """Weights, which of them are frozen, and the plain attributes that training may have changed."""
    return {
        "weights": dict(model.state_dict()),
        "frozen": [name for name, parameter in model.named_parameters() if not parameter.requires_grad],
        "attributes": {name: value for name, value in vars(model).items() if type(value) in (bool, int, float, str)},
    }


def load_model_state(model: LatentModel, state: Mapping[str, Any]) -> LatentModel:
    model.__dict__.update({name: value for name, value in state["attributes"].items() if name in vars(model)})
    model.restore(state["weights"])
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name not in state["frozen"])
    return model.train(model.training)


class Packer:
    """Turns values into JSON trees that point into `tensors`. It refuses aliases, which loading would part."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.seen: dict[object, object] = {}

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is tuple:
            return {"tuple": [self.pack(item) for item in value]}
        if isinstance(value, np.generic):
            return {"scalar": self.pack(np.array(value))}
        self._claim(value)
        if kind is list:
            return [self.pack(item) for item in value]
        if kind is dict:
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if kind is Tensor and not value.requires_grad:
            self.tensors[key := str(len(self.tensors))] = value.cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": key, "on_cpu": value.is_cpu}
        if kind is np.ndarray and value.dtype.kind in "biuf":
            return {"array": self.pack(torch.from_numpy(value.copy()))}
        if kind is torch.Generator and value.device.type == "cpu":
            return {"torch_generator": self.pack(value.get_state())}
        if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            return {"numpy_generator": value.bit_generator.state}
        if isinstance(value, LatentModel):
            return {"model": self.pack(model_state(value))}
        if isinstance(value, Stateful):
            return {"object": value.tag, "vars": self.pack(vars(value))}
        raise UnsavableError(f"it holds a {kind.__name__}")

    def _claim(self, value: Any) -> None:
        identity: object = id(value)
        if isinstance(value, Tensor):
            if not value.numel():
                return
            identity = ("storage", value.untyped_storage().data_ptr())
        if identity in self.seen:
            raise UnsavableError(f"it holds a {type(value).__name__} that shares its data with other state")
        self.seen[identity] = value  # the reference keeps the address from being reused


def unpack(tree: Any, tensors: Mapping[str, Tensor], like: LatentModel | None = None) -> Any:
    """Undo `Packer.pack`. Copies of a model take their class and device from `like`."""

    def load(node: Any) -> Any:
        match node:
            case list():
                return [load(item) for item in node]
            case {"tuple": items}:
                return tuple(load(items))
            case {"dict": pairs}:
                return dict(load(pairs))
            case {"tensor": key, "on_cpu": on_cpu}:
                return tensors[key].to("cpu" if on_cpu or like is None else next(like.parameters()).device, copy=True)
            case {"array": inner}:
                return load(inner).numpy()
            case {"scalar": inner}:
                return load(inner)[()]
            case {"torch_generator": inner}:
                return torch.Generator().set_state(load(inner))
            case {"numpy_generator": state}:
                generator = np.random.default_rng()
                generator.bit_generator.state = state
                return generator
            case {"model": inner} if like is not None:
                return load_model_state(copy.deepcopy(like), load(inner))
            case {"object": name, "vars": inner}:
                made: Any = object.__new__(Stateful.classes[FORMAT_1_TAGS.get(name, name)])
                vars(made).update(load(inner))
                return made
        return node

    return load(tree)
