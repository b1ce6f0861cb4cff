"""What generated streams share: x = g(changing latents, invariant latents) + noise, with a random mixer g."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS, Domain, Rows, Stream, check_size
from ccrl_benchmarks.families import FAMILIES, Family
from ccrl_benchmarks.mixers import Kind, random_mixer

RowCount = Annotated[int, Field(ge=FEWEST_ROWS)]
MIXER, DISTRIBUTION, TRAIN, VALIDATION, TEST, GRAPH, TARGETS, REFERENCE = range(8)
"""The purposes of random numbers. A new one goes last, since its number seeds the rows."""


@dataclass(kw_only=True)
class Generated(Stream):
    """A subclass says how a domain makes its changing latents from independent draws."""

    latents: int = 4
    changing: int = 2
    seed: int = 0
    rows: Annotated[RowCount | None, Field(description="training rows; 10,000 below 8 latents, else 5,000")] = None
    test_rows: Annotated[RowCount, Field(description="test rows, and as many validation rows")] = 1000
    family: Annotated[Family, Field(description="shape of every latent")] = "gauss"
    mixer: Annotated[Kind, Field(description="the nonlinearity of each layer")] = "leaky"
    depth: Annotated[int, Field(ge=1, le=16, description="layers of the mixer")] = 2
    observations: Annotated[int | None, Field(le=4096, description="observed columns; as many as latents")] = None
    widen: Annotated[Literal["first", "last"], Field(description="the layer that adds the extra columns")] = "first"
    noise: Annotated[float, Field(ge=0, description="standard deviation of Gaussian observation noise")] = 0.0

    def __post_init__(self) -> None:
        observations = self.latents if self.observations is None else self.observations
        if self.changing > self.latents:
            raise InputError(f"changing={self.changing} is more than the {self.latents} latents")
        check_size((self.rows or 0) + 2 * self.test_rows, observations)
        if observations < self.latents:
            raise InputError(f"observations={observations} cannot carry {self.latents} latents")
        inner = observations if self.widen == "first" else self.latents
        widths = [self.latents, *[inner] * (self.depth - 1), observations]
        self.mix = random_mixer(self.mixer, widths, self._generator(MIXER))

    @abstractmethod
    def changed(self, base: np.ndarray, index: int) -> np.ndarray:
        """The changing latents of a domain, from as many independent columns of mean 0 and variance 1."""

    def domain(self, index: int) -> Domain:
        def draw(split: int, count: int) -> Rows:
            rng = self._generator(split, index)
            changing, invariant = self._latents(rng, count, index, split)
            x = self.mix(np.hstack([changing, invariant]))
            return Rows(x + self.noise * rng.standard_normal(x.shape, x.dtype), changing, invariant)

        rows = self.rows or (10_000 if self.latents < 8 else 5_000)
        return Domain(draw(TRAIN, rows), draw(VALIDATION, self.test_rows), draw(TEST, self.test_rows))

    def _latents(self, rng: np.random.Generator, count: int, index: int, split: int) -> tuple[np.ndarray, np.ndarray]:
        """The changing and the invariant latents of so many rows."""
        base, invariant = np.hsplit(FAMILIES[self.family](rng, (count, self.latents)), [self.changing])
        return self.changed(base, index), invariant

    def _generator(self, *purpose: int) -> np.random.Generator:
        """A generator for each purpose and domain, so that no draw depends on the stream's length."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))
