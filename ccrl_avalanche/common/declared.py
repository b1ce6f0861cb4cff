"""The base of settings that are declared once, and from which checks and command-line options derive."""

import csv
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ccrl_avalanche.common.errors import InputError, unknown


def _names(value: Any) -> Any:
    """Text is a list with commas between, and quotes around any name that holds one."""
    if isinstance(value, str):
        return [name.strip() for name in next(csv.reader([value], skipinitialspace=True)) if name.strip()]
    return () if value is None else value


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Columns = Annotated[
    Names,
    Field(description="The measurements, as a,b,c. By default, every column of numbers that is no identifier or time."),
]
DomainColumn = Annotated[str | None, Field(description="A column that splits the files into domains.")]


class Declared(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Validate, and report the first fault in one line."""
        for name in values.keys() - cls.model_fields.keys():
            raise unknown("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(explain(error)) from None


def explain(error: ValidationError, name: str | None = None) -> str:
    """The first faulty field of a pydantic error, with what each of its alternatives would need."""
    first = error.errors()[0]
    if not first["loc"] and name is None:
        return first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        return f"{first['loc'][0]} is required"
    faults = [fault for fault in error.errors() if name or fault["loc"][:1] == first["loc"][:1]]
    reasons = dict.fromkeys(fault["msg"].removeprefix("Input ") for fault in faults)
    return f"{name or first['loc'][0]}={first['input']}: {', or '.join(reasons)}"
