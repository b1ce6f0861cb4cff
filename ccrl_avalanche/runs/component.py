"""A strategy, stream or model as a run is given it: as text, as a class, or as a ready-made object."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ccrl_avalanche.runs.options import build, choose, differs, is_plain, signature
from ccrl_avalanche.runs.registry import Kind, Spec, installed_name
from ccrl_avalanche.runs.settings import Settings
from ccrl_avalanche.runs.source import Source


class Named(str):
    """A class or object under a name, so that it can stand in a comparison's grid. No other has its `token`."""

    given: Any
    token: str

    @classmethod
    def of(cls, name: str, given: Any) -> Named:
        named = cls(name)
        named.given, named.token = given, uuid.uuid4().hex
        return named


def is_transformer(cls: type) -> bool:
    """Whether it has scikit-learn's interface, and is none of our own models."""
    return hasattr(cls, "fit") and hasattr(cls, "transform") and not hasattr(cls, "loss_terms")


def text_of(given: Any) -> str:
    """A class or object is named with its module, so that it never passes for an installed name."""
    named = given if hasattr(given, "__name__") else type(given)
    return given if isinstance(given, str) else f"{named.__module__}.{named.__name__}"


class Component:
    """`supplied` holds the values that the run offers to a constructor, such as `memory` or `latents`."""

    def __init__(self, kind: Kind, given: Any) -> None:
        given, token = (given.given, given.token) if isinstance(given, Named) else (given, uuid.uuid4().hex)
        self.kind, self.given, self._token = kind, given, token
        self.spec = Spec.parse(kind, given) if isinstance(given, str) else None
        self.options = self.spec.options if self.spec else {}
        self.is_ready_made = not isinstance(given, str | type)

    @cached_property
    def source(self) -> Source | None:
        """None if its code cannot be told from its name."""
        return self.spec.source() if self.spec and not self.spec.name.startswith("__main__:") else None

    @property
    def token(self) -> str | None:
        """Tells apart those with no source, which could hold anything."""
        return None if self.source else self._token

    @cached_property
    def cls(self) -> type:
        if self.spec is not None:
            return self.spec.load(self.source)
        return type(self.given) if self.is_ready_made else self.given

    @property
    def name(self) -> str:
        """Its installed name, however that was reached, or else the name that its file or module gives it."""
        text = self.spec.name if self.spec else f"{self.cls.__module__}:{self.cls.__name__}"
        return installed_name(self.kind, text) or text.rpartition(":")[2]

    def make(self, supplied: Mapping[str, Any]) -> tuple[Any, dict[str, Any] | None]:
        """The object, with its arguments. Those of a ready-made one are unknown."""
        return (
            (self.given, None)
            if self.is_ready_made
            else build(self.kind, self._label, self.cls, self.options, supplied)
        )

    def reads(self, setting: str) -> bool:
        """Whether the run's value of this setting reaches its constructor."""
        return not self.is_ready_made and setting in signature(self.cls) and setting not in self.options

    def arguments(self, supplied: Mapping[str, Any]) -> dict[str, Any]:
        """What its constructor would get, however that was spelt. A default that JSON cannot hold is left out."""
        if self.is_ready_made:
            return {}
        chosen, resolved = choose(self.kind, self._label, self.cls, self.options, supplied), {}
        for key, option in signature(self.cls).items():
            if key in chosen and differs(chosen[key], option.default):
                resolved[key] = chosen[key] if is_plain(chosen[key]) else self.options.get(key, repr(chosen[key]))
            elif is_plain(option.default):
                resolved[key] = option.default
        return resolved

    def meaning(self, supplied: Mapping[str, Any]) -> str:
        """Text that is equal for two components just when they would be the same in every run."""
        arguments, known = self.arguments(supplied), signature(self.cls)
        typed = [key for key in known if key in self.options and key in arguments]
        options = {
            key: arguments[key]
            for key in typed
            if (key in supplied and key in Settings.model_fields)
            or differs(arguments[key], supplied.get(key, known[key].default))
        }
        return repr((self.name, self.source.digest if self.source else self.token, options))

    @property
    def _label(self) -> str:
        return self.spec.name if self.spec else self.cls.__name__
