"""The flow as a model that Avalanche trains: an invertible stack of layers, and independent priors on its outputs."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.flow.forms import KINDS, Form, build
from ccrl_avalanche.ica.flow.prior import SHAPE_SIZE, from_normal, neg_log_prob
from ccrl_avalanche.ica.format1 import migrate_flow
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.models.base import LatentModel

Kind = Literal["auto", *KINDS]  # type: ignore[valid-type]
FIRST_DEPTH = 4
"""Gradient steps cannot choose a depth. Four layers can undo the paper's mixer with two to spare."""


class Flow(LatentModel):
    """An invertible map with an exact likelihood. Changing latents have a location and scale in each domain.

    `refit` and `joint` fit it with the learner, which chooses whichever of `layers` and `depth` is auto. The model then
    stands for the learner's result, and has nothing left to train. Other strategies train four hinge layers.
    """

    terms = ("negative_log_likelihood",)
    traceable = True
    changes: Tensor

    def __init__(
        self,
        observations: int,
        latents: int | Literal["auto"],
        changing: int | Literal["auto"],
        layers: Annotated[Kind, Field(description="the kind of layer")] = "auto",
        depth: Annotated[
            Annotated[int, Field(ge=1, le=64)] | Literal["auto"], Field(description="the number of layers")
        ] = "auto",
    ) -> None:
        super().__init__(
            observations, observations if latents == "auto" else latents, 0 if changing == "auto" else changing
        )
        kind = next(iter(KINDS)) if layers == "auto" else layers
        if self.latents > observations:
            raise InputError(f"a flow cannot find {latents} latents in {observations} columns")
        if self.latents < KINDS[kind].narrowest:
            raise InputError(f"{kind} layers need at least {KINDS[kind].narrowest} latents")
        self.learner_options = {"latents": latents, "changing": changing, "layers": layers, "depth": depth}
        self.adopted: Representation | None = None
        self.stack = build(Form(kind, FIRST_DEPTH if depth == "auto" else depth, observations))
        self.shape = nn.Parameter(torch.zeros(SHAPE_SIZE, observations))
        self.common = nn.Parameter(self.new_domain())
        self.register_buffer("changes", torch.arange(observations) < self.changing)

    def new_domain(self) -> Tensor:
        """Each output's location and log scale. Outputs that do not change use `common` instead."""
        return torch.zeros(2, self.observations)

    def encode(self, x: Tensor) -> Tensor:
        if self.adopted is not None:
            return torch.from_numpy(self.adopted.encode(_array(x))).to(x)
        return self.stack(x.to(self.shape))[0][:, : self.latents]

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        """−log p(x | u) = Σᵢ [−log qᵢ((zᵢ − μᵤᵢ) / σᵤᵢ) + log σᵤᵢ] − log |det ∂z/∂x|."""
        z, log_det = self.stack(x.to(self.shape))
        location, log_scale = self._priors(own, index)
        priors = neg_log_prob((z - location) / log_scale.exp(), self.shape) + log_scale
        return (priors.sum(1) - log_det)[:, None]

    def loss_terms_in(self, x: Tensor, domain: Tensor) -> Tensor:
        if self.adopted is not None:
            return torch.from_numpy(-self.adopted.log_prob(_array(x), domain.cpu().numpy())[:, None]).to(x)
        return super().loss_terms_in(x, domain)

    def sample(self, domain: Tensor) -> Tensor:
        if self.adopted is not None:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            return torch.from_numpy(self.adopted.sample(domain.cpu().numpy(), rng)).to(self.shape)
        location, log_scale = self._priors(*self.own_parameters(domain))
        return self.stack.inverse(location + log_scale.exp() * from_normal(torch.randn_like(location), self.shape))[0]

    def adopt(self, representation: Representation) -> None:
        self.adopted = copy.deepcopy(representation)  # a checkpoint refuses state that is held twice
        self.latents, self.changing = representation.reduce.latents, representation.unmix.changing
        for unused in self.parameters():
            unused.requires_grad_(False).zero_()

    def get_extra_state(self) -> Representation | None:
        return self.adopted

    def set_extra_state(self, state: Representation | None) -> None:
        self.adopted = None
        if state is not None:
            self.adopt(state)

    def restore(self, state: Mapping[str, Any]) -> None:
        if "whitener" in state:  # format 1, in which only a refit changed that matrix from the identity
            refitted = not torch.equal(state["whitener"], torch.eye(self.observations).to(state["whitener"]))
            self.grow(sum(name.startswith("domains.") for name in state))
            self.set_extra_state(migrate_flow(state) if refitted else None)
            state = {name: value if refitted else state.get(name) for name, value in self.state_dict().items()}
        super().restore(state)

    def _priors(self, own: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        return own[index].where(self.changes, self.common).unbind(1)


def _array(x: Tensor) -> np.ndarray:
    return x.detach().cpu().double().numpy()
