"""What a stream is: a source of domains whose true latents are known."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ccrl_avalanche.common.errors import InputError

FEWEST_ROWS = 8
MOST_DOMAINS = 1000
MOST_NUMBERS = 500_000_000


@dataclass(frozen=True)
class Rows:
    """Observations with the latents behind them. Each array is (rows, columns)."""

    x: np.ndarray
    changing: np.ndarray
    invariant: np.ndarray

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if np.ndim(values) != 2 or len(values) != len(self.x):
                raise InputError(f"Rows.{name} has shape {np.shape(values)}, but must be ({len(self.x)}, columns)")
            if not np.isfinite(values).all():
                raise InputError(f"Rows.{name} holds NaN or infinite values")


@dataclass(frozen=True)
class Domain:
    """One domain's three disjoint sets of rows."""

    train: Rows
    validation: Rows
    test: Rows


class Stream(ABC):
    """A source of domains.

    A run fills in whichever of `latents`, `changing` and `seed` the constructor names. Its other
    arguments are the stream's options.
    """

    usual: ClassVar[Mapping[str, int]] = {}
    """Its own defaults for the run's `latents` and `changing`."""

    image_shape: tuple[int, int, int] | None = None
    """Height, width and channels, if each row is an image, flattened in that order. A model may ask for it."""

    @abstractmethod
    def domain(self, index: int) -> Domain:
        """Return domain `index`, counted from 0. It depends on the options and the index alone."""

    def graph(self) -> np.ndarray | None:
        """The true effect of each changing latent on each other, [cause, effect], if known. It is for scoring alone."""
        return None

    def targets(self, index: int) -> tuple[int, ...] | None:
        """The changing latents that domain `index` intervenes on, if known. Training never sees them."""
        return None


class Measured(Stream):
    """Real data: a fixed number of domains, in units of their own, with perhaps no known latents."""

    domains: int


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_NUMBERS:
        raise InputError(f"so many rows would pass the limit of {MOST_NUMBERS:,} observed numbers")


def pool(parts: Sequence[Rows]) -> tuple[Rows, np.ndarray]:
    """Join several domains' rows, and give the position of each row's domain."""
    joined = Rows(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))
    return joined, np.repeat(np.arange(len(parts)), [len(part.x) for part in parts])
