"""The paper's method for images: the loss and splines of `vae`, with convolutions in place of Table A1's networks.

Each convolution of the encoder halves the image's sides, until neither is over 4. The decoder doubles them as often,
and cuts off what it has too much.

A sum of squares over pixels depends on the images' size and contrast, so no weight of the KL terms would suit them all.
We measure it in units in which the first domain's variance, summed over pixels, is a constant V:

    reconstruction = V · ‖decoded − x‖² / (2 Σᵢ var xᵢ)
"""

import math
from itertools import pairwise
from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.moments import Units
from ccrl_avalanche.models.vae import Alpha, Beta, Bins, Bound, Hidden, SplineVAE

SMALLEST_SIDE = 4
"""Of the last feature map. It keeps some of where things are, and leaves the dense layers small."""
VARIANCE = 5.0
"""At ten times this, the priors hardly shape the latents of `sprites`. At a seventh, the latents go unused."""
FIRST_LOG_VARIANCE = -4.0
"""Of the posterior. One as wide as the prior would drown the means, and the decoder would learn to ignore them."""

ImageShape = tuple[int, int, int]
"""Height, width and channels."""


def pyramid(shape: ImageShape, filters: int) -> tuple[list[int], ImageShape]:
    """The channels from the image to the last feature map, and that map's shape."""
    height, width, channels = shape
    halvings = max(1, math.ceil(math.log2(max(height, width) / SMALLEST_SIDE)))
    widths = [channels, filters, *[2 * filters] * (halvings - 1)]
    return widths, (math.ceil(height / 2**halvings), math.ceil(width / 2**halvings), widths[-1])


def as_maps(rows: Tensor, shape: ImageShape) -> Tensor:
    """(rows, channels, height, width). The channels stay last in memory, which saves a third of the time on a CPU."""
    return rows.unflatten(1, shape).permute(0, 3, 1, 2)


def initialise(network: nn.Module) -> None:
    """Weights of variance 1 / inputs. PyTorch's own are smaller, and the image would fade on its way through."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            # Of a doubling kernel's 4 × 4 entries, 2 × 2 reach each output.
            inputs = 4 * layer.in_channels if isinstance(layer, nn.ConvTranspose2d) else layer.weight[0].numel()
            nn.init.normal_(layer.weight, std=inputs**-0.5)
            nn.init.zeros_(layer.get_parameter("bias"))


class Encoder(nn.Module):
    def __init__(self, shape: ImageShape, filters: int, hidden: int, latents: int) -> None:
        super().__init__()
        self.shape, (widths, top) = shape, pyramid(shape, filters)
        self.layers = nn.Sequential()
        for before, after in pairwise(widths):
            self.layers.extend([nn.Conv2d(before, after, 3, stride=2, padding=1), nn.SiLU()])
        last = nn.Linear(hidden, 2 * latents)
        self.layers.extend([nn.Flatten(), nn.Linear(math.prod(top), hidden), nn.SiLU(), last])
        initialise(self)
        nn.init.constant_(last.bias[latents:], FIRST_LOG_VARIANCE)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(as_maps(x, self.shape))


class Decoder(nn.Module):
    def __init__(self, inputs: int, hidden: int, filters: int, shape: ImageShape, units: Units) -> None:
        super().__init__()
        self.units = units
        self.shape, (widths, self.top) = shape, pyramid(shape, filters)
        self.dense = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, math.prod(self.top)))
        self.layers = nn.Sequential()
        for before, after in pairwise(reversed(widths)):
            self.layers.extend([nn.SiLU(), nn.ConvTranspose2d(before, after, 4, stride=2, padding=1)])
        initialise(self)

    def forward(self, z: Tensor) -> Tensor:
        height, width, _ = self.shape
        maps = self.layers(as_maps(self.dense(z), self.top))[:, :, :height, :width]
        return self.units.inverse(maps.permute(0, 2, 3, 1).flatten(1))


class ConvVAE(SplineVAE):
    """The paper's VAE with a convolutional encoder and decoder, for streams of images."""

    recipe: ClassVar = {"steps": 400, "batch_size": 32, "learning_rate": 0.003, "decay": 0.5, "clip_norm": 1}

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        image_shape: ImageShape | None,
        alpha: Alpha = 0.1,
        beta: Beta = 0.1,
        filters: Annotated[int, Field(ge=1, le=512, description="of the first convolution; twice that later")] = 16,
        hidden: Hidden = 128,
        bins: Bins = 8,
        bound: Bound = 5.0,
    ) -> None:
        super().__init__(observations, latents, changing, alpha, beta, bins, bound)
        if image_shape is None:
            raise InputError("convolutions need images, and this stream states no image_shape: use the model vae")
        if math.prod(image_shape) != observations:
            raise InputError(f"the stream's image_shape is {image_shape}, but its rows have {observations} columns")
        self.units = Units(observations)
        self.encoder = nn.Sequential(self.units, Encoder(image_shape, filters, hidden, latents))
        self.decoder = Decoder(latents, hidden, filters, image_shape, self.units)

    def prepare(self, x: Tensor) -> None:
        self.units.measure(x)

    def squared_error(self, decoded: Tensor, x: Tensor) -> Tensor:
        return VARIANCE * (decoded - x).square().mean(-1) / self.units.spread.square()
