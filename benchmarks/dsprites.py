"""dSprites, by Loic Matthey, Irina Higgins, Demis Hassabis and Alexander Lerchner, 2017, from the user's own copy.

`imgs` holds the images, and `latents_classes` their levels of colour, shape, scale, orientation, x and y. The file's
`metadata` is a pickle, and is never opened.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.archives import ImageArchive, read_array
from ccrl_benchmarks.grids import Grid, one_level
from ccrl_benchmarks.sprites import TURN

SYMMETRY = {"square": 4, "ellipse": 2, "heart": 1}
"""In the file's order: how many times in a full turn a shape looks the same."""


@dataclass(kw_only=True)
class DSprites(Grid):
    """Your copy of dSprites, cut into domains. The latents are one shape's y, x, orientation and scale."""

    entry: ClassVar = "imgs"
    factors: ClassVar = ("y", "x", "orientation", "scale")
    binary: ClassVar = True

    shape: Annotated[Literal["square", "ellipse", "heart"], Field(description="the shape in every image")] = "heart"

    def positions(self, archive: ImageArchive) -> np.ndarray:
        """Orientations stop short of the turn after which the shape looks the same, as in `sprites`."""
        classes = read_array(archive.path, "latents_classes")
        if classes.shape != (archive.count, 6) or classes.dtype.kind not in "iu":
            raise InputError(f"{archive.path}: latents_classes must hold 6 whole numbers for each image")
        sizes, order = [len(np.unique(levels)) for levels in classes.T], np.lexsort(classes.T[::-1])
        if math.prod(sizes) != archive.count or not np.diff(classes[order], axis=0).any(1).all():
            raise InputError(f"{archive.path} must hold each combination of its factors' levels once")
        white = order.reshape(sizes)[0]
        positions = one_level(white, f"shape={self.shape}", list(SYMMETRY).index(self.shape))
        return positions[:, : math.ceil(2 * TURN * sizes[3] / SYMMETRY[self.shape])].T
