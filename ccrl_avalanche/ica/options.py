"""What users choose about the learner. Nothing here imports PyTorch, so the command line can check it at once."""

import re
import zoneinfo
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from ccrl_avalanche.common.declared import Columns, Declared, DomainColumn, Names, Seed
from ccrl_avalanche.ica.settings import ROWS

MOST_LATENTS = 64
"""For users' tables. A fit's time grows steeply with the number of latents."""

Latents = Annotated[int, Field(ge=1, le=MOST_LATENTS)] | Literal["auto"]
Changing = Annotated[int, Field(ge=0, le=MOST_LATENTS)] | Literal["auto"]
RowsKept = Annotated[int, Field(ge=ROWS.fewest_to_split)]
Structure = Literal["auto", "independent", "causal"]
Kind = Literal["table", "signal", "images"]
"""What the rows are. `signals.py` says what a signal is. Images are signals whose columns mean nothing to a reader."""
Effort = Annotated[float, Field(gt=0, le=100)]


class Options(Declared):
    """The learner's options, as the estimator and the strategies hand them over."""

    latents: int | Literal["auto"] = "auto"
    changing: int | Literal["auto"] = "auto"
    memory: int | Literal["generated"] = 256
    effort: float = 1.0
    structure: Structure = "auto"
    layers: str = "auto"
    depth: int | Literal["auto"] = "auto"
    kind: Kind | Literal["auto"] = "auto"
    """With "auto", the first domain decides between a table and a signal."""
    device: str = "cpu"
    """Where the flow is trained. Everything that the learner keeps is on the CPU."""
    density_only: bool = False
    """Whether the aim is one domain's density, and not latents that later domains will refine."""


class EstimatorSettings(Declared):
    """Checks the parameters of `ContinualICA`, under their own names."""

    n_changing: Changing
    n_latents: Latents
    memory: RowsKept
    effort: Effort
    structure: Structure

    def options(self) -> Options:
        return Options(
            latents=self.n_latents,
            changing=self.n_changing,
            memory=self.memory,
            effort=self.effort,
            structure=self.structure,
        )


def _span(value: Any) -> str | None:
    """A lone m could be minutes or months, so it is refused."""
    if value is not None and not re.fullmatch(r"auto|[1-9]\d{0,8}|([1-9]\d{0,3})?(min|[hHdDwWMqQyY])", str(value)):
        raise PydanticCustomError("span", "should be auto, a number of rows, or a span such as 30min, 8h, 1D, 1W or 1M")
    return None if value is None else str(value)


def _zone(value: str | None) -> str | None:
    if value is not None and value not in zoneinfo.available_timezones():
        raise PydanticCustomError("zone", "should be a time zone's name, such as UTC or Europe/Berlin")
    return value


class WindowSettings(Declared):
    """How to cut a long file by its times."""

    window: Annotated[str | None, BeforeValidator(_span)] = Field(
        None, description="Cut by time: a span such as 8h, 1D, 1W or 1M, a number of rows, or auto to find the changes."
    )
    time: Names = Field((), description="The column of times, or a date and a time as a,b. By default it is found.")
    dates: Literal["auto", "day-first", "month-first"] = Field("auto", description="How to read 01/02/2025.")
    zone: Annotated[str | None, AfterValidator(_zone)] = Field(
        None, description="The zone whose midnight ends a day, such as Europe/Berlin, for times that state their own."
    )


class BatchSettings(WindowSettings):
    """How to split a file that is set beside a model."""

    domain: str | None = Field(None, description="A column that splits the files. By default, the one given to fit.")
    whole: bool = Field(False, description="Take each file as one batch, however the model's files were split.")


class FitSettings(WindowSettings):
    """How to learn from a user's files."""

    domain: DomainColumn = None
    columns: Columns = ()
    latents: Latents = Field("auto", description="Latents in all, or auto.")
    changing: Changing = Field("auto", description="Latents whose distribution changes, or auto.")
    memory: RowsKept = Field(256, description="Rows kept of each domain, for later updates.")
    effort: Effort = Field(1.0, description="Scales the number of steps in a fit.")
    structure: Structure = Field("auto", description="Whether the latents may cause one another.")
    skip_incomplete: bool = Field(False, description="Leave out rows with a missing or infinite value, and count them.")
    embed: str | None = Field(None, description="For photographs: a pretrained network, by its hub name or folder.")
    seed: Seed = Field(0, description="Seeds the fit.")
