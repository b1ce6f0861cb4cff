"""What streams of images share: x = image(tanh(z / 2.5)) + noise, so that an image's factors lie between -1 and 1."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from ccrl_avalanche.data.stream import check_size
from ccrl_benchmarks.generated import RowCount
from ccrl_benchmarks.mixers import Kind
from ccrl_benchmarks.synthetic import Gauss

REACH = 2.5
"""Two deviations of the widest domain. Most rows are then squashed only a little, and the rest stay apart."""
AT_ONCE = 64
"""Images made in one call, so that its temporary arrays stay in the cache."""

Noise = Annotated[float, Field(ge=0, description="standard deviation of Gaussian noise on each pixel")]


def squash(z: np.ndarray) -> np.ndarray:
    return np.tanh(z / REACH)


@dataclass(kw_only=True)
class Images(Gauss):
    """A changing latent has a mean from U(-1, 1) and a scale from U(0.3, 1.2). A subclass calls `frame`."""

    usual: ClassVar = {"changing": 3}
    changing: int = 3
    rows: Annotated[RowCount, Field(description="training images")] = 1000
    test_rows: Annotated[RowCount, Field(description="test images, and as many validation images")] = 300
    noise: Noise = 0.02
    mixer: Kind = field(init=False, default="leaky")
    depth: int = field(init=False, default=1)
    observations: int | None = field(init=False, default=None)
    widen: Literal["first", "last"] = field(init=False, default="first")

    def frame(self, height: int, width: int, channels: int) -> None:
        """Put images of this shape in the mixer's place."""
        check_size(self.rows + 2 * self.test_rows, height * width * channels)
        self.image_shape, self.mix = (height, width, channels), self._flat_images

    @abstractmethod
    def images(self, z: np.ndarray) -> np.ndarray:
        """(rows, latents) to (rows, height, width, channels), between 0 and 1."""

    def _flat_images(self, z: np.ndarray) -> np.ndarray:
        parts = np.split(z, range(AT_ONCE, len(z), AT_ONCE))
        return np.concatenate([self.images(part).reshape(len(part), -1) for part in parts], dtype=np.float32)

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return rng.uniform(-1, 1), rng.uniform(0.3, 1.2)


@dataclass(kw_only=True)
class Rendered(Images):
    """Square colour images, drawn as they are needed."""

    pixels: Annotated[Literal[16, 32, 64], Field(description="the height and width of an image")] = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self.frame(self.pixels, self.pixels, 3)
