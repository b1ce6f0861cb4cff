"""Command-line options derived from `Settings`, and errors in one line."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

import click

from ccrl_avalanche.errors import CCRLError
from ccrl_avalanche.experiments.settings import Declared


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CCRLError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from error
        except KeyboardInterrupt:
            click.echo("Interrupted. Repeat the command to go on.", err=True)
            raise SystemExit(130) from None


def options_from(settings: type[Declared], *, repeatable: bool = False) -> Callable[[Any], Any]:
    """One option for each setting. Values stay text here, since `Settings` converts and checks them."""

    def decorate(command: Any) -> Any:
        for name, field in reversed(settings.model_fields.items()):
            shape: dict[str, Any] = {
                "multiple": (repeatable and name != "seed") or get_origin(field.annotation) is tuple
            }
            if field.annotation is bool:
                shape = {"is_flag": True, "default": None}
            elif get_origin(field.annotation) is Literal:
                shape["metavar"] = "|".join(get_args(field.annotation))
            else:
                shape["metavar"] = "NAME" if field.annotation in (str, tuple[str, ...]) else "N"
            silent = field.is_required() or field.default in (None, ()) or field.annotation is bool
            text = f"{field.description}" + ("" if silent else f"  [default: {field.default}]")
            required = field.is_required() and not repeatable
            command = click.option(f"--{name.replace('_', '-')}", help=text, required=required, **shape)(command)
        return command

    return decorate


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}
