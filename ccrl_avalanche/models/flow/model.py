"""The flow: whitening, an invertible stack, and independent priors on its outputs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.flow.layers import STACKS, Form, Kind, build
from ccrl_avalanche.models.flow.prior import SHAPE_SIZE, from_normal, surprise

KINDS = list(STACKS)
FIRST_DEPTH = 4


class Flow(LatentModel):
    """An invertible map with an exact likelihood. Changing latents have a location and scale in each domain.

    It has as many outputs as observations; `readout` picks the latents among them. `refit` and `joint` choose
    whichever of `layers` and `depth` is auto. Other strategies then train four hinge layers.
    """

    terms = ("negative_log_likelihood",)
    traceable = True
    form_code: Tensor
    centre: Tensor
    whitener: Tensor
    changes: Tensor
    readout: Tensor
    offset: Tensor

    def __init__(
        self,
        observations: int,
        latents: int,
        changing: int | Literal["auto"],
        layers: Annotated[Literal["auto", Kind], Field(description="the kind of layer")] = "auto",
        depth: Annotated[
            Annotated[int, Field(ge=1, le=64)] | Literal["auto"], Field(description="the number of layers")
        ] = "auto",
    ) -> None:
        super().__init__(observations, latents, 0 if changing == "auto" else changing)
        if latents > observations:
            raise InputError(f"a flow cannot find {latents} latents in {observations} columns")
        if layers == "coupling" and latents < 2:
            raise InputError("coupling layers need at least 2 latents")
        self.infers_changing, self.layers, self.depth = changing == "auto", layers, depth
        form = Form("hinge" if layers == "auto" else layers, FIRST_DEPTH if depth == "auto" else depth, observations)
        self.stack = build(form)
        self.shape = nn.Parameter(torch.zeros(SHAPE_SIZE, observations))
        self.common = nn.Parameter(self.new_domain())
        self.register_buffer("form_code", _code(form))
        # In double precision, for columns whose spread is tiny beside their mean.
        self.register_buffer("centre", torch.zeros(observations, dtype=torch.float64))
        self.register_buffer("whitener", torch.eye(observations, dtype=torch.float64))
        self.register_buffer("changes", torch.arange(observations) < self.changing)
        self.register_buffer("readout", torch.eye(latents, observations))
        self.register_buffer("offset", torch.zeros(latents))

    @property
    def form(self) -> Form:
        return _form(self.form_code)

    def check_plugins(self, plugins: Sequence[Any]) -> None:
        refitting = [plugin for plugin in plugins if getattr(plugin, "refits", False)]
        if self.infers_changing and not refitting:
            raise InputError("only refit and joint can infer model_changing: use one of them, or give a number")
        rules = [p for p in plugins if hasattr(p, "refits") or type(p).__module__.startswith("avalanche.")]
        if refitting and len(rules) > 1:
            name = type(refitting[0]).__name__
            raise InputError(f"{name} fits the flow with no training steps, so other strategies would have no effect")

    def new_domain(self) -> Tensor:
        """Each output's location and log scale. Those of outputs that do not change go unused."""
        return torch.zeros(2, self.observations)

    def transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Every output, and the stack's log-determinant. Components past the stack's width pass through."""
        white = ((x.to(self.centre) - self.centre) @ self.whitener.T).to(self.shape)
        z, log_det = self.stack(white[:, : self.stack.width])
        return torch.cat([z, white[:, self.stack.width :]], 1), log_det

    def encode(self, x: Tensor) -> Tensor:
        return self.transform(x)[0] @ self.readout.T + self.offset

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        z, log_det = self.transform(x)
        location, log_scale = self._priors(own, index)
        priors = surprise((z - location) / log_scale.exp(), self.shape) + log_scale
        return (priors.sum(1) - log_det - torch.linalg.slogdet(self.whitener).logabsdet.to(z))[:, None]

    def sample(self, domain: Tensor) -> Tensor:
        location, log_scale = self._priors(*self.own_parameters(domain))
        z = location + log_scale.exp() * from_normal(torch.randn_like(location), self.shape)
        return self._rows(z)

    def decode(self, latents: Tensor) -> Tensor:
        """Undo `encode`. Outputs that the latents leave open stay at their priors' locations."""
        usual = self.common[0]
        return self._rows(usual + (latents - self.offset - self.readout @ usual) @ torch.linalg.pinv(self.readout).T)

    def log_densities(self, x: Tensor) -> Tensor:
        """Of each row under each known domain, (rows, domains)."""
        labels = torch.arange(len(self.domains), device=x.device)[:, None].expand(-1, len(x))
        return -torch.cat([self.loss_terms(x, *self.own_parameters(domain), x) for domain in labels], 1)

    def _rows(self, z: Tensor) -> Tensor:
        white = torch.cat([self.stack.inverse(z[:, : self.stack.width])[0], z[:, self.stack.width :]], 1)
        return (torch.linalg.solve(self.whitener, white.T.to(self.whitener)).T + self.centre).to(z)

    def reform(self, form: Form) -> None:
        """Change the layers, whose weights are then arbitrary. The parameter stays the one that optimisers hold."""
        weights, stack = self.stack.weights, build(form, torch.Generator())
        weights.data, weights.grad = stack.weights.data.to(weights), None
        stack.weights = weights
        self.stack = stack
        self.form_code.copy_(_code(form))

    def restore(self, state: Mapping[str, Any]) -> None:
        self.reform(_form(state["form_code"]))
        super().restore(state)
        self.changing = int(self.changes.sum())

    def _priors(self, own: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        return own[index].where(self.changes, self.common).unbind(1)


def _code(form: Form) -> Tensor:
    return torch.tensor([KINDS.index(form.kind), form.depth, form.width])


def _form(code: Tensor) -> Form:
    kind, depth, width = code.tolist()
    return Form(KINDS[kind], depth, width)
