"""Pictures of one coloured shape on a grey or black ground.

    image = cover · colour + (1 - cover) · ground,    cover = clip(1/2 - distance to the outline in pixels, 0, 1)

The soft edge makes the image follow the latents between pixels too. No two values of the latents give one image: the
shape stays inside the frame, its colour is never grey, and neither its hue nor its angle comes full circle.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.ndimage import zoom

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.generated import MIXER
from ccrl_benchmarks.images import Rendered, squash

LATENTS = ("down", "across", "hue", "size", "angle")
"""A stream has the first few. The angle is last, since a disc does not show it."""
TRAVEL, RADIUS, GROWTH = 0.55, 0.3, 0.12
"""In half-widths of the frame. They add up to less than 1, so the shape never leaves it."""
HUES = 2
"""Radians of the colour wheel to either side. The two ends stay over a third of a turn apart."""
PHASES = np.array([0, 2.1, 4.2], dtype=np.float32)
"""Of red, green and blue on that wheel, a third of a turn apart."""
TURN = 1 / 3
"""To either side, as a share of the turn after which a shape looks the same. The two ends stay a third of it apart."""
SQUEEZE = 0.6
"""An ellipse's short axis over its long one. It shows its angle, and the smallest is still three pixels wide at 32."""
PATCHES = 8
"""The texture's grey levels along a side, so that its patches are about as large as the smallest shape."""

Shape = Literal["disc", "ellipse", "triangle", "square"]
SYMMETRY: dict[Shape, int] = {"disc": 1, "ellipse": 2, "triangle": 3, "square": 4}
"""How many times in a full turn a shape looks the same, which for a polygon is its sides. A disc never turns."""


@dataclass(kw_only=True)
class Sprites(Rendered):
    """Images of a shape. The latents are its place down and across, its hue, its size and, as a fifth, its angle."""

    shape: Annotated[Shape | None, Field(description="a disc, or with five latents an ellipse")] = None
    background: Annotated[
        Literal["black", "grey", "texture"], Field(description="what lies behind the shape, the same in every image")
    ] = "black"

    def __post_init__(self) -> None:
        if self.latents > len(LATENTS):
            raise InputError(f"latents={self.latents}, but a sprite has only {len(LATENTS)}: {', '.join(LATENTS)}")
        turns = self.latents == len(LATENTS)
        if turns and self.shape == "disc":
            raise InputError("the fifth latent is the angle, which a disc does not show: choose another shape")
        super().__post_init__()
        self._shape: Shape = self.shape or ("ellipse" if turns else "disc")
        texture = zoom(self._generator(MIXER).random((PATCHES, PATCHES, 1)), [self.pixels / PATCHES] * 2 + [1], order=1)
        self._ground = np.float32({"black": 0, "grey": 0.5, "texture": texture}[self.background])

    def images(self, z: np.ndarray) -> np.ndarray:
        every = np.pad(squash(z).astype(np.float32), [(0, 0), (0, len(LATENTS) - self.latents)])
        down, across, hue, size, angle = every.T[..., None, None]
        grid = np.linspace(-1, 1, self.pixels, dtype=np.float32)
        # Each pixel as a complex number, in the shape's own frame.
        place = (grid - TRAVEL * across) + 1j * (grid[:, None] - TRAVEL * down)
        place *= np.exp(-2j * np.pi * TURN / SYMMETRY[self._shape] * angle)
        distance = _beyond_outline(self._shape, place, RADIUS + GROWTH * size) * self.pixels / 2
        cover = (0.5 - distance).clip(0, 1)[..., None]
        colour = (1 + np.cos(HUES * hue[..., None] + PHASES)) / 2
        return cover * colour + (1 - cover) * self._ground


def _beyond_outline(shape: Shape, place: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """About the distance from the outline, negative inside. The shape's farthest points lie at `radius`."""
    if shape == "disc":
        return abs(place) - radius
    if shape == "ellipse":
        return np.hypot(SQUEEZE * place.real, place.imag) - SQUEEZE * radius
    sides = SYMMETRY[shape]
    normals = np.exp(2j * np.pi * np.arange(sides) / sides).tolist()
    return np.max([(place * normal).real for normal in normals], axis=0) - radius * np.float32(np.cos(np.pi / sides))
