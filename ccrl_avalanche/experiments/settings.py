"""Every setting of a run, declared once. The command line, suites and `config.json` derive from this."""

import csv
import os
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from ccrl_avalanche.errors import InputError, unknown

Seed = Annotated[int, Field(ge=0, lt=2**32)]
DomainCount = Annotated[int, Field(ge=1, le=1000)]
FILES = ("data", "columns", "domain_column", "truth")
"""The settings that describe a user's files."""


def _names(value: Any) -> Any:
    """Text is a list with commas between, and quotes around any name that holds one."""
    if isinstance(value, str):
        return [name.strip() for name in next(csv.reader([value], skipinitialspace=True)) if name.strip()]
    return () if value is None else value


def _paths(value: Any) -> Any:
    return [os.fspath(path) for path in ([value] if isinstance(value, str | os.PathLike) else value)]


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
COLUMNS = "The measurements, as a,b,c. By default, every column of numbers that is no identifier or time."
DOMAIN = "A column that splits the files into domains."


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


class View(Declared):
    """What a comparison's report shows."""

    latent: int | None = Field(None, ge=1, description="Report the scores of this true latent alone.")
    scatter: bool = Field(False, description="Add each method's true-against-estimated grid.")


class FitSettings(Declared):
    """How to learn from a user's files."""

    domain: str | None = Field(None, description=DOMAIN)
    columns: Names = Field((), description=COLUMNS)
    latents: Annotated[int, Field(ge=1, le=64)] | Literal["auto"] = Field(
        "auto", description="Latents in all, or auto."
    )
    changing: Annotated[int, Field(ge=0, le=64)] | Literal["auto"] = Field(
        "auto", description="Latents whose distribution changes, or auto."
    )
    memory: int = Field(256, ge=8, description="Rows kept of each domain, for later updates.")
    effort: float = Field(1.0, gt=0, le=100, description="Scales the number of steps in a fit.")
    skip_incomplete: bool = Field(False, description="Leave out rows with a missing or infinite value, and count them.")
    seed: Seed = Field(0, description="Seeds the fit.")


class Settings(Declared):
    """The defaults are the paper's."""

    strategy: tuple[str, ...] = Field(
        min_length=1, description="How to learn continually. Repeated in a run, it composes."
    )
    stream: str = Field("files", description="Where the domains come from, if not from the files of --data.")
    model: str = Field("vae", description="What is trained.")
    data: Annotated[tuple[str, ...], BeforeValidator(_paths)] = Field((), description="Your own files, in order.")
    columns: Names = Field((), description=COLUMNS)
    domain_column: str | None = Field(None, description=DOMAIN)
    truth: Names = Field((), description="Columns that hold the true changing latents, for scoring alone.")
    domains: DomainCount = Field(9, description="Domains that arrive. Of real data, all by default.")
    latents: int = Field(4, ge=1, le=512, description="Latents in all. For real data, one a column by default.")
    changing: int = Field(2, ge=0, description="Latents whose distribution changes.")
    model_changing: Annotated[int, Field(ge=0)] | Literal["auto"] | None = Field(
        None, description="Changing latents that the model assumes, or auto. The true number by default."
    )
    epochs: int = Field(50, ge=1, description="Passes over each domain.")
    memory: int = Field(256, ge=0, description="Rows that a strategy may keep of each domain.")
    batch_size: int = Field(256, ge=1, description="Rows in a step.")
    learning_rate: float = Field(0.002, gt=0, description="Adam's step size.")
    reset_optimizer: bool = Field(False, description="Clear Adam's state at each domain.")
    seed: Seed = Field(0, description="Seeds the data and the training.")
    data_seed: Seed | None = Field(None, description="Seeds the data, in place of seed.")
    init_seed: Seed | None = Field(None, description="Seeds initialisation and training, in place of seed.")
    order_seed: Seed | None = Field(None, description="Shuffles the domains. Without it they keep the stream's order.")
    score_domains: DomainCount | None = Field(
        None, description="Always score on this many domains, seen or not. By default, on those seen so far."
    )
    score_at: tuple[DomainCount, ...] = Field(
        (), description="Score only after this many domains, and at the end. Repeat it for several."
    )
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N.")
    threads: int = Field(
        1, ge=1, le=256, description="CPU threads. Unless it is given, a lone compiled run may also use a second core."
    )
    compile: Literal["auto", "on", "off"] = Field(
        "auto", description="Compile the training step. auto does from 100 steps a domain, if there is a C++ compiler."
    )

    @field_validator("strategy", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.stream == "files") != bool(self.data):
            raise ValueError("give a stream or data, not both" if self.data else "a stream is required, or data")
        for name in FILES:
            if getattr(self, name) and not self.data:
                raise ValueError(f"{name} describes the files of data, and none were given")
        return self

    @classmethod
    def of(cls, **values: Any) -> Self:
        """`domain`, the command line's word, stands for `domain_column`."""
        return super().of(**{"domain_column" if name == "domain" else name: value for name, value in values.items()})

    @property
    def training_seed(self) -> int:
        return self.seed if self.init_seed is None else self.init_seed

    @property
    def stream_seed(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed

    @property
    def data_key(self) -> tuple[Any, ...]:
        """Runs that agree on this get the same rows."""
        return (
            self.stream,
            self.latents,
            self.changing,
            self.domains,
            self.score_domains,
            self.order_seed,
            self.stream_seed,
        )

    def scores_after(self, domains: int) -> bool:
        return not self.score_at or domains in self.score_at or domains == self.domains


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
