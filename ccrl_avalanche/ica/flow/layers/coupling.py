"""Affine coupling layers (Real NVP: Dinh, Sohl-Dickstein and Bengio, 2017).

The coordinates are cut into halves z₁ and z₂. A small tanh network of z₁ gives a shift t and a log scale s:

    y₁ = z₁,    y₂ = (z₂ + t) · exp(s),    log |det ∂y/∂z| = Σ s
"""

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.stack import Blocks, Stack, affine, by_layer

RANK = 1

HIDDEN = 6
"""Neurons in a layer's network. So few keep a flow of a few latents small enough for the natural gradient."""


class Layers(Stack):
    depths = (2, 4)
    narrowest = 2

    def nonlinear_shapes(self) -> dict[str, tuple[int, ...]]:
        kept = self.width // 2
        return {
            "inner": (self.depth, HIDDEN, kept),
            "offset": (self.depth, HIDDEN),
            "outer": (self.depth, 2 * (self.width - kept), HIDDEN),
        }

    def identity_weights(self, starts: int, generator: torch.Generator | None) -> Blocks:
        shapes = self.nonlinear_shapes()
        drawn = {name: torch.randn(starts, *shape, generator=generator) for name, shape in shapes.items()}
        return {"inner": drawn["inner"] / self.width**0.5, "offset": drawn["offset"] / 2, "outer": drawn["outer"] * 0}

    def layers(self, blocks: Blocks, z: Tensor) -> tuple[Tensor, Tensor]:
        *matrices, last = by_layer(blocks["matrix"])
        log_scales = []
        for matrix, bias, network in zip(matrices, blocks["bias"].unbind(1), _networks(blocks), strict=True):
            kept, moved, shift, log_scale = self._couple(network, affine(matrix, z, bias))
            z = torch.cat([kept, (moved + shift) * log_scale.exp()], 1)
            log_scales.append(log_scale)
        return affine(last, z), torch.cat(log_scales, 1).sum(1)

    def invert_nonlinearity(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        kept, moved, shift, log_scale = self._couple(_networks(blocks)[layer], z)
        return torch.cat([kept, moved / log_scale.exp() - shift], 1)

    def curvature(self, blocks: Blocks) -> Tensor:
        return blocks["outer"].square().flatten(2).sum(2)

    def _couple(self, network: tuple[Tensor, Tensor, Tensor], z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        inner, offset, outer = network
        kept, moved = z.split([self.width // 2, self.width - self.width // 2], 1)
        shift, log_scale = affine(outer, affine(inner, kept, offset).tanh()).chunk(2, 1)
        return kept, moved, shift, log_scale


def _networks(blocks: Blocks) -> list[tuple[Tensor, Tensor, Tensor]]:
    return list(zip(by_layer(blocks["inner"]), blocks["offset"].unbind(1), by_layer(blocks["outer"]), strict=True))
