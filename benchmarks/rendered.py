"""What rendered streams share: x = image(tanh(z / 2.5)) + noise, so that a renderer gets numbers between -1 and 1."""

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
CHANNELS = 3
AT_ONCE = 64
"""Images in one call of the renderer, so that its temporary arrays stay in the cache."""


@dataclass(kw_only=True)
class Rendered(Gauss):
    """A subclass draws the images. A changing latent has a mean from U(-1, 1) and a scale from U(0.3, 1.2)."""

    usual: ClassVar = {"changing": 3}
    changing: int = 3
    rows: Annotated[RowCount, Field(description="training images")] = 1000
    test_rows: Annotated[RowCount, Field(description="test images, and as many validation images")] = 300
    noise: Annotated[float, Field(ge=0, description="standard deviation of Gaussian noise on each pixel")] = 0.02
    pixels: Annotated[Literal[16, 32, 64], Field(description="the height and width of an image")] = 32
    mixer: Kind = field(init=False, default="leaky")
    depth: int = field(init=False, default=1)
    observations: int | None = field(init=False, default=None)
    widen: Literal["first", "last"] = field(init=False, default="first")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.rows + 2 * self.test_rows, self.pixels**2 * CHANNELS)
        self.image_shape, self.mix = (self.pixels, self.pixels, CHANNELS), self._flat_images

    @abstractmethod
    def render(self, squashed: np.ndarray) -> np.ndarray:
        """(rows, latents), between -1 and 1, to (rows, height, width, channels), between 0 and 1."""

    def _flat_images(self, z: np.ndarray) -> np.ndarray:
        parts = np.split(np.tanh(z / REACH), range(AT_ONCE, len(z), AT_ONCE))
        return np.concatenate([self.render(part).reshape(len(part), -1) for part in parts], dtype=np.float32)

    def _draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return rng.uniform(-1, 1), rng.uniform(0.3, 1.2)
