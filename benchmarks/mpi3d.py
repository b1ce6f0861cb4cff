"""MPI3D, by Muhammad Waleed Gondal and others, from the user's own copy.

They describe it in "On the Transfer of Inductive Bias from Simulation to the Real World: a New Disentanglement
Dataset", 2019. `images` holds every combination of the object's colour, shape and size, the camera's height, the
background, and the robot arm's horizontal and vertical axes, with the last changing fastest. The file has no labels.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.archives import ImageArchive
from ccrl_benchmarks.grids import Grid, one_level

PUBLISHED = [(6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40)]
"""The factors' levels in the toy, realistic and real sets, and in the set of complex shapes."""

Level = Annotated[int, Field(ge=0, description="its level in every image, counted from 0")]


@dataclass(kw_only=True)
class MPI3D(Grid):
    """Your copy of MPI3D, cut into domains. The latents are the arm's two axes, the camera's height and the size."""

    usual: ClassVar = {"changing": 2}  # the other two have so few levels that a narrow domain would hold just one
    entry: ClassVar = "images"
    factors: ClassVar = ("vertical axis", "horizontal axis", "camera height", "object size")

    changing: int = 2
    colour: Level = 0
    shape: Level = 0
    background: Level = 0
    levels: Annotated[
        str | None, Field(pattern=r"^\d+(x\d+){6}$", description="of the factors in a file of your own: 1x1x2x3x1x8x8")
    ] = None

    def positions(self, archive: ImageArchive) -> np.ndarray:
        layouts = [tuple(map(int, self.levels.split("x")))] if self.levels else PUBLISHED
        sizes = next((sizes for sizes in layouts if math.prod(sizes) == archive.count), None)
        if sizes is None:
            counts = " or ".join(f"{math.prod(sizes):,}" for sizes in layouts)
            raise InputError(f"{archive.path} has {archive.count:,} images, not {counts}: state its factors' levels=")
        positions = np.moveaxis(np.arange(archive.count).reshape(sizes), 4, 2)
        for name in ("colour", "shape", "background"):
            positions = one_level(positions, name, getattr(self, name))
        return positions.T
