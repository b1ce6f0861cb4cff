"""Python state as JSON and tensors in one safetensors file, so that saving needs no pickle and loading runs no code."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ccrl_avalanche.common.checksum import BLANK, FIELD, checksum_in, sealed
from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import write_atomically
from ccrl_avalanche.common.formats import FORMAT, require_format

LENGTH_BYTES = 8
"""A safetensors file starts with the length of its header, in this many bytes."""


class Stateful:
    """Marks a class whose attributes can be stored, as in `class Memory(Stateful, tag="memory")`.

    A file names the class by its tag, so the class may move, but a released tag must never change. A user's subclass
    with no tag goes by its module and name, which is enough to resume a run.
    """

    classes: ClassVar[dict[str, type]] = {}
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        cls.tag = tag or f"{cls.__module__}.{cls.__qualname__}"
        Stateful.classes[cls.tag] = cls


def revived(cls: type, attributes: Mapping[str, Any]) -> Any:
    """An object with these attributes, made without its constructor."""
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made


class UnsavableError(TypeError):
    """State that would not come back the same."""


def save_state(path: Path, state: Any, *, private: bool = False, packer: Packer | None = None) -> str:
    """Return the file's checksum."""
    packer = packer or Packer()
    # One entry, because safetensors writes several in any order, and equal states should give equal bytes.
    tree = json.dumps({FIELD: BLANK, "format": FORMAT, "state": packer.pack(state)})
    content, checksum = sealed(safetensors.torch.save(packer.tensors, {"state": tree}))
    write_atomically(path, content, private=private)
    return checksum


def load_state(
    path: Path, device: Any = "cpu", to_model: Callable[[Any], Any] | None = None, *, checksum: str | None = None
) -> Any:
    """Tensors that were on an accelerator go to `device`. `to_model` makes a model of each stored copy of one.

    With a `checksum`, only the file for which `save_state` returned it is accepted.

    Format 1 named classes by modules that have moved. Its objects come as dicts of their attributes, for a migration.
    """
    content = path.read_bytes()
    with reading(path):
        header = json.loads(content[LENGTH_BYTES : LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")])
        tree, found = json.loads(header["__metadata__"]["state"]), checksum_in(content)
        # Format 1 had no checksum. It is known by its whole shape, which no damage to a later file comes near.
        if is_format_1 := list(tree) == ["dict"]:
            tree = {"format": 1, "state": tree}
        elif found is None:
            raise InputError(f"{path} is damaged: its content does not match its checksum")
        if checksum not in (None, found):
            raise foreign(path)
        require_format(path, tree["format"])
        return _unpack(tree["state"], safetensors.torch.load(content), not is_format_1, device, to_model)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the file for whatever its content makes go wrong."""
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not one of ours: {error}") from error


def foreign(path: Path) -> InputError:
    return InputError(
        f"{path} belongs to another model, or to another state of this one; put back the file that was saved with "
        "the model, or move this one away to use the model without updates"
    )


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
        return self.pack_object(value)

    def pack_object(self, value: Any) -> Any:
        if isinstance(value, Stateful):
            return {"object": value.tag, "vars": self.pack(vars(value))}
        raise UnsavableError(f"it holds a {type(value).__name__}")

    def _claim(self, value: Any) -> None:
        identity: object = id(value)
        if isinstance(value, Tensor):
            if not value.numel():
                return
            identity = ("storage", value.untyped_storage().data_ptr())
        if identity in self.seen:
            raise UnsavableError(f"it holds a {type(value).__name__} that shares its data with other state")
        self.seen[identity] = value  # the reference keeps the address from being reused


def _unpack(
    tree: Any, tensors: Mapping[str, Tensor], tagged: bool, device: Any, to_model: Callable[[Any], Any] | None
) -> Any:
    def load(node: Any) -> Any:
        match node:
            case list():
                return [load(item) for item in node]
            case {"tuple": items}:
                return tuple(load(items))
            case {"dict": pairs}:
                return dict(load(pairs))
            case {"tensor": key, "on_cpu": on_cpu}:
                return tensors[key].to("cpu" if on_cpu else device, copy=True)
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
            case {"model": inner}:
                return to_model(load(inner)) if to_model else load(inner)
            case {"object": tag, "vars": inner}:
                return revived(Stateful.classes[tag], load(inner)) if tagged else load(inner)
        return node

    return load(tree)
