"""Preconditioned stochastic descent on a batch of starts. Weights and gradients are (starts, size).

A domain that is a hundred times narrower than the others makes the loss 10,000 times as curved in some directions,
across all layers at once. Adam crawls there, and the natural gradient does not.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ccrl_avalanche.common.progress import tracked
from ccrl_avalanche.ica.flow.objective import Objective
from ccrl_avalanche.ica.settings import DESCENT


class NaturalGradient:
    """Steps along F⁻¹g, where F is the Fisher information and g the gradient (Amari, 1998), with momentum.

    With F = L Lᵀ, the step is L⁻ᵀ (L⁻¹g / |L⁻¹g|). Its length in the Fisher metric is 1, so it changes the density
    by about the same amount whatever the scale of the loss.
    """

    def __init__(self, objective: Objective, weights: Tensor) -> None:
        self.objective = objective
        self.velocity = torch.zeros_like(weights)
        self.inverse_root = weights.new_zeros(len(weights), 0, 0)
        self.rows = objective.fisher_rows()

    def keep(self, starts: list[int]) -> None:
        self.velocity, self.inverse_root = self.velocity[starts], self.inverse_root[starts]

    def direction(self, step: int, weights: Tensor, gradient: Tensor, regularisation: Tensor) -> Tensor:
        if step % DESCENT.fisher_every == 0:
            rows = self.objective.sample.draw(self.rows, self.objective.stack.width, DESCENT.most_fisher_domains)
            fisher = self.objective.fisher(weights, rows)
            fisher.diagonal(0, 1, 2).mul_(1 + DESCENT.fisher_share).add_(
                DESCENT.fisher_damping + regularisation[:, None]
            )
            factor, failed = torch.linalg.cholesky_ex(fisher)
            identity = torch.eye(weights.shape[1], device=weights.device)
            factor = factor.where(failed[:, None, None] == 0, identity)
            self.inverse_root = torch.linalg.solve_triangular(factor, identity, upper=False).mT.contiguous()  # L⁻ᵀ
        whitened = torch.nn.functional.normalize(gradient[:, None] @ self.inverse_root, dim=2)
        return self.velocity.lerp_((whitened @ self.inverse_root.mT)[:, 0], 1 - DESCENT.momentum)


class Soap:
    """SOAP (Vyas et al., 2024), for flows too large for the natural gradient.

    For each matrix's gradient G it keeps running means of G Gᵀ and GᵀG, with eigenvectors P and Q. It takes Adam's
    step for PᵀG Q, and rotates that back. Weights outside the matrices get Adam's plain step.
    """

    def __init__(self, objective: Objective, weights: Tensor) -> None:
        self.objective = objective
        self.velocity, self.second_moment = torch.zeros_like(weights), torch.zeros_like(weights)
        self.grams = weights.new_zeros(2, *self._matrices(weights).shape)

    def direction(self, step: int, weights: Tensor, gradient: Tensor, regularisation: Tensor) -> Tensor:
        matrices, decay = self._matrices(gradient), DESCENT.soap_decay
        self.grams.lerp_(torch.stack([matrices @ matrices.mT, matrices.mT @ matrices]), 1 - decay)
        if step % DESCENT.soap_every == 0:
            self.bases = torch.linalg.eigh(self.grams.double().nan_to_num(0, 0, 0)).eigenvectors.to(weights)
        self.velocity.lerp_(gradient, 1 - DESCENT.momentum)
        self.second_moment.lerp_(self._rotated(gradient, self.bases).square(), 1 - decay)
        deviation = (self.second_moment / (1 - decay ** (step + 1))).sqrt() + 1e-8
        scaled = (self._rotated(self.velocity, self.bases) / deviation).clamp(-1, 1)
        return DESCENT.soap_rate * self._rotated(scaled, self.bases.mT)

    def _matrices(self, vectors: Tensor) -> Tensor:
        return self.objective.unpack(vectors)[0]["matrix"]

    def _rotated(self, vectors: Tensor, bases: Tensor) -> Tensor:
        rotated = vectors.clone()
        self._matrices(rotated).copy_(bases[0].mT @ self._matrices(vectors) @ bases[1])
        return rotated


def is_large(size: int) -> bool:
    return size > DESCENT.most_dense_weights


def descend(
    objective: Objective,
    weights: Tensor,
    rate: Tensor,
    regularisation: Tensor,
    steps: int,
    survivors: Callable[[Tensor], list[int]] | None = None,
) -> Tensor:
    """Train each start with its own rate and regularisation. Part of the way, only the `survivors` go on.

    Both hold for the first half of the steps. Then `left` falls from 1 to 0, the rate with its square and the
    regularisation with its cube, so that the likelihood alone has the last word.
    """
    optimiser = Soap(objective, weights) if is_large(weights.shape[1]) else NaturalGradient(objective, weights)
    cull = round(DESCENT.cull_at * steps)
    for step in tracked(range(steps), f"Fitting flows of {objective.stack.depth} layers"):
        if survivors and isinstance(optimiser, NaturalGradient) and len(weights) > 2 and step == cull:
            kept = survivors(weights)
            weights, rate, regularisation = weights[kept], rate[kept], regularisation[kept]
            optimiser.keep(kept)
        left = min(1.0, 2 * (1 - step / steps))
        now = regularisation * left**3 + DESCENT.last_regularisation
        gradient = objective.gradient(weights, objective.batch(), now)
        direction = optimiser.direction(step, weights, gradient, now)
        weights = torch.addcmul(weights, rate[:, None], direction, value=-(left**2))
    return weights
