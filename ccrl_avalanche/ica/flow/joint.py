"""The flow's objective where latents may depend on each other: each domain is one Gaussian, with a free covariance.

    −log p(x | u) = ½ log det covᵤ(z) − log |det ∂f/∂x| + a constant

This finds the latents up to a linear map (Buchholz et al., 2023), which the causal structure then settles.
"""

import math

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.forms import Form
from ccrl_avalanche.ica.flow.objective import Objective
from ccrl_avalanche.ica.flow.prior import LOG_ROOT_TAU, SHAPE_SIZE
from ccrl_avalanche.ica.flow.selection import Solution, guarded

ROWS_A_LATENT = 8
"""Of each domain in a step. The gradient of a log-determinant is noisy with fewer."""
RIDGE = 1e-5
"""Of each variance, added to it, so that rounding leaves a covariance with a Cholesky factor."""


class JointObjective(Objective):
    """The priors' shapes keep their places among the weights, and stay Gaussian."""

    def batch_rows(self) -> int:
        return max(super().batch_rows(), ROWS_A_LATENT * self.stack.width)

    def fisher_rows(self) -> int:
        return max(super().fisher_rows(), self.batch_rows(), (self.stack.width + 1) * (self.stack.width + 2))

    def prior_gradients(self, z: Tensor, shape: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
        """A row's gradient is the inverse covariance times its distance from the mean, but for the ridge."""
        mean, root = _gaussians(z, floor)
        precision = torch.cholesky_solve(torch.eye(z.shape[1], device=z.device).expand_as(root), root)
        precision.diagonal(0, 2, 3).mul_(1 + RIDGE + floor.max())
        return (precision @ (z.transpose(1, 2) - mean)).transpose(1, 2), _no_gradient(z)

    def prior_scores(self, z: Tensor, shape: Tensor, floor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A free covariance can also mimic the products of two whitened latents."""
        mean, root = _gaussians(z, floor)
        u = torch.linalg.solve_triangular(root, z.transpose(1, 2) - mean, upper=False)
        first, second = torch.triu_indices(self.stack.width, self.stack.width, device=z.device)
        pull = torch.linalg.solve_triangular(root.mT, u, upper=True).transpose(1, 2)
        return pull, _no_gradient(z), torch.cat([u, u[:, :, first] * u[:, :, second]], 2)

    @torch.no_grad()
    def evaluate(self, form: Form, weights: Tensor) -> list[Solution]:
        """Each start's loss on held-out rows, under the Gaussians of its fitted rows."""
        blocks, width, losses = self.unpack(weights[..., None])[0], form.width, []
        for fitted, held_out in zip(self.sample.fit, self.sample.held_out, strict=True):
            mean, root = _gaussians(self.stack.run(blocks, fitted[:width])[0][:, :, None], self.sample.floor)
            z, log_det, matrix_log_dets = self.stack.run(blocks, held_out[:width])
            u = torch.linalg.solve_triangular(root[:, 0], z - mean[:, 0], upper=False)
            scales = matrix_log_dets.sum(1) - root[:, 0].diagonal(0, 1, 2).log().sum(1) - len(held_out) * LOG_ROOT_TAU
            log_prob = log_det + scales[:, None] - (u.square().sum(1) + held_out[width:].square().sum(0)) / 2
            losses.append(-guarded(log_prob, held_out).mean(1))
        each = torch.stack(losses).mean(0).nan_to_num(math.inf, math.inf).tolist()
        changes, ones = weights.new_ones(width, dtype=torch.bool), weights.new_ones(self.sample.domains, width)
        return [
            Solution(form, one, changes, 0 * ones, ones, loss, loss) for one, loss in zip(weights, each, strict=True)
        ]


def _gaussians(z: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """From (starts, width, domains, rows), each domain's mean and the Cholesky factor of its covariance."""
    z = z.transpose(1, 2)
    centred = z - (mean := z.mean(3, keepdim=True))
    covariance = centred @ centred.mT / z.shape[3]
    covariance.diagonal(0, 2, 3).mul_(1 + RIDGE + floor.max())
    return mean, torch.linalg.cholesky_ex(covariance).L


def _no_gradient(z: Tensor) -> Tensor:
    """For the shapes."""
    return z.new_zeros(len(z), SHAPE_SIZE, z.shape[1], z[0, 0].numel())
