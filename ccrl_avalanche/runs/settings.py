"""Every setting of a run, declared once. The command line, suites and `config.json` derive from this."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ccrl_avalanche.common.declared import Columns, Declared, DomainColumn, Names, Seed

DomainCount = Annotated[int, Field(ge=1, le=1000)]
LatentCount = Annotated[int, Field(ge=1, le=512)]
FILES = ("data", "columns", "domain_column", "truth")
"""The settings that describe a user's files."""
STEP_SETTINGS = ("epochs", "batch_size", "learning_rate", "decay", "clip_norm", "reset_optimizer", "compile")
"""The settings that only gradient steps read."""


def _paths(value: Any) -> Any:
    return [os.fspath(path) for path in ([value] if isinstance(value, str | os.PathLike) else value)]


class Settings(Declared):
    """Every setting of a run. `ccrl-bench run --help` describes them, and the defaults are the paper's."""

    strategy: tuple[str, ...] = Field(
        min_length=1, description="How to learn continually. Repeated in a run, it composes."
    )
    stream: str = Field("files", description="Where the domains come from, if not from the files of --data.")
    model: str = Field("vae", description="What is trained.")
    data: Annotated[tuple[str, ...], BeforeValidator(_paths)] = Field((), description="Your own files, in order.")
    columns: Columns = ()
    domain_column: DomainColumn = None
    truth: Names = Field((), description="Columns that hold the true changing latents, for scoring alone.")
    domains: DomainCount = Field(9, description="Domains that arrive. Of real data, all by default.")
    latents: LatentCount = Field(4, description="Latents in all. For real data, one a column, or as refitting counts.")
    changing: int = Field(2, ge=0, description="Latents whose distribution changes. A stream may set it.")
    model_latents: LatentCount | Literal["auto"] | None = Field(
        None, description="Latents that the model has in all, or auto. As many as the stream's by default."
    )
    model_changing: Annotated[int, Field(ge=0)] | Literal["auto"] | None = Field(
        None, description="Changing latents that the model assumes, or auto. The true number by default."
    )
    epochs: int = Field(50, ge=1, description="Passes over each domain. A model may set it.")
    memory: int = Field(256, ge=0, description="Rows that a strategy may keep of each domain.")
    selection: str = Field("random", description="How a strategy chooses the rows that it keeps.")
    batch_size: int = Field(256, ge=1, description="Rows in a step.")
    learning_rate: float = Field(0.002, gt=0, description="Adam's step size. A model may set it.")
    decay: float = Field(
        0,
        ge=0,
        le=1,
        description="The last share of a domain's steps, in which the rate falls to 0. A model may set it.",
    )
    clip_norm: float = Field(
        0, ge=0, description="A longer gradient is cut to this length, unless 0. A model may set it."
    )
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
        "auto", description="Compile the training step. auto does from 100 steps a domain, on a machine that can."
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
    def for_the_stream(self) -> dict[str, Any]:
        """The values that a stream's constructor may ask for."""
        return self.model_dump(include={"latents", "changing", *FILES}) | {"seed": self.stream_seed}

    @property
    def data_key(self) -> tuple[Any, ...]:
        """Runs that agree on this get the same rows. A stream may have its own default for a number not asked for."""
        asked = self.model_dump(include={"domains", "latents", "changing"} & self.model_fields_set).items()
        return self.stream, *self.for_the_stream.values(), *asked, self.score_domains, self.order_seed

    def scores_after(self, domains: int) -> bool:
        return not self.score_at or domains in self.score_at or domains == self.domains
