"""What the flow and GIN share: an invertible map z = f(x), and an independent Gaussian prior on each output.

    −log p(x | u) = Σᵢ −log N(zᵢ; μᵤᵢ, σᵤᵢ²) − log |det ∂z/∂x|

For a changing output, μ and σ are the moments of the batch's own rows of domain u. A prior that was learned and then
frozen would pin the map to the coordinates of the first domains, which identify nothing. The moments minimise the
loss, so its gradient is the same whether or not they count as constants, and each row has a gradient of its own.
"""

from typing import ClassVar

import torch
from nflows.transforms import Transform
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.moments import Units, gaussian_loss

WIDEST = 1024
"""Columns. A layer is a square matrix, so a step's cost grows with the cube of their number. Colour images of 32
pixels have three times as many, and a step on them would cost 27 times as much."""


class Invertible(LatentModel):
    """A subclass sets `stack`, the map."""

    terms: ClassVar[tuple[str, ...]] = ("negative_log_likelihood",)
    stack: Transform

    def __init__(self, observations: int, latents: int, changing: int) -> None:
        super().__init__(observations, latents, changing)
        if latents > observations:
            raise InputError(f"a flow cannot find {latents} latents in {observations} columns")
        self.units, self.blocks = Units(observations), [changing, observations - changing]
        self.common = nn.Parameter(torch.zeros(2, observations - changing))
        """The means and log deviations of the outputs that do not change."""

    def too_wide(self) -> str | None:
        """What gradient steps would be asked to fit, if they cannot."""
        if self.observations <= WIDEST:
            return None
        return f"an invertible map of {self.observations:,} columns, as its square matrices allow only {WIDEST:,}"

    def new_domain(self) -> Tensor:
        """Those of the changing outputs."""
        return torch.zeros(2, self.blocks[0])

    def prepare(self, x: Tensor) -> None:
        self.units.measure(x)

    def encode(self, x: Tensor) -> Tensor:
        return self.stack(self.units(x.to(self.common)))[0][:, : self.latents]

    def statistics(self, x: Tensor) -> Tensor:
        return self.encode(x)[:, : self.changing]

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        z, log_det = self.stack(self.units(x.to(self.common)))
        return self.negative_log_likelihood(z.T, log_det, own, index)[:, None]

    def negative_log_likelihood(self, z: Tensor, log_det: Tensor, own: Tensor, index: Tensor) -> Tensor:
        """z has its rows last, so that the arithmetic vectorises."""
        changing, invariant = z.split(self.blocks)
        priors = gaussian_loss(changing, *own.permute(1, 2, 0).index_select(2, index)).sum(0)
        priors = priors + gaussian_loss(invariant, *self.common[..., None]).sum(0)
        return priors - log_det + self.observations * self.units.spread.log()

    def sample(self, domain: Tensor) -> Tensor:
        own, index = self.own_parameters(domain)
        mean, log_deviation = torch.cat([own[index], self.common.expand(len(index), -1, -1)], 2).unbind(1)
        return self.units.inverse(self.stack.inverse(mean + log_deviation.exp() * torch.randn_like(mean))[0])
