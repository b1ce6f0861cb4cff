"""The general incompressible-flow network (Sorrenson, Rother and Köthe, 2020).

It is a stack of affine couplings whose log scales sum to 0, so that it keeps volume:

    y₁ = z₁,    y₂ = z₂ · exp(s − mean(s)) + t,    with s and t from a network of z₁

As in their paper, each domain's prior is the moments of its rows in the batch. We put a fixed random rotation before
each coupling, where they permute the coordinates. We end with a learned matrix of determinant 1, since couplings are
slow to learn a linear map. And we give the latents that do not change one prior for all domains.
"""

from typing import Annotated, ClassVar

import torch
from nflows.transforms import Transform
from pydantic import Field
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.invertible import Invertible
from ccrl_avalanche.models.networks import Network

LARGEST_LOG_SCALE = 2.0
"""A soft bound on s, as is usual in such flows. Without one, a single step can overflow."""


class Couplings(Transform):
    rotations: Tensor

    def __init__(self, width: int, depth: int, hidden: int) -> None:
        super().__init__()
        self.halves = [width // 2, width - width // 2]
        self.register_buffer("rotations", torch.linalg.qr(torch.randn(depth, width, width)).Q.contiguous())
        self.networks = nn.ModuleList(Network(self.halves[0], hidden, 2 * self.halves[1]) for _ in range(depth))
        self.triangles = nn.Parameter(torch.zeros(width, width))

    def matrix(self) -> Tensor:
        """L U, of two triangular matrices with ones on their diagonals."""
        identity = torch.eye(len(self.triangles), dtype=self.triangles.dtype, device=self.triangles.device)
        return (self.triangles.tril(-1) + identity) @ (self.triangles.triu(1) + identity)

    def forward(self, inputs: Tensor, context: None = None) -> tuple[Tensor, Tensor]:
        z = inputs.T
        for rotation, network in zip(self.rotations, self.networks, strict=True):
            kept, moved = (rotation @ z).split(self.halves)
            log_scale, shift = _coupling(network, kept)
            z = torch.cat([kept, moved * log_scale.exp() + shift])
        return (self.matrix() @ z).T, z.new_zeros(len(inputs))

    def inverse(self, inputs: Tensor, context: None = None) -> tuple[Tensor, Tensor]:
        z = torch.linalg.solve(self.matrix(), inputs.T)
        for rotation, network in reversed(list(zip(self.rotations, self.networks, strict=True))):
            kept, moved = z.split(self.halves)
            log_scale, shift = _coupling(network, kept)
            z = rotation.T @ torch.cat([kept, (moved - shift) / log_scale.exp()])
        return z.T, z.new_zeros(len(inputs))


def _coupling(network: nn.Module, kept: Tensor) -> tuple[Tensor, Tensor]:
    raw, shift = network(kept).chunk(2)
    log_scale = LARGEST_LOG_SCALE * (raw / LARGEST_LOG_SCALE).tanh()
    return log_scale - log_scale.mean(0), shift


class GIN(Invertible):
    """The flow of Sorrenson et al., 2020, which keeps volume and has a Gaussian for each domain."""

    traceable = True
    recipe: ClassVar = {"steps": 400, "learning_rate": 0.01, "decay": 0.5, "clip_norm": 10}

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        depth: Annotated[int, Field(ge=1, le=64, description="the number of couplings")] = 4,
        hidden: Annotated[int, Field(ge=1, le=4096, description="neurons in a coupling's network")] = 10,
    ) -> None:
        super().__init__(observations, latents, changing)
        if observations < 2:
            raise InputError("couplings need at least 2 columns")
        if obstacle := self.too_wide():
            raise InputError(f"gradient steps cannot fit {obstacle}")
        self.stack = Couplings(observations, depth, hidden)
