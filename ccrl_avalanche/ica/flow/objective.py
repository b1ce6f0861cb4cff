"""What a fit minimises, for a batch of starts at once: the negative log-likelihood of a row, plus penalties.

With z = f(x), latent i in domain u has a location μᵤᵢ, a scale σᵤᵢ and a shape qᵢ. By the change of variables,

    −log p(x | u) = Σᵢ [−log qᵢ((zᵢ − μᵤᵢ) / σᵤᵢ) + log σᵤᵢ] − log |det ∂f/∂x|

μ and σ are not learned. They are the mean and deviation of the batch's own z, which maximise a Gaussian's likelihood.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.prior import SHAPE_SIZE, neg_log_prob
from ccrl_avalanche.ica.flow.sample import Sample
from ccrl_avalanche.ica.flow.stack import Blocks, Stack
from ccrl_avalanche.ica.settings import DESCENT, OBJECTIVE

RIDGE = 1e-3
"""Keeps a projection solvable where a latent that does not change gives it a row of zeros."""


class Moments(NamedTuple):
    """Each latent's mean and variance, (starts, latents, domains, 1)."""

    mean: Tensor
    variance: Tensor

    def pooled(self) -> Moments:
        """Over all domains, by the law of total variance."""
        mean = self.mean.mean(2, keepdim=True)
        return Moments(mean, (self.variance + (self.mean - mean).square()).mean(2, keepdim=True))

    def change(self) -> Tensor:
        """What a row gains from a Gaussian for each domain over one for all: meanᵤ log(σ / σᵤ), (starts, latents)."""
        return (self.pooled().variance.log() - self.variance.log()).mean((2, 3)) / 2

    def where(self, changes: Tensor) -> Moments:
        """Pooled for the latents that do not change."""
        pairs = zip(self, self.pooled(), strict=True)
        return Moments(*(by_domain.where(changes[..., None, None], pooled) for by_domain, pooled in pairs))


