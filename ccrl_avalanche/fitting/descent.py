"""Stochastic descent on a batch of starts, preconditioned.

A domain that is a hundred times narrower than the others makes some directions 10,000 times stiffer, across all
layers at once. Adam crawls there; the natural gradient does not.
"""

from typing import Protocol

import torch
from torch import Tensor

from ccrl_avalanche.fitting.objective import Objective

MOMENTUM = 0.9
BATCH_ROWS, FEWEST_BATCH_ROWS = 288, 32
MOST_DENSE_WEIGHTS = 900
LAST_STIFFNESS = 0.005


class Direction(Protocol):
    def __call__(self, step: int, weights: Tensor, gradient: Tensor, stiffness: Tensor) -> Tensor:
        """The step to take at a rate of 1, (starts, size)."""


class Natural:
    """The natural gradient with momentum, each step of unit length in the Fisher metric."""

    REFRESH, DAMPING = 30, 0.05

    def __init__(self, objective: Objective, weights: Tensor) -> None:
        self.objective = objective
        self.velocity = torch.zeros_like(weights)
        self.rows = max(2 * BATCH_ROWS // objective.sample.domains, 4 * objective.stack.width, FEWEST_BATCH_ROWS)

    def __call__(self, step: int, weights: Tensor, gradient: Tensor, stiffness: Tensor) -> Tensor:
        if step % self.REFRESH == 0:
            fisher = self.objective.fisher(weights, self.objective.sample.draw(self.rows, self.objective.stack.width))
            fisher.diagonal(0, 1, 2).mul_(1.001).add_(self.DAMPING + stiffness[:, None])
            factor, failed = torch.linalg.cholesky_ex(fisher)
            identity = torch.eye(weights.shape[1], device=weights.device)
            factor = factor.where(failed[:, None, None] == 0, identity)
            self.root = torch.linalg.solve_triangular(factor, identity, upper=False).mT.contiguous()
        whitened = torch.nn.functional.normalize(gradient[:, None] @ self.root, dim=2)
        return self.velocity.lerp_((whitened @ self.root.mT)[:, 0], 1 - MOMENTUM)


class Soap:
    """Adam in the eigenbases of each matrix's gradient (Vyas et al., 2024), for flows too large for `Natural`."""

    REFRESH, DECAY, RATE = 20, 0.97, 0.12

    def __init__(self, objective: Objective, weights: Tensor) -> None:
        self.objective = objective
        self.velocity, self.power = torch.zeros_like(weights), torch.zeros_like(weights)
        self.sides = weights.new_zeros(2, *self._matrices(weights).shape)

    def __call__(self, step: int, weights: Tensor, gradient: Tensor, stiffness: Tensor) -> Tensor:
        matrices = self._matrices(gradient)
        self.sides.lerp_(torch.stack([matrices @ matrices.mT, matrices.mT @ matrices]), 1 - self.DECAY)
        if step % self.REFRESH == 0:
            self.bases = torch.linalg.eigh(self.sides.double().nan_to_num(0, 0, 0)).eigenvectors.to(weights)
        self.velocity.lerp_(gradient, 1 - MOMENTUM)
        self.power.lerp_(self._turned(gradient, self.bases).square(), 1 - self.DECAY)
        spread = (self.power / (1 - self.DECAY ** (step + 1))).sqrt() + 1e-8
        scaled = (self._turned(self.velocity, self.bases) / spread).clamp(-1, 1)
        return self.RATE * self._turned(scaled, self.bases.mT)

    def _matrices(self, vectors: Tensor) -> Tensor:
        return self.objective.unpack(vectors)[0]["matrix"]

    def _turned(self, vectors: Tensor, bases: Tensor) -> Tensor:
        turned = vectors.clone()
        self._matrices(turned).copy_(bases[0].mT @ self._matrices(vectors) @ bases[1])
        return turned


def descend(objective: Objective, weights: Tensor, rate: Tensor, stiffness: Tensor, steps: int) -> Tensor:
    """Train (starts, size) weights, each start with its own rate and stiffness. Both fade in the second half."""
    dense = weights.shape[1] <= MOST_DENSE_WEIGHTS
    direction: Direction = (Natural if dense else Soap)(objective, weights)
    rows = max(BATCH_ROWS // objective.sample.domains, FEWEST_BATCH_ROWS)
    for step in range(steps):
        left = min(1.0, 2 * (1 - step / steps))
        now = stiffness * left**3 + LAST_STIFFNESS
        gradient = objective.gradient(weights, objective.sample.draw(rows, objective.stack.width), now)
        weights = torch.addcmul(weights, rate[:, None], direction(step, weights, gradient, now), value=-(left**2))
    return weights
