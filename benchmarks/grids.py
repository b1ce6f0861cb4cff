"""Domains cut from a data set that holds one image for each combination of its factors' levels.

    level = floor(levels · (1 + tanh(z / 2.5)) / 2)

The levels are the true latents. A domain draws with replacement, so an image may recur. But the sum of its levels
modulo 5 gives each image to the training, validation or test rows for good, so no test image is ever trained on.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.archives import ImageArchive
from ccrl_benchmarks.generated import TEST, TRAIN, VALIDATION
from ccrl_benchmarks.images import Images, Noise, squash

SPLITS = np.array([TRAIN, VALIDATION, TRAIN, TEST, TRAIN])
"""By the sum of the levels. The diagonal stripes thin every level alike, so the latents stay nearly independent."""
SURPLUS = 20
"""Draws for each row wanted. A fifth of them fall on test images, and fewer in a narrow domain."""
MOST_BYTES = 2**30
"""Of the images that stay in memory. The published files need under 120 MB."""


@dataclass(kw_only=True)
class Grid(Images):
    """A subclass says where its factors lie in the file."""

    entry: ClassVar[str]
    """The name of the images' array."""
    factors: ClassVar[tuple[str, ...]]
    """Those that can be latents, since their levels have an order. A stream has the first few."""
    binary: ClassVar[bool] = False
    """Whether a pixel is 0 or 1, and not 0 to 255. Eight then share a byte in memory."""

    file: Annotated[str, Field(description="the data set's .npz file")]
    shrink: Annotated[int, Field(ge=1, description="averages squares of this side, so 2 turns 64 pixels into 32")] = 1
    noise: Noise = 0.0

    def __post_init__(self) -> None:
        if self.latents > len(self.factors):
            raise InputError(f"latents={self.latents}, but only these factors have an order: {', '.join(self.factors)}")
        super().__post_init__()
        archive = ImageArchive(Path(self.file).expanduser(), self.entry)
        height, width, channels = self._stored_shape = archive.shape
        if height % self.shrink or width % self.shrink:
            raise InputError(f"shrink={self.shrink} does not divide images of {height} by {width} pixels")
        self.frame(height // self.shrink, width // self.shrink, channels)
        positions = self.positions(archive)
        positions = positions[(..., *(levels // 2 for levels in positions.shape[self.latents :]))]
        wanted = np.sort(positions, axis=None)
        size = math.ceil(math.prod(archive.shape) / (8 if self.binary else 1))
        if len(wanted) * size > MOST_BYTES:
            raise InputError(f"the {len(wanted):,} images wanted would pass {MOST_BYTES:,} bytes: take fewer latents")
        images = map(np.packbits, archive.read(wanted)) if self.binary else archive.read(wanted)
        self._held = np.fromiter(images, np.dtype((np.uint8, (size,))), len(wanted))
        self._places = np.searchsorted(wanted, positions)

    @abstractmethod
    def positions(self, archive: ImageArchive) -> np.ndarray:
        """The images' positions in the file, with an axis for each of `factors`."""

    def images(self, z: np.ndarray) -> np.ndarray:
        held, (height, width, channels) = self._held[self._places[*z.astype(int).T]], self._stored_shape
        values = np.unpackbits(held, axis=1, count=height * width * channels) if self.binary else held / 255
        squares = values.reshape(len(z), height // self.shrink, self.shrink, width // self.shrink, self.shrink, -1)
        return squares.mean((2, 4))

    def _latents(self, rng: np.random.Generator, count: int, index: int, split: int) -> tuple[np.ndarray, np.ndarray]:
        z, sizes = np.hstack(super()._latents(rng, SURPLUS * count, index, split)), np.array(self._places.shape)
        levels = np.floor(sizes * (1 + squash(z)) / 2).clip(max=sizes - 1)
        levels = levels[SPLITS[levels.sum(1).astype(int) % len(SPLITS)] == split]
        if not len(levels):
            raise InputError(
                f"domain {index + 1} covers too few images of {self.file} to keep its test images apart: "
                "take more latents, or a file with more levels"
            )
        changing, invariant = np.hsplit(np.resize(levels, (count, self.latents)), [self.changing])
        return changing, invariant


def one_level(positions: np.ndarray, name: str, level: int) -> np.ndarray:
    """Hold the factor of the first axis at this level."""
    if level >= len(positions):
        raise InputError(f"{name} is level {level}, counted from 0, but the file has only {len(positions)}")
    return positions[level]
