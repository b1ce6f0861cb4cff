"""Affine coupling layers (Real NVP: Dinh, Sohl-Dickstein and Bengio, 2017).

The coordinates are cut into halves z₁ and z₂. A small tanh network of z₁ gives a shift t and a log scale s:

    y₁ = z₁,    y₂ = (z₂ + t) · exp(s),    log |det ∂y/∂z| = Σ s
"""

from typing import ClassVar

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.stack import Blocks, Factors, Stack, Tape, by_layer, stacked

RANK = 1


class Layers(Stack):
    depths: ClassVar[tuple[int, ...]] = (2, 4)
    narrowest = 2
    hidden: ClassVar[int] = 6
    """Neurons in a layer's network. So few keep a flow of a few latents small enough for the natural gradient."""

    def nonlinear_shapes(self) -> dict[str, tuple[int, ...]]:
        kept = self.width // 2
        return {
            "inner": (self.depth, self.hidden, kept),
            "offset": (self.depth, self.hidden),
            "outer": (self.depth, 2 * (self.width - kept), self.hidden),
        }

    def identity_weights(self, starts: int, generator: torch.Generator | None) -> Blocks:
        shapes = self.nonlinear_shapes()
        drawn = {name: torch.randn(starts, *shape, generator=generator) for name, shape in shapes.items()}
        return {"inner": drawn["inner"] / self.width**0.5, "offset": drawn["offset"] / 2, "outer": drawn["outer"] * 0}

    def layers(self, blocks: Blocks, z: Tensor, tape: Tape) -> tuple[Tensor, list[Tensor]]:
        *matrices, last = by_layer(blocks["matrix"])
        scales = []
        for matrix, bias, network in zip(matrices, blocks["bias"].unbind(1), _networks(blocks), strict=True):
            kept, moved, hidden, shift, scale = self._couple(network, torch.baddbmm(bias, matrix, z))
            moved = (moved + shift) * scale
            tape.append((z, kept, hidden, moved, scale))
            z = torch.cat([kept, moved], 1)
            scales.append(scale)
        tape.append((z,))
        return torch.bmm(last, z), scales

    def pull_back(self, blocks: Blocks, tape: Tape, pull: Tensor) -> Factors:
        """With g the gradient at y₂, those of g y₂ − s are ∂/∂z₂ = ∂/∂t = g exp(s), and ∂/∂s = g y₂ − 1."""
        pulls, noted = [pull], []
        layers = zip(by_layer(blocks["matrix"])[1:], _networks(blocks), tape, strict=False)
        for following, (inner, _, outer), (_, kept, hidden, moved, scale) in reversed(list(layers)):
            of_kept, g = torch.bmm(following.mT, pulls[-1]).tensor_split([self.width // 2], 1)
            of_outputs = torch.cat([of_moved := g * scale, g * moved - 1], 1)
            of_hidden = torch.bmm(outer.mT, of_outputs) * (1 - hidden * hidden)
            pulls.append(torch.cat([torch.baddbmm(of_kept, inner.mT, of_hidden), of_moved], 1))
            noted.append((of_hidden, kept, of_outputs, hidden))
        of_hidden, kept, of_outputs, hidden = stacked(noted[::-1])
        pull = torch.stack(pulls[::-1], 1)
        return {
            "matrix": (pull, torch.stack([one[0] for one in tape], 1)),
            "bias": (pull[:, :-1],),
            "inner": (of_hidden, kept),
            "offset": (of_hidden,),
            "outer": (of_outputs, hidden),
        }

    def invert_nonlinearity(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        kept, moved, _, shift, scale = self._couple(_networks(blocks)[layer], z)
        return torch.cat([kept, moved / scale - shift], 1)

    def curvature(self, blocks: Blocks) -> Tensor:
        return blocks["outer"].square().flatten(2).sum(2)

    def curvature_gradient(self, blocks: Blocks) -> Blocks:
        return {"outer": 2 * blocks["outer"]}

    def _couple(self, network: tuple[Tensor, Tensor, Tensor], z: Tensor) -> tuple[Tensor, ...]:
        """z₁, z₂, the hidden neurons, t and exp(s)."""
        inner, offset, outer = network
        kept, moved = z.split([self.width // 2, self.width - self.width // 2], 1)
        hidden = torch.baddbmm(offset, inner, kept).tanh()
        shift, log_scale = torch.bmm(outer, hidden).chunk(2, 1)
        return kept, moved, hidden, shift, log_scale.exp()


def _networks(blocks: Blocks) -> list[tuple[Tensor, Tensor, Tensor]]:
    return list(zip(by_layer(blocks["inner"]), blocks["offset"].unbind(1), by_layer(blocks["outer"]), strict=True))
