"""What a fit minimises, for a batch of starts: the negative log-likelihood, with priors in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor

from ccrl_avalanche.fitting.sample import Sample
from ccrl_avalanche.models.flow.layers import Blocks, Stack
from ccrl_avalanche.models.flow.prior import SHAPE_SIZE, surprise

# Nats a row. Where the count is inferred, a latent pays up to this much for having a prior in each domain.
CHANGE_COST = 0.15
SHAPE_DECAY, CURVATURE_COST = 0.002, 0.015


class Moments(NamedTuple):
    """Each latent's mean and variance, (starts, latents, domains, 1)."""

    mean: Tensor
    variance: Tensor

    def pooled(self) -> "Moments":
        mean = self.mean.mean(2, keepdim=True)
        return Moments(mean, (self.variance + (self.mean - mean).square()).mean(2, keepdim=True))

    def change(self) -> Tensor:
        """The nats a row that a Gaussian in each domain gains over one for all, (starts, latents)."""
        return (self.pooled().variance.log() - self.variance.log()).mean((2, 3)) / 2

    def where(self, changes: Tensor) -> "Moments":
        """Pooled for the latents that do not change."""
        pairs = zip(self, self.pooled(), strict=True)
        return Moments(*(own.where(changes[..., None, None], shared) for own, shared in pairs))


class Objective:
    """A start is one vector: the stack's weights, then the priors' shapes. `changing=None` infers the count."""

    def __init__(self, stack: Stack, sample: Sample, changing: int | None) -> None:
        self.stack, self.sample, self.changing = stack, sample, changing
        self.sizes = [sum(stack.sizes), SHAPE_SIZE * stack.width]
        self.first = torch.arange(stack.width, device=sample.device) < (changing or 0)
        # A flow can squeeze a handful of rows to a point, for an infinite likelihood.
        self.floor = (2 / sample.counts.square())[:, None].to(sample.device)

    def unpack(self, weights: Tensor) -> tuple[Blocks, Tensor]:
        """From (starts, size, 1 or rows), the stack's blocks and the shapes (4, starts, width, 1 or rows)."""
        layers, shape = weights.split(self.sizes, 1)
        return self.stack.split(layers), shape.unflatten(1, (SHAPE_SIZE, -1)).transpose(0, 1)

    def moments(self, mean: Tensor, variance: Tensor) -> Moments:
        return Moments(mean, torch.addcmul(variance, self.floor, variance.mean(2, keepdim=True)))

    def loss(self, weights: Tensor, x: Tensor, stiffness: Tensor) -> Tensor:
        """Each start's loss on x, (width, domains, rows). The priors take their moments from x itself."""
        blocks, shape = self.unpack(weights[..., None])
        z, bends, matrices = self.stack.run(blocks, x.flatten(1))
        u, moments = self._standardise(z.unflatten(2, x.shape[1:]))
        change = moments.change()
        # An invariant latent pays in full for differing by domain. With the count inferred, the charge levels off.
        sharing = -CHANGE_COST * (-change / CHANGE_COST).expm1() if self.changing is None else change * ~self.first
        priors = surprise(u.flatten(2), shape).mean(2) + moments.variance.log().mean((2, 3)) / 2 + sharing
        strain = _distortion(blocks["matrix"], matrices) + CURVATURE_COST * self.stack.curvature(blocks).sum(1)
        penalty = stiffness * strain + SHAPE_DECAY * shape.square().sum((0, 2, 3))
        return priors.sum(1) - bends.mean(1) - matrices.sum(1) + penalty

    def gradient(self, weights: Tensor, x: Tensor, stiffness: Tensor) -> Tensor:
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            return torch.autograd.grad(self.loss(weights, x, stiffness).sum(), weights)[0].nan_to_num(0, 0, 0)

    def fisher(self, weights: Tensor, x: Tensor) -> Tensor:
        """The covariance of the rows' gradients, (starts, size, size), less what the priors' moments absorb."""
        with torch.enable_grad():
            copies = weights.detach()[..., None].expand(-1, -1, x[0].numel()).requires_grad_()
            blocks, shape = self.unpack(copies)
            z, bends = self.stack.layers(blocks, x.flatten(1).expand(len(weights), -1, -1))
            z = z.unflatten(2, x.shape[1:])
            _, moments = self._standardise(z.detach())
            changes = moments.change() > CHANGE_COST if self.changing is None else self.first.expand(len(z), -1)
            mean, variance = moments.where(changes)
            u = (z - mean) * variance.rsqrt()
            scores = torch.autograd.grad(surprise(u.flatten(2), shape).sum() - bends.sum(), copies)[0]
        scores = scores.unflatten(2, x.shape[1:]).transpose(1, 2)  # (starts, domains, size, rows)
        own = (u.detach() * changes[..., None, None])[:, changes.any(0)].transpose(1, 2)
        basis = torch.cat([torch.ones_like(scores[:, :, :1]), own, own.square()], 2)
        gram = basis @ basis.mT + 1e-3 * torch.eye(basis.shape[2], device=x.device)
        scores = (scores - scores @ basis.mT @ torch.linalg.solve_ex(gram, basis).result).transpose(1, 2).flatten(2)
        return (scores @ scores.mT / scores.shape[-1]).nan_to_num(0, 0, 0)

    def _standardise(self, z: Tensor) -> tuple[Tensor, Moments]:
        mean = z.mean(3, keepdim=True)
        centred = z - mean
        moments = self.moments(mean, centred.square().mean(3, keepdim=True))
        return centred * moments.variance.rsqrt(), moments


def _distortion(matrices: Tensor, log_dets: Tensor) -> Tensor:
    """Zero where the inner matrices are rotations, and the first one keeps the overall scale.

    Starts that are held near rotations at first end in far fewer poor optima. The penalty then fades.
    """
    width = matrices.shape[2]
    squares = matrices.square().sum((2, 3, 4))[:, :-1]
    return (squares - width).sum(1) / 2 - log_dets[:, 1:-1].sum(1) - width / 2 * (squares[:, 0] / width).log()
