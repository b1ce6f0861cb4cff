"""A run before any training: its settings, data and identity. Nothing here imports PyTorch."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from ccrl_avalanche.data.stream import Domain, Stream
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.experiments.arrival import Data
from ccrl_avalanche.experiments.options import build
from ccrl_avalanche.experiments.provenance import compiler_found, source_digest, versions
from ccrl_avalanche.experiments.registry import Kind, Spec
from ccrl_avalanche.experiments.settings import FILES, Settings


class Job:
    """Takes what `run` takes. A strategy, stream or model may be text or, from Python, a class or an object."""

    def __init__(
        self, strategy: Any, stream: Any = "files", model: Any = "vae", *, like: "Job | None" = None, **values: Any
    ) -> None:
        several = list(strategy) if isinstance(strategy, list | tuple) else [strategy]
        given = Settings.of(strategy=[_name(s) for s in several], stream=_name(stream), model=_name(model), **values)
        self.strategies = [_parse("strategy", one) for one in several]
        self.stream, self.model = _parse("stream", stream), _parse("model", model)
        self.data_key = given.data_key
        self.data: Data = like.data if like and like.data_key == self.data_key else _data(self.stream, given)
        self.domains = self.data.domains
        self.settings = self.data.complete(given)

    @classmethod
    def many(cls, runs: Iterable[Mapping[str, Any]]) -> Iterator["Job"]:
        """Neighbours on the same data generate it once."""
        job = None
        for values in runs:
            yield (job := cls(**values, like=job))

    @property
    def from_text(self) -> bool:
        """Whether the settings say all there is to know. A Python object could hold anything."""
        return all(isinstance(part, Spec) for part in (*self.strategies, self.stream, self.model))

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Two jobs with the same identity give the same numbers."""
        specs = [part for part in (*self.strategies, self.stream, self.model) if isinstance(part, Spec)]
        return {
            "settings": self.settings.model_dump(mode="json"),
            "versions": versions(),
            "data": self.data.digest,
            "source": source_digest(place for spec in specs for place in spec.sources()),
            "compiler": compiler_found(),
            "objects": None if self.from_text else uuid.uuid4().hex,
        }

    @property
    def name(self) -> str:
        """A folder name that differs whenever the identity does."""
        s = self.settings
        words = [re.split(r"[:.]", text.partition("[")[0])[-1] for text in (*s.strategy, s.model, s.stream)]
        digest = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:10]
        return re.sub(r"[^\w-]", "_", "-".join(words))[:120] + f"-seed{s.seed}-{digest}"


def load_stream(stream: Any = "files", **settings: Any) -> list[Domain]:
    """The domains that a run with these settings would get, as arrays, in their order of arrival."""
    return Job("naive", stream, **settings).domains


def make(kind: Kind, part: Any, supplied: Mapping[str, Any]) -> tuple[Any, dict[str, Any] | None]:
    """The object for a spec or class, with its arguments. An object is its own, and its arguments are unknown."""
    if isinstance(part, Spec):
        return build(kind, part.name, part.load(), part.options, supplied)
    return build(kind, part.__name__, part, {}, supplied) if isinstance(part, type) else (part, None)


def _name(part: Any) -> str:
    """A class or object is named with its module, so that it never passes for an installed name."""
    named = part if hasattr(part, "__name__") else type(part)
    return part if isinstance(part, str) else f"{named.__module__}.{named.__name__}"


def _parse(kind: Kind, part: Any) -> Any:
    return Spec.parse(kind, part) if isinstance(part, str) else part


def _data(part: Any, settings: Settings) -> Data:
    supplied = settings.model_dump(include={"latents", "changing", *FILES}) | {"seed": settings.stream_seed}
    stream, arguments = make("stream", part, supplied)
    if not isinstance(stream, Stream):
        raise InputError(f"{settings.stream} is not a stream: derive it from ccrl_avalanche.Stream")
    return Data.of(stream, arguments, settings)
