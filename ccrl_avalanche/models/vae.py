"""The paper's model: the VAE of Table A1, with the loss of equation 5."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.spline import DomainSpline

SLOPE = 0.2
# After the second to the fifth layer. Table A1 has no activation after the first or the last, and two after the fifth.
SLOPES = (SLOPE, SLOPE, SLOPE, SLOPE**2)

Alpha = Annotated[float, Field(ge=0, description="weight of the invariant latents' KL term")]
Beta = Annotated[float, Field(ge=0, description="weight of the changing latents' KL term")]
Hidden = Annotated[int, Field(ge=1, le=4096, description="neurons in a hidden layer")]
Bins = Annotated[int, Field(ge=2, le=256, description="bins of a spline")]
Bound = Annotated[float, Field(gt=0, description="a spline is the identity beyond ± this")]


class MLP(nn.Module):
    """Table A1's six linear layers. They share one flat parameter, as Adam and autograd pay for each tensor."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.shapes = [(after, before) for before, after in pairwise([inputs, *[hidden] * 5, outputs])]
        self.flat = nn.Parameter(torch.zeros(sum(after * (before + 1) for after, before in self.shapes)))
        with torch.no_grad():
            for weight, _ in self.layers():
                nn.init.kaiming_normal_(weight)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight and bias, as views of the flat parameter."""
        pieces = self.flat.split([size for after, before in self.shapes for size in (after * before, after)])
        return [(w.view(shape), b) for shape, w, b in zip(self.shapes, pieces[::2], pieces[1::2], strict=True)]

    def forward(self, x: Tensor) -> Tensor:
        (first, offset), (second, shift), *middle, (last, end) = self.layers()
        # With no activation between them, the first two layers act as one, which saves a quarter of the arithmetic.
        merged = second @ first, (second * offset).sum(1) + shift
        h = x.T  # rows last, so that small products vectorise
        for (weight, bias), slope in zip([merged, *middle], SLOPES, strict=True):
            h = leaky_relu(weight @ h + bias[:, None], slope)
        return (last @ h + end[:, None]).T


class SplineVAE(LatentModel):
    """The paper's method, whatever its networks. A subclass sets them, and both map rows to rows."""

    terms = ("reconstruction", "invariant_kl", "changing_kl")
    encoder: nn.Module
    """Gives the posterior's means, and then its log variances."""
    decoder: nn.Module

    def __init__(
        self, observations: int, latents: int, changing: int, alpha: float, beta: float, bins: int, bound: float
    ) -> None:
        super().__init__(observations, latents, changing)
        self.alpha, self.beta = alpha, beta
        self.spline = DomainSpline(bins, bound)

    def new_domain(self) -> Tensor:
        return self.spline.identity(self.changing)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)[:, : self.latents]

    def outputs(self, x: Tensor) -> Tensor:
        """The posterior mean and its reconstruction, so that both halves of the network count."""
        mean = self.encode(x)
        return torch.cat([mean, self.decoder(mean)], -1)

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        """Equation 5. The invariant KL is exact; the changing KL has an exact entropy and a one-sample prior term."""
        k = self.changing
        mean, log_variance = self.encoder(x).chunk(2, -1)
        z = mean + noise * (log_variance / 2).exp()
        base, log_det = self.spline(z[:, :k], (own, index))
        reconstruction = self.squared_error(self.decoder(z), x) / 2
        invariant_kl = (mean.square() + log_variance.exp() - log_variance - 1)[:, k:].sum(-1) / 2
        changing_kl = (base.square() - log_variance[:, :k] - 1).sum(-1) / 2 - log_det
        return torch.stack([reconstruction, self.alpha * invariant_kl, self.beta * changing_kl], -1)

    def squared_error(self, decoded: Tensor, x: Tensor) -> Tensor:
        return (decoded - x).square().sum(-1)

    def sample(self, domain: Tensor) -> Tensor:
        """The decoder's mean at a draw from each row's prior."""
        base = torch.randn(len(domain), self.latents, device=domain.device)
        changing, _ = self.spline.inverse(base[:, : self.changing], self.own_parameters(domain))
        return self.decoder(torch.cat([changing, base[:, self.changing :]], -1))


class VAE(SplineVAE):
    """The paper's VAE. Each domain's spline maps the changing latents to a standard normal."""

    traceable = True

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        alpha: Alpha = 0.1,
        beta: Beta = 0.1,
        hidden: Hidden = 32,
        bins: Bins = 8,
        bound: Bound = 5.0,
    ) -> None:
        super().__init__(observations, latents, changing, alpha, beta, bins, bound)
        self.encoder = MLP(observations, hidden, 2 * latents)
        self.decoder = MLP(latents, hidden, observations)
