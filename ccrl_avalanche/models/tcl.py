"""Time-contrastive learning (Hyvärinen and Morioka, 2016).

A network h and a multinomial logistic regression learn to tell the domains apart:

    loss = −log softmaxᵥ(wᵥ · h(x) + bᵥ)[u]

Where latents change only in scale, h becomes a linear mixture of a function of each latent's size, such as |zᵢ| or
zᵢ². Linear ICA then separates those. Signs are lost for good, so judge it against |z|.

As in their paper, the hidden layers are maxout units and the last is an absolute value.
"""

from itertools import pairwise
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.fastica import independent_directions
from ccrl_avalanche.models.linear import Linear
from ccrl_avalanche.models.moments import Units

PIECES = 2
"""Of a maxout unit. Two can make a leaky ReLU or undo one."""


class TCL(LatentModel):
    """Time-contrastive learning of Hyvärinen and Morioka, 2016. It finds each latent's size, and loses its sign."""

    terms = ("cross_entropy",)
    traceable = True
    contrasts = True
    recipe: ClassVar = {"steps": 400, "learning_rate": 0.01, "decay": 0.5, "clip_norm": 10}

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int,
        depth: Annotated[int, Field(ge=1, le=16, description="layers of the network")] = 3,
        hidden: Annotated[int, Field(ge=1, le=4096, description="maxout units in a hidden layer")] = 32,
    ) -> None:
        super().__init__(observations, latents, changing)
        widths = [observations, *[hidden] * (depth - 1)]
        self.units, self.unmix = Units(observations), Linear(latents)
        self.hidden = nn.ModuleList(nn.Linear(before, PIECES * after) for before, after in pairwise(widths))
        self.last = nn.Linear(widths[-1], latents)

    def new_domain(self) -> Tensor:
        """w, and then b."""
        return torch.zeros(self.latents + 1)

    def prepare(self, x: Tensor) -> None:
        self.units.measure(x)

    def outputs(self, x: Tensor) -> Tensor:
        """The features h."""
        x = self.units(x)
        for layer in self.hidden:
            x = torch.maximum(*layer(x).chunk(PIECES, 1))
        return self.last(x).abs()

    def encode(self, x: Tensor) -> Tensor:
        return self.unmix(self.outputs(x))

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        return -(pad(self.outputs(x), (0, 1), value=1.0) @ own.T).log_softmax(1).gather(1, index[:, None])

    def finish(self, x: Tensor, domain: Tensor) -> None:
        self.unmix.fit(self.outputs(x), domain, lambda white, _: independent_directions(white))