class Objective:
    """A start is one vector: the stack's weights, then the priors' shapes. `changing=None` infers the count."""

    def __init__(self, stack: Stack, sample: Sample, changing: int | None) -> None:
        self.stack, self.sample, self.changing = stack, sample, changing
        self.sizes = [sum(stack.sizes), SHAPE_SIZE * stack.width]
        self.assumed_to_change = torch.arange(stack.width, device=sample.device) < (changing or 0)
        # A flow can squeeze a handful of rows to a point, for an infinite likelihood. So a domain of n rows has at
        # least 2 / n² of the usual variance.
        self.variance_floor = (2 / sample.counts.square())[:, None].to(sample.device)

    def unpack(self, weights: Tensor) -> tuple[Blocks, Tensor]:
        """From (starts, size, 1 or rows), the stack's blocks and the shapes (4, starts, width, 1 or rows)."""
        layers, shape = weights.split(self.sizes, 1)
        return self.stack.split(layers), shape.unflatten(1, (SHAPE_SIZE, -1)).transpose(0, 1)

    def moments(self, mean: Tensor, variance: Tensor) -> Moments:
        return Moments(mean, torch.addcmul(variance, self.variance_floor, variance.mean(2, keepdim=True)))

    def loss(self, weights: Tensor, x: Tensor, regularisation: Tensor) -> Tensor:
        """Each start's loss, (starts,), on the rows x, (width, domains, rows)."""
        blocks, shape = self.unpack(weights[..., None])
        z, nonlinear_log_det, matrix_log_dets = self.stack.run(blocks, x.flatten(1))
        roughness = distortion(blocks["matrix"], matrix_log_dets)
        roughness = roughness + OBJECTIVE.curvature_weight * self.stack.curvature(blocks).sum(1)
        penalty = regularisation * roughness + OBJECTIVE.shape_decay * shape.square().sum((0, 2, 3))
        return (
            self.prior_loss(z.unflatten(2, x.shape[1:]), shape)
            - nonlinear_log_det.mean(1)
            - matrix_log_dets.sum(1)
            + penalty
        )

    def prior_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        """The priors' part of the loss, for outputs (starts, width, domains, rows).

        Every latent is first given a prior in each domain. An invariant one then pays back its `change`, which leaves
        it with the pooled prior's loss. Where the count is inferred, each pays c (1 − exp(−change / c)): all of a
        small change, but never more than c, the `change_cost`. So a few latents take up all of the change.
        """
        u, moments = self._standardise(z)
        change, cost = moments.change(), OBJECTIVE.change_cost
        paid = -cost * (-change / cost).expm1() if self.changing is None else change * ~self.assumed_to_change
        return (neg_log_prob(u.flatten(2), shape).mean(2) + moments.variance.log().mean((2, 3)) / 2 + paid).sum(1)

    def batch_rows(self) -> int:
        """Of each domain, in a step."""
        return max(DESCENT.batch_rows // self.sample.domains, DESCENT.fewest_batch_rows)

    def fisher_rows(self) -> int:
        """Twice a batch, and more rows of a domain than the moments that `fisher` regresses on."""
        return max(2 * DESCENT.batch_rows // self.sample.domains, 4 * self.stack.width, DESCENT.fewest_batch_rows)

    def gradient(self, weights: Tensor, x: Tensor, regularisation: Tensor) -> Tensor:
        """(starts, size). It is 0 for a start that has diverged, so that the others go on."""
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            return torch.autograd.grad(self.loss(weights, x, regularisation).sum(), weights)[0].nan_to_num(0, 0, 0)

    def fisher(self, weights: Tensor, x: Tensor) -> Tensor:
        """The Fisher information of the weights θ, with the priors' moments as nuisance parameters.

        It is (starts, size, size), and stands in for the Hessian of the loss:

        1. A row's score is s = ∂(−log p(x | u)) / ∂θ, at fixed μ and σ. Giving each row a copy of θ yields all of the
           scores from one backward pass. The matrices' log-determinants add the same to each, which step 2 removes.
        2. The loss sets μ and σ anew for every θ, so whatever they can mimic costs nothing. For a Gaussian, their own
           scores are u and u² − 1. So in each domain we regress s on B = [1, u, u²], for the changing latents u, and
           keep the residual r = s − s Bᵀ(B Bᵀ)⁻¹ B. Statistics calls r the efficient score.
        3. F = mean of r rᵀ over rows.
        """
        with torch.enable_grad():
            copies, z, log_det, shape = self.by_row(weights, x)
            _, moments = self._standardise(z.detach())
            inferred = moments.change() > OBJECTIVE.change_cost
            changes = inferred if self.changing is None else self.assumed_to_change.expand(len(z), -1)
            mean, variance = moments.where(changes)
            u = (z - mean) * variance.rsqrt()
            scores = torch.autograd.grad(neg_log_prob(u.flatten(2), shape).sum() - log_det.sum(), copies)[0]
        changing = (u.detach() * changes[..., None, None])[:, changes.any(0)].transpose(1, 2)
        return efficient_information(scores, torch.cat([changing, changing.square()], 2))

    def by_row(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each row's copy of the weights, the outputs (starts, width, domains, rows), log |det| and the shapes."""
        copies = weights.detach()[..., None].expand(-1, -1, x[0].numel()).requires_grad_()
        blocks, shape = self.unpack(copies)
        z, log_det = self.stack.layers(blocks, x.flatten(1).expand(len(weights), -1, -1))
        return copies, z.unflatten(2, x.shape[1:]), log_det, shape

    def _standardise(self, z: Tensor) -> tuple[Tensor, Moments]:
        mean = z.mean(3, keepdim=True)
        centred = z - mean
        moments = self.moments(mean, centred.square().mean(3, keepdim=True))
        return centred * moments.variance.rsqrt(), moments


def efficient_information(scores: Tensor, nuisance: Tensor) -> Tensor:
    """The mean of r rᵀ, where r is what a constant and the `nuisance` (starts, domains, any, rows) leave of a score."""
    scores = scores.unflatten(2, (nuisance.shape[1], -1)).transpose(1, 2)  # (starts, domains, size, rows)
    basis = torch.cat([torch.ones_like(scores[:, :, :1]), nuisance], 2)
    gram = basis @ basis.mT + RIDGE * torch.eye(basis.shape[2], device=scores.device)
    residuals = (scores - scores @ basis.mT @ torch.linalg.solve_ex(gram, basis).result).transpose(1, 2).flatten(2)
    return (residuals @ residuals.mT / residuals.shape[-1]).nan_to_num(0, 0, 0)


def distortion(matrices: Tensor, log_dets: Tensor) -> Tensor:
    """How far the matrices are from rotations, (starts,). Starts that are held near them end in far fewer poor optima.

    An inner matrix W of side n adds (|W|² − n) / 2 − log |det W|, which is 0 just when every singular value is 1. The
    first matrix undoes the whitening, so only its overall size counts. The last one is free.
    """
    width = matrices.shape[2]
    squares = matrices.square().sum((2, 3, 4))[:, :-1]
    return (squares - width).sum(1) / 2 - log_dets[:, 1:-1].sum(1) - width / 2 * (squares[:, 0] / width).log()
