"""An autoencoder's two small networks, and their training.

    loss = log mean |decode(c + jitter · n) − y|² + pull · mean c² + gather · meanᵤ log det(covᵤ c + jitter²) / latents

Here c = encode(y) is the code, n is standard normal and u is a domain. The pull keeps the codes together, and the
jitter keeps apart those of unlike rows. Between them they lay the rows out smoothly, with no folds. The last term is
what a Gaussian for each domain would cost. It straightens the layout, and leaves less for the flow to do. The first
logarithm makes the balance the same however well the rows can be rebuilt.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ccrl_avalanche.common.progress import tracked
from ccrl_avalanche.ica.flow.sample import Sample


@dataclass(frozen=True)
class NetworkSettings:
    hidden: tuple[int, ...] = (96, 96)
    """Neurons in each network's layers."""
    batch_rows: int = 162
    """Rows in a step, shared evenly among the domains."""
    most_batch_domains: int = 9
    """A step takes so many at random, so that each has enough rows for a covariance."""
    rate: float = 6e-3
    """Adam's, for the first half of the steps. It then falls to 0."""
    decays: tuple[float, float] = 0.9, 0.99
    """Of Adam's running means. The second is shorter than usual, since the logarithm keeps changing the scale."""
    first_jitter: float = 0.1
    """The codes' deviation is about 1. So much jitter irons out folds, and then fades over half of the steps."""
    last_jitter: float = 0.02
    """This much stays, to keep the layout smooth."""
    pull: float = 0.02
    gather: float = 0.1
    """With the jitter, these two settle the codes' deviation near 1."""


NETWORK = NetworkSettings()

Layers = list[Tensor]
"""Each layer's matrix, then its bias. Rows go last, as (columns, rows)."""


class Networks(NamedTuple):
    encoder: Layers
    decoder: Layers

    def errors(self, y: Tensor) -> Tensor:
        """For each row, the squared distance from its reconstruction."""
        return (through(self.decoder, through(self.encoder, y)) - y).square().sum(0)


def through(layers: Layers, x: Tensor) -> Tensor:
    for place in range(0, len(layers), 2):
        x = torch.addmm(layers[place + 1], layers[place], torch.nn.functional.silu(x) if place else x)
    return x


@torch.enable_grad()
def trained(sample: Sample, latents: int, steps: int) -> Networks:
    """From a fresh start, with a code of so many numbers. All weights are one vector, so that Adam's step is short."""
    widths = [sample.columns, *NETWORK.hidden, latents, *NETWORK.hidden, sample.columns]
    fresh = _fresh(widths, sample.generator)
    weights = torch.cat([one.flatten() for one in fresh]).to(sample.device).requires_grad_()

    def networks(vector: Tensor) -> Networks:
        layers = [
            part.view(one.shape) for part, one in zip(vector.split([one.numel() for one in fresh]), fresh, strict=True)
        ]
        return Networks(layers[: len(layers) // 2], layers[len(layers) // 2 :])

    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    rows = math.ceil(NETWORK.batch_rows / min(sample.domains, NETWORK.most_batch_domains))
    for step in tracked(range(steps), f"Training an autoencoder of {latents} latents"):
        encoder, decoder = networks(weights)
        y = sample.draw(rows, sample.columns, NETWORK.most_batch_domains).x.flatten(1)
        code = through(encoder, y)
        jitter = NETWORK.last_jitter + NETWORK.first_jitter * max(0, 1 - 2 * step / steps)
        noise = torch.randn(code.shape, generator=sample.generator).to(code)
        error = torch.nn.functional.mse_loss(through(decoder, code.add(noise, alpha=jitter)), y)
        spread = NETWORK.pull * code.square().mean() + NETWORK.gather * _log_volume(
            code.unflatten(1, (-1, rows)), jitter
        )
        (gradient,) = torch.autograd.grad(error.log() + spread, weights)
        # Adam (Kingma and Ba, 2015). Loading `torch.optim` would take as long as the whole training.
        mean.lerp_(gradient, 1 - NETWORK.decays[0])
        square.lerp_(gradient.square().add_(1e-16), 1 - NETWORK.decays[1])
        first, second = (1 - decay ** (step + 1) for decay in NETWORK.decays)
        rate = NETWORK.rate * min(1, 2 * (1 - step / steps)) * math.sqrt(second) / first
        weights.detach().addcdiv_(mean, square.sqrt(), value=-rate)
    return networks(weights.detach())


def _log_volume(code: Tensor, jitter: float) -> Tensor:
    """The loss's last term, for codes of (latents, domains, rows)."""
    centred = (code - code.mean(2, keepdim=True)).transpose(0, 1)
    floor = jitter**2 * torch.eye(len(code), device=code.device)
    return torch.linalg.slogdet(
        torch.baddbmm(floor, centred, centred.mT, alpha=1 / code.shape[2])
    ).logabsdet.mean() / len(code)


def _fresh(widths: list[int], generator: torch.Generator) -> Layers:
    """Uniform within ±1 / √inputs, as PyTorch's own layers start."""
    shapes = [(inputs, (outputs, side)) for inputs, outputs in pairwise(widths) for side in (inputs, 1)]
    return [(2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5 for inputs, shape in shapes]
