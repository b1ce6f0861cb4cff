"""What a fit minimises, for a batch of starts at once: the negative log-likelihood of a row, plus penalties.

With z = f(x), latent i in domain u has a location μᵤᵢ, a scale σᵤᵢ and a shape qᵢ. By the change of variables,

    −log p(x | u) = Σᵢ [−log qᵢ((zᵢ − μᵤᵢ) / σᵤᵢ) + log σᵤᵢ] − log |det ∂f/∂x|

μ and σ are not learned. They are the mean and deviation of the batch's own z, which maximise a Gaussian's likelihood.

    loss = its mean + regularisation · (distortion + curvature_weight · curvature) + shape_decay · |shape|²

A descent needs only the gradient, so the loss itself is never computed. The tests check one against the other.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.prior import SHAPE_SIZE, gradients
from ccrl_avalanche.ica.flow.sample import Draw, Sample
from ccrl_avalanche.ica.flow.stack import Blocks, Stack, Tape, by_row, summed
from ccrl_avalanche.ica.settings import DESCENT, OBJECTIVE

RIDGE = 1e-3
"""Keeps a projection solvable where a latent that does not change gives it a row of zeros."""


class Moments(NamedTuple):
    """Each latent's mean and variance, (starts, latents, domains, 1)."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def floored(cls, mean: Tensor, variance: Tensor, floor: Tensor) -> Moments:
        return cls(mean, torch.addcmul(variance, floor, variance.mean(2, keepdim=True)))

    def pooled(self) -> Moments:
        """Over all domains, by the law of total variance."""
        mean = self.mean.mean(2, keepdim=True)
        return Moments(mean, (self.variance + (self.mean - mean).square()).mean(2, keepdim=True))

    def change(self, pooled: Moments) -> Tensor:
        """What a row gains from a Gaussian for each domain over one for all: meanᵤ log(σ / σᵤ), (starts, latents)."""
        return (pooled.variance / self.variance).log_().mean((2, 3)) / 2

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

    def unpack(self, weights: Tensor) -> tuple[Blocks, Tensor]:
        """From (starts, size, 1), the stack's blocks and the shapes (4, starts, width, 1)."""
        layers, shape = weights.split(self.sizes, 1)
        return self.stack.split(layers), shape.unflatten(1, (SHAPE_SIZE, -1)).transpose(0, 1)

    def batch_rows(self) -> int:
        """Of each domain, in a step."""
        return max(DESCENT.batch_rows // self.sample.domains, DESCENT.fewest_batch_rows)

    def batch(self) -> Draw:
        """A step's rows. Of many domains it takes a few, but enough to tell the latents apart."""
        width = self.stack.width
        return self.sample.draw(self.batch_rows(), width, max(DESCENT.most_batch_domains, 2 * width + 1))

    def fisher_rows(self) -> int:
        """Twice a batch, and more rows of a domain than the moments that `fisher` regresses on."""
        return max(2 * DESCENT.batch_rows // self.sample.domains, 4 * self.stack.width, DESCENT.fewest_fisher_rows)

    def gradient(self, weights: Tensor, rows: Draw, regularisation: Tensor) -> Tensor:
        """(starts, size). It is 0 for a start that has diverged, so that the others go on."""
        blocks, shape, tape, z = self._forward(weights, rows)
        pull, of_shape = self.prior_gradients(z, shape, rows.floor)
        factors = self.stack.pull_back(blocks, tape, pull.flatten(2))
        parts = [*(summed(factors[name]) for name in self.stack.shapes), summed((of_shape,))]
        gradient = torch.cat(parts, 1).div_(pull[0, 0].numel())

        own, of_shape = self.unpack(gradient[..., None])
        strength = regularisation[:, None, None, None]
        own["matrix"][..., 0].add_(_matrix_gradient(blocks["matrix"][..., 0], strength))
        for name, slope in self.stack.curvature_gradient(blocks).items():
            own[name].flatten(3).addcmul_(slope.flatten(3), strength, value=OBJECTIVE.curvature_weight)
        of_shape.add_(shape, alpha=2 * OBJECTIVE.shape_decay)
        return gradient.nan_to_num_(0, 0, 0)

    def prior_gradients(self, z: Tensor, shape: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's gradients of the priors' part of the loss, for the outputs z, (starts, width, domains, rows).

        Every latent is first given a prior in each domain. An invariant one then pays back its `change`, which leaves
        it with the pooled prior's loss. Where the count is inferred, each pays c (1 − exp(−change / c)): all of a
        small change, but never more than c, the `change_cost`. So a few latents take up all of the change.

        With p the slope of that payment, g = ∂(−log q)/∂u, and m and v the pooled mean and variance:

            ∂/∂μᵤ = p (μᵤ − m) / v − mean(g) / σᵤ,    2 ∂/∂σᵤ² = (1 − p − mean(g u)) / σᵤ² + p / v
        """
        centred, moments = _centred(z, floor)
        pooled, inverse_scale = moments.pooled(), moments.variance.rsqrt()
        g, of_shape = gradients((u := centred * inverse_scale).flatten(2), shape)
        g, inferred = g.view_as(u), self.changing is None
        paying = (moments.change(pooled) / -OBJECTIVE.change_cost).exp() if inferred else ~self.assumed_to_change
        p = paying.to(z)[..., None, None]
        of_mean = p * (moments.mean - pooled.mean) / pooled.variance - g.mean(3, keepdim=True) * inverse_scale
        of_variance = (1 - p - u.mul_(g).mean(3, keepdim=True)) / moments.variance + p / pooled.variance
        of_variance = of_variance + (floor * of_variance).mean(2, keepdim=True)
        return torch.addcmul(of_mean, g, inverse_scale).addcmul_(centred, of_variance), of_shape

    def fisher(self, weights: Tensor, rows: Draw) -> Tensor:
        """The Fisher information of the weights θ, with the priors' moments as nuisance parameters.

        It is (starts, size, size), and stands in for the Hessian of the loss:

        1. A row's score is s = ∂(−log p(x | u)) / ∂θ, at fixed μ and σ. The matrices' log-determinants add the same to
           each, which step 2 removes.
        2. The loss sets μ and σ anew for every θ, so whatever they can mimic costs nothing. For a Gaussian, their own
           scores are u and u² − 1. So in each domain we regress s on B = [1, u, u²], for the changing latents u, and
           keep the residual r = s − s Bᵀ(B Bᵀ)⁻¹ B. Statistics calls r the efficient score.
        3. F = mean of r rᵀ over rows.
        """
        blocks, shape, tape, z = self._forward(weights, rows)
        pull, of_shape, nuisance = self.prior_scores(z, shape, rows.floor)
        factors = self.stack.pull_back(blocks, tape, pull.flatten(2))
        scores = [*(by_row(factors[name]) for name in self.stack.shapes), by_row((of_shape,))]
        return efficient_information(torch.cat(scores, 1), nuisance)

    def prior_scores(self, z: Tensor, shape: Tensor, floor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `prior_gradients`, at fixed moments. Then the moments' own scores, (starts, domains, any, rows)."""
        moments = _centred(z, floor)[1]
        inferred = moments.change(moments.pooled()) > OBJECTIVE.change_cost
        changes = inferred if self.changing is None else self.assumed_to_change.expand(len(z), -1)
        mean, variance = moments.where(changes)
        u = (z - mean) * variance.rsqrt()
        g, of_shape = gradients(u.flatten(2), shape)
        changing = (u * changes[..., None, None])[:, changes.any(0)].transpose(1, 2)
        return g.view_as(u) * variance.rsqrt(), of_shape, torch.cat([changing, changing.square()], 2)

    def _forward(self, weights: Tensor, rows: Draw) -> tuple[Blocks, Tensor, Tape, Tensor]:
        (blocks, shape), tape = self.unpack(weights[..., None]), Tape()
        z = self.stack.layers(blocks, rows.x.flatten(1).expand(len(weights), -1, -1), tape)[0]
        return blocks, shape, tape, z.unflatten(2, rows.x.shape[1:])


def _centred(z: Tensor, floor: Tensor) -> tuple[Tensor, Moments]:
    centred = z - (mean := z.mean(3, keepdim=True))
    return centred, Moments.floored(mean, (centred * centred).mean(3, keepdim=True), floor)


def efficient_information(scores: Tensor, nuisance: Tensor) -> Tensor:
    """The mean of r rᵀ, where r is what a constant and the `nuisance` (starts, domains, any, rows) leave of a score.

    The scores are overwritten with r, since copying them would take as long as the rest.
    """
    basis = torch.nn.functional.pad(nuisance, (0, 0, 1, 0), value=1.0)
    gram = basis @ basis.mT + RIDGE * torch.eye(basis.shape[2], device=scores.device)
    solved = torch.linalg.inv_ex(gram).inverse @ basis
    for u, own in enumerate(scores.chunk(basis.shape[1], 2)):
        own.baddbmm_(own @ basis[:, u].mT, solved[:, u], alpha=-1)
    return (scores @ scores.mT).div_(scores.shape[-1]).nan_to_num_(0, 0, 0)


def distortion(matrices: Tensor, log_dets: Tensor) -> Tensor:
    """How far the matrices are from rotations, (starts,). Starts that are held near them end in far fewer poor optima.

    An inner matrix W of side n adds (|W|² − n) / 2 − log |det W|, which is 0 just when every singular value is 1. The
    first matrix undoes the whitening, so only its overall size counts. The last one is free.
    """
    width = matrices.shape[2]
    squares = matrices.square().sum((2, 3, 4))[:, :-1]
    return (squares - width).sum(1) / 2 - log_dets[:, 1:-1].sum(1) - width / 2 * (squares[:, 0] / width).log()


def _matrix_gradient(matrices: Tensor, strength: Tensor) -> Tensor:
    """Of `strength` · `distortion` − Σ log |det W|, by ∂ log |det W| / ∂W = W⁻ᵀ."""
    inverses = torch.linalg.inv_ex(matrices).inverse.mT
    first, pulled = matrices[:, :1], matrices - inverses
    pulled[:, :1] = first - matrices.shape[2] * first / first.square().sum((2, 3), keepdim=True)
    pulled[:, -1] = 0
    return pulled.mul_(strength).sub_(inverses)
