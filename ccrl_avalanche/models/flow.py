"""The flow as a model that Avalanche trains: an invertible stack of layers, and independent priors on its outputs."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.flow.forms import KINDS, Form, build
from ccrl_avalanche.ica.flow.objective import distortion
from ccrl_avalanche.ica.flow.stack import Stack
from ccrl_avalanche.ica.format1 import migrate_flow
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.models.invertible import Invertible

Kind = Literal["auto", *KINDS]  # type: ignore[valid-type]
FIRST_DEPTH = 4
"""Gradient steps cannot choose a depth. Four layers can undo the paper's mixer with two to spare."""


class Flow(Invertible):
    """An invertible map with an exact likelihood. Changing latents have a location and scale in each domain.

    `refit` and `joint` fit it with the learner, which chooses whichever of `layers`, `depth` and `structure` is auto.
    The model then stands for the learner's result, and has nothing left to train. Other strategies train four hinge
    layers, with independent latents.
    """

    terms = ("negative_log_likelihood", "distortion")
    traceable = True
    recipe: ClassVar = {"steps": 400, "learning_rate": 0.03, "decay": 0.5, "clip_norm": 10}
    stack: Stack
    left: Tensor

    def __init__(
        self,
        observations: int,
        latents: int | Literal["auto"],
        changing: int | Literal["auto"],
        layers: Annotated[Kind, Field(description="the kind of layer")] = "auto",
        depth: Annotated[
            Annotated[int, Field(ge=1, le=64)] | Literal["auto"], Field(description="the number of layers")
        ] = "auto",
        stiffness: Annotated[
            float, Field(ge=0, description="holds the layers near rotations, early in a domain's gradient steps")
        ] = 0.3,
        structure: Annotated[
            Literal["auto", "independent", "causal"], Field(description="whether changing latents act on each other")
        ] = "auto",
    ) -> None:
        super().__init__(
            observations, observations if latents == "auto" else latents, 0 if changing == "auto" else changing
        )
        kind = next(iter(KINDS)) if layers == "auto" else layers
        if self.latents < KINDS[kind].narrowest:
            raise InputError(f"{kind} layers need at least {KINDS[kind].narrowest} latents")
        self.learner_options = {
            "latents": latents,
            "changing": changing,
            "layers": layers,
            "depth": depth,
            "structure": structure,
        }
        self.needs_learner = "structure=causal" if structure == "causal" else self.too_wide()
        self.adopted: Representation | None = None
        self.form, self.stiffness = Form(kind, FIRST_DEPTH if depth == "auto" else depth, observations), stiffness
        # The learner brings its own stack. Where only it can fit the rows, ours is a stand-in that costs nothing.
        self.stack = build(self.form._replace(width=KINDS[kind].narrowest) if self.too_wide() else self.form)
        self.register_buffer("left", torch.zeros(()))

    def anneal(self, left: float) -> None:
        self.left.fill_(left)

    def encode(self, x: Tensor) -> Tensor:
        if self.adopted is not None:
            return torch.from_numpy(self.adopted.encode(_array(x))).to(x)
        return super().encode(x)

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        """The penalty fades with the learning rate, so that the likelihood alone has the last word."""
        blocks = self.stack.split(self.stack.weights[None, :, None])
        z, log_det, matrix_log_dets = self.stack.run(blocks, self.units(x.to(self.common)).T)
        likelihood = self.negative_log_likelihood(z[0], log_det[0] + matrix_log_dets.sum(), own, index)
        penalty = self.stiffness * self.left * distortion(blocks["matrix"], matrix_log_dets)
        return torch.stack([likelihood, penalty.expand(len(x))], 1)

    def loss_terms_in(self, x: Tensor, domain: Tensor) -> Tensor:
        if self.adopted is not None:
            return torch.from_numpy(-self.adopted.log_prob(_array(x), domain.cpu().numpy())[:, None]).to(x)
        return super().loss_terms_in(x, domain)

    def sample(self, domain: Tensor) -> Tensor:
        if self.adopted is not None:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            return torch.from_numpy(self.adopted.sample(domain.cpu().numpy(), rng)).to(self.common)
        return super().sample(domain)

    def graph(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None if self.adopted is None else self.adopted.graph()

    def adopt(self, representation: Representation) -> None:
        self.adopted = copy.deepcopy(representation)  # a checkpoint refuses state that is held twice
        self.latents, self.changing, self.couples = representation.reduce.latents, representation.unmix.changing, False
        for unused in self.parameters():
            unused.requires_grad_(False).zero_()

    def get_extra_state(self) -> Representation | None:
        return self.adopted

    def set_extra_state(self, state: Representation | None) -> None:
        self.adopted = None
        if state is not None:
            self.adopt(state)

    def restore(self, state: Mapping[str, Any]) -> None:
        if "whitener" in state:  # format 1, whose priors had learned shapes, as only the learner's now have
            self.grow(sum(name.startswith("domains.") for name in state))
            self.adopt(migrate_flow(state))
            state = self.state_dict()
        if state["stack.weights"].shape != self.stack.weights.shape:  # stored by a release that had no stand-in
            self.stack = build(self.form).to(self.common)
        super().restore(state)


def _array(x: Tensor) -> np.ndarray:
    return x.detach().cpu().double().numpy()
