"""From the text that names a strategy, stream or model to its class, and to the source behind it."""

import hashlib
import re
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Literal, Self

from ccrl_avalanche.errors import InputError, unknown

Kind = Literal["strategy", "stream", "model"]
GROUPS: dict[Kind, str] = {
    "strategy": "ccrl_bench.strategies",
    "stream": "ccrl_bench.streams",
    "model": "ccrl_bench.models",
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


@dataclass(frozen=True)
class Spec:
    """`NAME`, `module:Class` or `file.py:Class`, each with an optional `[key=value,…]`."""

    kind: Kind
    name: str
    options: dict[str, str]

    @classmethod
    def parse(cls, kind: Kind, text: str) -> Self:
        parts = re.fullmatch(r"(.+\.py:\w+|[^\[\]]+?)\s*(?:\[(.*)\])?", text.strip())
        if parts is None:
            raise InputError(f"cannot read the {kind} {text!r}: write NAME or NAME[key=value,key=value]")
        name, options = parts[1], {}
        for item in filter(str.strip, COMMA_OUTSIDE_BRACKETS.split(parts[2] or "")):
            key, _, value = (part.strip() for part in item.partition("="))
            if not key or not value or key in options:
                raise InputError(f"cannot read {item.strip()!r} in {text}: give each option once, as key=value")
            options[key] = value
        if name.endswith(".py"):
            raise InputError(f"name the class too, as in {name}:MyClass")
        if ":" not in name and name not in registered(kind):
            if name.lower() not in registered(kind):
                raise unknown(kind, name, registered(kind))
            name = name.lower()
        return cls(kind, name, options)

    def load(self) -> type:
        place, attribute = self._target()
        try:
            module = _import_file(Path(place)) if place.endswith(".py") else import_module(place)
        except Exception as error:
            raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from error
        classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
        if not isinstance(found := getattr(module, attribute, None), type):
            raise unknown(f"class in {place}", attribute, classes)
        return found

    def sources(self) -> list[Path]:
        """Its package's folder, or its file and the neighbours that the file imports. Nothing is run."""
        place, _ = self._target()
        if not place.endswith(".py"):
            found = find_spec(place.partition(".")[0])
            if found is None or found.submodule_search_locations:
                return [Path(folder) for folder in (found and found.submodule_search_locations) or ()]
            place = str(found.origin)
        finder = ModuleFinder([str(Path(place).resolve().parent)])
        try:
            finder.run_script(place)
        except (OSError, SyntaxError) as error:
            raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from error
        files = (getattr(module, "__file__", None) for module in finder.modules.values())
        return sorted(Path(file) for file in files if file)

    def _target(self) -> tuple[str, str]:
        place, _, attribute = registered(self.kind).get(self.name, self.name).rpartition(":")
        return place, attribute


def _import_file(path: Path) -> ModuleType:
    """Named by its content, so that an edited file is read again and two of one name stay apart."""
    source = path.read_bytes()
    name = f"ccrl_user_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        folder = str(path.resolve().parent)
        if folder not in sys.path:
            sys.path.append(folder)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path.resolve())
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
