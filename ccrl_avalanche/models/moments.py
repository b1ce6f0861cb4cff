"""Priors from the rows at hand, and the units in which a model sees them."""

import math

import torch
from torch import Tensor, nn

TINY = 1e-12
"""A variance that keeps the loss finite where an output is constant."""


def gaussians(values: Tensor, index: Tensor, domains: int, spread: Tensor | None = None) -> Tensor:
    """The likeliest Gaussian for each column in each domain, as (domains, 2, k): its mean and log deviation.

    `spread` is a variance of each value itself. One row has no variance, and two may have almost none, so a domain
    of n rows gets 1/n⁴ of the usual variance more. That is nothing at a dozen rows.
    """
    members = (index == torch.arange(domains, device=index.device)[:, None]).to(values)
    counts = members.sum(1, keepdim=True)
    mean = members @ values / counts
    squares = (values - mean.index_select(0, index)).square()
    variance = members @ (squares if spread is None else squares + spread) / counts
    return torch.stack([mean, (variance + variance.mean(0) / counts**4 + TINY).log() / 2], 1)


def gaussian_loss(z: Tensor, mean: Tensor, log_deviation: Tensor) -> Tensor:
    """−log N(z; μ, σ²) = ((z − μ) / σ)² / 2 + log σ + log √(2π), for each entry."""
    return ((z - mean) * (-log_deviation).exp()).square() / 2 + log_deviation + math.log(math.tau) / 2


class Units(nn.Module):
    """Centres rows on the first domain, and divides by its typical deviation, so that one learning rate suits all data.

    All columns share the divisor. One that is narrow in the first domain would otherwise be huge in the next.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("spread", torch.ones(()))

    def measure(self, x: Tensor) -> None:
        spread = x.double().var(0).mean().sqrt()
        self.centre.copy_(x.mean(0))
        self.spread.copy_(spread.where(spread > 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.spread

    def inverse(self, x: Tensor) -> Tensor:
        return x * self.spread + self.centre
