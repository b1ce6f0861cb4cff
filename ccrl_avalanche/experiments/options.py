"""A component's options, read from its constructor's typed signature."""

import ast
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ccrl_avalanche.errors import InputError, unknown
from ccrl_avalanche.experiments.registry import Kind
from ccrl_avalanche.experiments.settings import FILES, explain

FROM_THE_RUN: dict[Kind, tuple[str, ...]] = {
    "strategy": (),
    "stream": ("latents", "changing", "seed", *FILES),
    "model": ("observations", "latents", "changing"),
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


def arguments_of(cls: type) -> dict[str, Option]:
    constructor = cls.__init__  # type: ignore[misc]
    try:
        signature = inspect.signature(constructor, eval_str=True)
    except NameError:  # a type imported only for type checkers
        signature = inspect.signature(constructor)
    return {
        p.name: Option(
            p.name, Any if p.annotation is p.empty or isinstance(p.annotation, str) else p.annotation, p.default
        )
        for p in list(signature.parameters.values())[1:]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }


def options_of(kind: Kind, cls: type) -> dict[str, Option]:
    """The arguments that a user may set."""
    return {name: option for name, option in arguments_of(cls).items() if name not in FROM_THE_RUN[kind]}


def build(kind: Kind, name: str, cls: type, given: Mapping[str, str], supplied: Mapping[str, Any]) -> tuple[Any, dict]:
    """Make `cls` from the user's options and whichever of the run's values it asks for. Return every argument too."""
    arguments = arguments_of(cls)
    for key in given:
        if key in FROM_THE_RUN[kind]:
            raise InputError(f"{key} is set by the run, and is no option of the {kind} {name}")
        if key not in arguments:
            raise unknown(f"option of {name}", key, options_of(kind, cls))
    chosen = {key: value for key, value in supplied.items() if key in arguments} | dict(given)
    missing = [key for key, option in arguments.items() if option.default is REQUIRED and key not in chosen]
    if missing:
        raise InputError(f"{name} needs options: {name}[{','.join(f'{key}=…' for key in missing)}]")
    try:
        values = {key: arguments[key].convert(value) for key, value in chosen.items()}
        made = cls(**values)
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{kind} {name}: {cause}") from error
    return made, {key: values.get(key, option.default) for key, option in arguments.items()}
