"""The paper's synthetic streams (equation 1 and A6.1) and two relatives, with options that make them harder."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS, MOST_NUMBERS, Domain, Rows, Stream
from ccrl_benchmarks.families import FAMILIES, Family
from ccrl_benchmarks.mixers import Kind, random_mixer

RowCount = Annotated[int, Field(ge=FEWEST_ROWS)]
MIXER, DISTRIBUTION, TRAIN, VALIDATION, TEST = range(5)


@dataclass(kw_only=True)
class Gauss(Stream):
    """Gaussian latents. Each changing one draws a mean from U(-4, 4) and a variance from U(0.01, 1) in each domain."""

    latents: int = 4
    changing: int = 2
    seed: int = 0
    rows: Annotated[RowCount | None, Field(description="training rows; 10,000 below 8 latents, else 5,000")] = None
    test_rows: Annotated[RowCount, Field(description="test rows, and as many validation rows")] = 1000
    family: Annotated[Family, Field(description="shape of every latent")] = "gauss"
    changes: Annotated[Literal["both", "location", "scale"], Field(description="what differs by domain")] = "both"
    schedule: Annotated[
        str | None, Field(description="which latents change at domain 2, 3, ...: 10/11; the last entry repeats")
    ] = None
    mixer: Annotated[Kind, Field(description="the nonlinearity of each layer")] = "leaky"
    depth: Annotated[int, Field(ge=1, le=16, description="layers of the mixer")] = 2
    observations: Annotated[int | None, Field(le=4096, description="observed columns; as many as latents")] = None
    widen: Annotated[Literal["first", "last"], Field(description="the layer that adds the extra columns")] = "first"
    noise: Annotated[float, Field(ge=0, description="standard deviation of Gaussian observation noise")] = 0.0

    def __post_init__(self) -> None:
        observations = self.latents if self.observations is None else self.observations
        if self.changing > self.latents:
            raise InputError(f"changing={self.changing} is more than the {self.latents} latents")
        if ((self.rows or 0) + 2 * self.test_rows) * observations > MOST_NUMBERS:
            raise InputError(f"so many rows would pass the limit of {MOST_NUMBERS:,} observed numbers")
        if observations < self.latents:
            raise InputError(f"observations={observations} cannot carry {self.latents} latents")
        entry = f"[01]{{{self.changing}}}"
        if self.schedule is not None and not re.fullmatch(f"{entry}(/{entry})*", self.schedule):
            raise InputError(
                f"schedule={self.schedule} needs one 0 or 1 for each of the {self.changing} changing latents, "
                "with / between domains"
            )
        inner = observations if self.widen == "first" else self.latents
        widths = [self.latents, *[inner] * (self.depth - 1), observations]
        self.mix = random_mixer(self.mixer, widths, self._generator(MIXER))

    def domain(self, index: int) -> Domain:
        location, scale = self.distribution(index)

        def draw(split: int, count: int) -> Rows:
            rng = self._generator(split, index)
            base, invariant = np.hsplit(FAMILIES[self.family](rng, (count, self.latents)), [self.changing])
            changing = location + scale * base
            x = self.mix(np.hstack([changing, invariant]))
            return Rows(x + self.noise * rng.normal(size=x.shape), changing, invariant)

        rows = self.rows or (10_000 if self.latents < 8 else 5_000)
        return Domain(draw(TRAIN, rows), draw(VALIDATION, self.test_rows), draw(TEST, self.test_rows))

    def distribution(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each changing latent in a domain."""
        location, scale = np.zeros(self.changing), np.ones(self.changing)
        for latent in range(self.changing):
            rng = self._generator(DISTRIBUTION, self._last_change(latent, index), latent)
            shift, deviation = self._draw(rng)
            if self.changes != "scale":
                location[latent] = shift
            if self.changes != "location":
                scale[latent] = deviation
        return location, scale

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        """A mean and a standard deviation."""
        return rng.uniform(-4, 4), rng.uniform(0.01, 1) ** 0.5

    def _last_change(self, latent: int, index: int) -> int:
        if self.schedule is None:
            return index
        entries = self.schedule.split("/")
        return max((u for u in range(1, index + 1) if entries[min(u, len(entries)) - 1][latent] == "1"), default=0)

    def _generator(self, *purpose: int) -> np.random.Generator:
        """A generator for each purpose and domain, so that no draw depends on the stream's length."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))


@dataclass(kw_only=True)
class MixedGauss(Gauss):
    """Two mixed Gaussians. Each changing latent draws a shift from U(-4, 4) and a scale from U(0.01, 1)."""

    family: Annotated[Family, Field(description="shape of every latent")] = "mixed"

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return rng.uniform(-4, 4), rng.uniform(0.01, 1)


@dataclass(kw_only=True)
class Overlap(MixedGauss):
    """As mixed_gauss, with means from U(-1, 1) and scales from U(0.3, 1.5). Telling its domains apart earns little."""

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return rng.uniform(-1, 1), rng.uniform(0.3, 1.5)


@dataclass(kw_only=True)
class Segments(Gauss):
    """The recipe of TCL and ICE-BeeM: five latents of mean 0, each with a scale from U(0.01, 3) in every domain."""

    latents: int = field(init=False)
    changing: int = field(init=False)
    sources: Annotated[int, Field(ge=1, le=512, description="latents, which all change")] = 5
    rows: Annotated[RowCount | None, Field(description="training rows")] = 1000
    changes: Annotated[Literal["both", "location", "scale"], Field(description="what differs by domain")] = "scale"

    def __post_init__(self) -> None:
        self.latents = self.changing = self.sources
        super().__post_init__()

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return rng.uniform(-4, 4), rng.uniform(0.01, 3)
