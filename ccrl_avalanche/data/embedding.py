"""A pretrained network that turns a photograph into a few hundred numbers.

Only its settings and safetensors weights are fetched and read, so none of its publisher's code can run.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from ccrl_avalanche.common.errors import InputError

FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
SIDE = 512
"""Such networks look at fewer pixels a side than this, so a larger photograph need not be decoded in full."""


@dataclass(frozen=True)
class Embedding:
    name: str
    """On the Hugging Face hub, or a folder's full path."""
    revision: str | None
    """The hub's commit. A folder has none."""
    digest: str
    """The SHA-256 of its files."""

    @classmethod
    def named(cls, name: str) -> Self:
        if Path(name).is_dir():
            return cls(str(folder := Path(name).resolve()), None, _digest(folder))
        folder = _fetched(name, None)
        return cls(name, folder.name, _digest(folder))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """From images of (height, width, 3) bytes, the network's pooled output."""
        prepare, network = _loaded(self)
        with torch.inference_mode():
            pixels = prepare(images=list(map(Image.fromarray, images)), return_tensors="pt")
            outputs = network(pixel_values=pixels["pixel_values"])
        return outputs.pooler_output.flatten(1).float().numpy()


@lru_cache(maxsize=1)
def _loaded(embedding: Embedding) -> tuple[Any, Any]:
    name, revision = embedding.name, embedding.revision
    folder = Path(name) if revision is None else _fetched(name, revision)
    if not folder.is_dir() or _digest(folder) != embedding.digest:
        raise InputError(f"the network {name} is gone, or is no longer the one that this model was fitted with")
    transformers = _library("transformers")
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()  # it would list the weights of a head that we do not use
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        prepare = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
        network, loading = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
        )
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{name} is no image network that loads without its own code: {error}") from error
    network = getattr(network, "vision_model", network).eval()
    if loading["missing_keys"] and getattr(network, "pooler", None) is not None:
        # A classifier's file lacks the pooler, which would be random. It reads the first token, so that stands in.
        network.pooler = _FirstToken()
    if missing := [key for key in loading["missing_keys"] if "pooler" not in key]:
        raise InputError(f"the network {name} lacks some weights, such as {missing[0]}")
    return prepare, network


class _FirstToken(torch.nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 0]


def _fetched(name: str, revision: str | None) -> Path:
    hub = _library("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(FILES), max_workers=1))
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is no folder, and could not be fetched from the model hub: {error}") from error


def _digest(folder: Path) -> str:
    files = sorted({file for pattern in FILES for file in folder.glob(pattern)})
    if not any(file.suffix == ".safetensors" for file in files):
        raise InputError(
            f"{folder} has no model.safetensors. Other kinds of weights can run code, so they are not read"
        )
    whole = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            whole.update(hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise InputError(
            "a pretrained network needs the extra named embed: pip install '.[embed]' in a clone"
        ) from None
