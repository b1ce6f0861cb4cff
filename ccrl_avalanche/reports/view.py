"""The settings of a report."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ccrl_avalanche.common.declared import Declared
from ccrl_avalanche.common.errors import unknown

INCHES = {"column": 3.25, "page": 6.75}
"""A column and the whole text of a two-column paper, as ICML sets them. Most others are within a quarter inch."""


def _several(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{old}={new}" for old, new in value.items()]
    return [value] if isinstance(value, str) else value


Several = Annotated[tuple[str, ...], BeforeValidator(_several)]


class View(Declared):
    """What a comparison's report shows."""

    latent: int | None = Field(None, ge=1, description="Report the scores of this true latent alone.")
    scatter: bool = Field(False, description="Add each method's true-against-estimated grid.")
    method: Several = Field((), description="Show this method. Repeat it for several, in your order.")
    metric: Several = Field((), description="Show this column of results.csv. Repeat it for several, in your order.")
    rename: Several = Field((), description="Call a method, metric or option by another name, as in gem=GEM.")
    x: Several = Field((), description="Draw the final scores against this setting or option.")
    width: Literal["column", "page"] | Annotated[float, Field(ge=2, le=20)] = Field(
        "page", description="Of the figures: a paper's column, its page, or inches."
    )

    @property
    def inches(self) -> float:
        return INCHES[self.width] if isinstance(self.width, str) else self.width

    def called(self, name: str, otherwise: str | None = None) -> str:
        """Names may hold = themselves, so an entry is matched by its beginning."""
        new = (entry.removeprefix(f"{name}=") for entry in self.rename if entry.startswith(f"{name}="))
        return next(new, otherwise or name)

    def require_known(self, methods: Collection[str], metrics: Collection[str], axes: Collection[str]) -> None:
        for kind, names, known in (("method", self.method, methods), ("metric", self.metric, metrics)):
            for name in (name for name in names if name not in known):
                raise unknown(kind, name, known)
        for entry in self.rename:
            if not any(entry.startswith(f"{name}=") for name in (*methods, *metrics, *axes)):
                raise unknown("name to rename", entry.rpartition("=")[0] or entry, [*methods, *metrics, *axes])
