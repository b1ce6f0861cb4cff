"""The identifiable VAE (Khemakhem, Kingma, Monti and Hyvärinen, 2020).

    loss = E_q[−log N(x; g(z), noise²)] + KL(q(z | x) ‖ p(z | u)),    p(z | u) = Πᵢ N(zᵢ; μᵤᵢ, σᵤᵢ²)

It differs from their paper in three ways. The encoder does not see the domain u, since latents are scored without it.
μ and σ are not learned but set to their best values for the batch, which are the moments of its posteriors. And each
network has a linear path beside it, so that training starts from a map that loses nothing.
"""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.moments import Units, gaussian_loss, gaussians
from ccrl_avalanche.models.networks import Network


class IVAE(LatentModel):
    """The identifiable VAE of Khemakhem et al., 2020, whose prior is a Gaussian for each domain."""

    terms = ("reconstruction", "kl")
    traceable = True
    recipe: ClassVar = {"steps": 400, "learning_rate": 0.005, "decay": 0.5, "clip_norm": 10}
    deviation: Tensor

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        noise: Annotated[float, Field(gt=0, description="the decoder's deviation, as a share of a column's")] = 0.2,
        hidden: Annotated[int, Field(ge=1, le=4096, description="neurons in a hidden layer")] = 32,
    ) -> None:
        super().__init__(observations, latents, changing)
        self.units = Units(observations)
        self.register_buffer("deviation", torch.tensor(noise))  # a number would be built into the compiled step
        rotation = nn.init.orthogonal_(torch.empty(observations, latents))
        self.inwards, self.outwards = nn.Parameter(rotation), nn.Parameter(rotation.T.contiguous().clone())
        self.encoder = Network(observations, hidden, hidden, 2 * latents)
        self.decoder = Network(latents, hidden, hidden, observations)

    def new_domain(self) -> Tensor:
        return torch.zeros(2, self.changing)

    def prepare(self, x: Tensor) -> None:
        self.units.measure(x)

    def encode(self, x: Tensor) -> Tensor:
        return self._posterior(x)[0]

    def outputs(self, x: Tensor) -> Tensor:
        mean = self.encode(x)
        return torch.cat([mean, self._decode(mean)], -1)

    def statistics(self, x: Tensor) -> Tensor:
        mean, log_deviation = (part[:, : self.changing] for part in self._posterior(x))
        return torch.cat([mean, (2 * log_deviation).exp()], 1)

    def summarise(self, values: Tensor, index: Tensor, domains: int) -> Tensor:
        return gaussians(values[:, : self.changing], index, domains, spread=values[:, self.changing :])

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        mean, log_deviation = self._posterior(x)
        prior_mean, prior_log_deviation = self._priors(own, index)
        error = (self._decode(mean + log_deviation.exp() * noise) - self.units(x)) / self.deviation
        cross_entropy = gaussian_loss(mean, prior_mean, prior_log_deviation)
        cross_entropy = cross_entropy + (2 * (log_deviation - prior_log_deviation)).exp() / 2
        entropy = log_deviation + math.log(math.tau * math.e) / 2
        return torch.stack([error.square().sum(1) / 2, (cross_entropy - entropy).sum(1)], 1)

    def sample(self, domain: Tensor) -> Tensor:
        mean, log_deviation = self._priors(*self.own_parameters(domain))
        return self.units.inverse(self._decode(mean + log_deviation.exp() * torch.randn_like(mean)))

    def _posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.units(x)
        shift, log_deviation = self.encoder(x.T).T.chunk(2, 1)
        # Bounded, since far from the rows seen so far the network's output grows without limit.
        return x @ self.inwards + shift, 5 * (log_deviation / 5).tanh() + self.deviation.log()

    def _decode(self, z: Tensor) -> Tensor:
        return z @ self.outwards + self.decoder(z.T).T

    def _priors(self, own: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        """The invariant latents are standard normal."""
        return pad(own[index], (0, self.latents - self.changing)).unbind(1)
