"""From the text that names a strategy, stream, model or selection to its class, and to the source behind it."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Literal, Self

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.runs.source import Source

Kind = Literal["strategy", "stream", "model", "selection"]
GROUPS: dict[Kind, str] = {
    "strategy": "ccrl_bench.strategies",
    "stream": "ccrl_bench.streams",
    "model": "ccrl_bench.models",
    "selection": "ccrl_bench.selections",
}
COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[(]*[\])])")


@cache
def registered(kind: Kind) -> dict[str, str]:
    """Each installed name, with its `module:Class`."""
    found: dict[str, str] = {}
    for point in entry_points(group=GROUPS[kind]):
        if found.setdefault(point.name, point.value) != point.value:
            raise InputError(f"two packages register the {kind} {point.name}: {found[point.name]} and {point.value}")
    return dict(sorted(found.items()))


def installed_name(kind: Kind, text: str) -> str | None:
    """The name under which this name, `module:Class` or `module.Class` is installed, if it is."""
    spellings = ((name, (target, target.replace(":", "."))) for name, target in registered(kind).items())
    return next((name for name, others in spellings if name in (text, text.lower()) or text in others), None)


def split_options(kind: Kind, text: str) -> tuple[str, dict[str, str]]:
    parts = re.fullmatch(r"(.+\.py:\w+|[^\[\]]+?)\s*(?:\[(.*)\])?", text.strip())
    if parts is None:
        raise InputError(f"cannot read the {kind} {text!r}: write NAME or NAME[key=value,key=value]")
    options: dict[str, str] = {}
    for item in filter(str.strip, COMMA_OUTSIDE_BRACKETS.split(parts[2] or "")):
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value or key in options:
            raise InputError(f"cannot read {item.strip()!r} in {text}: give each option once, as key=value")
        options[key] = value
    return parts[1], options


@dataclass(frozen=True)
class Spec:
    """`NAME`, `module:Class` or `file.py:Class`, each with an optional `[key=value,…]`."""

    kind: Kind
    name: str
    options: dict[str, str]

    @classmethod
    def parse(cls, kind: Kind, text: str) -> Self:
        name, options = split_options(kind, text)
        if name.endswith(".py"):
            raise InputError(f"name the class too, as in {name}:MyClass")
        if ":" not in name and name not in registered(kind):
            if name.lower() not in registered(kind):
                raise unknown(kind, name, registered(kind))
            name = name.lower()
        return cls(kind, name, options)

    def source(self) -> Source:
        place, _ = self._target()
        packages = {re.split(r"[.:]", target)[0] for kind in GROUPS for target in registered(kind).values()}
        try:
            return Source(place, packages)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from error

    def load(self, source: Source | None = None) -> type:
        """The class, from the code as it is now, or as `source` has just found it."""
        (place, attribute), source = self._target(), source or self.source()
        try:
            module = source.load()
        except Exception as error:
            raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from error
        classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
        if not isinstance(found := getattr(module, attribute, None), type):
            raise unknown(f"class in {place}", attribute, classes)
        return found

    def _target(self) -> tuple[str, str]:
        place, _, attribute = registered(self.kind).get(self.name, self.name).rpartition(":")
        return place, attribute
