"""A component's options, read from its constructor's typed signature."""

import ast
import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ccrl_avalanche.common.declared import explain
from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.runs.registry import Kind
from ccrl_avalanche.runs.settings import FILES

FROM_THE_RUN: dict[Kind, tuple[str, ...]] = {
    "strategy": (),
    "selection": (),
    "stream": ("latents", "changing", "seed", *FILES),
    "model": ("observations", "latents", "changing", "image_shape"),
}
WORDS = {"none": None, "true": True, "false": False}
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any

    @property
    def description(self) -> str:
        extras = get_args(self.annotation)[1:] if get_origin(self.annotation) is Annotated else ()
        return next((extra.description or "" for extra in extras if isinstance(extra, FieldInfo)), "")

    def convert(self, value: Any) -> Any:
        """Validate a value. Text is also read as the number, list or word that it spells."""
        readings = [value]
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError):
                literal = WORDS[value.lower()] if value.lower() in WORDS else ast.literal_eval(value)
                text_first = self.annotation is not Any and literal is not None and not isinstance(literal, str)
                readings.insert(1 if text_first else 0, literal)
        adapter: TypeAdapter[Any] = TypeAdapter(
            tuple[self.annotation],  # type: ignore[name-defined]  # a bare model or dataclass would refuse the config
            config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False),
        )
        errors = []
        for reading in readings:
            try:
                return adapter.validate_python((reading,))[0]
            except ValidationError as error:
                errors.append(error)
        raise InputError(explain(errors[0], self.name))


def signature(cls: type) -> dict[str, Option]:
    constructor = cls.__init__  # type: ignore[misc]
    try:
        found = inspect.signature(constructor, eval_str=True)
    except NameError:  # a type imported only for type checkers
        found = inspect.signature(constructor)
    return {
        p.name: Option(
            p.name, Any if p.annotation is p.empty or isinstance(p.annotation, str) else p.annotation, p.default
        )
        for p in list(found.parameters.values())[1:]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }


def options_of(kind: Kind, cls: type) -> dict[str, Option]:
    """The arguments that a user may set."""
    return {name: option for name, option in signature(cls).items() if name not in FROM_THE_RUN[kind]}


def choose(kind: Kind, name: str, cls: type, given: Mapping[str, str], supplied: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options, and whichever of the run's values the constructor asks for, converted and checked."""
    arguments = signature(cls)
    for key in given:
        if key in FROM_THE_RUN[kind]:
            raise InputError(f"{key} is set by the run, and is no option of the {kind} {name}")
        if key not in arguments:
            raise unknown(f"option of {name}", key, options_of(kind, cls))
    chosen = {key: value for key, value in supplied.items() if key in arguments} | dict(given)
    missing = [key for key, option in arguments.items() if option.default is REQUIRED and key not in chosen]
    if missing:
        raise InputError(f"{name} needs options: {name}[{','.join(f'{key}=…' for key in missing)}]")
    with _blaming(kind, name):
        return {key: arguments[key].convert(value) for key, value in chosen.items()}


def build(kind: Kind, name: str, cls: type, given: Mapping[str, str], supplied: Mapping[str, Any]) -> tuple[Any, dict]:
    """Make `cls` from what `choose` gives. Return every argument too, defaults included."""
    values = choose(kind, name, cls, given, supplied)
    with _blaming(kind, name):
        made = cls(**values)
    return made, {key: values.get(key, option.default) for key, option in signature(cls).items()}


def differs(value: Any, default: Any) -> bool:
    return (value == default) is not True  # an array compares to neither True nor False


def is_plain(value: Any) -> bool:
    """Whether JSON can hold it. A class, a function or infinity it cannot."""
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and is_plain(item) for key, item in value.items())
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


@contextmanager
def _blaming(kind: Kind, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{kind} {name}: {cause}") from error
