"""A strategy, stream or model as a run is given it: as text, as a class, or as a ready-made object."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ccrl_avalanche.runs.options import build, choose, differs, is_plain, signature
from ccrl_avalanche.runs.registry import Kind, Spec, installed_name
from ccrl_avalanche.runs.source import Source


def text_of(given: Any) -> str:
    """A class or object is named with its module, so that it never passes for an installed name."""
    named = given if hasattr(given, "__name__") else type(given)
    return given if isinstance(given, str) else f"{named.__module__}.{named.__name__}"


class Component:
    """`supplied` holds the values that the run offers to a constructor, such as `memory` or `latents`."""

    def __init__(self, kind: Kind, given: Any) -> None:
        self.kind, self.given = kind, given
        self.spec = Spec.parse(kind, given) if isinstance(given, str) else None
        self.options = self.spec.options if self.spec else {}
        self.is_ready_made = not isinstance(given, str | type)

    @cached_property
    def source(self) -> Source | None:
        """None if its code cannot be told from its name."""
        return self.spec.source() if self.spec and not self.spec.name.startswith("__main__:") else None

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
            key: arguments[key] for key in typed if key in supplied or differs(arguments[key], known[key].default)
        }
        return repr((self.name, self.source and self.source.digest, options))

    @property
    def _label(self) -> str:
        return self.spec.name if self.spec else self.cls.__name__
