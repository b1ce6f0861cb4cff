"""Completes fitted starts with their priors, and scores them on held-out rows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.forms import Form
from ccrl_avalanche.ica.flow.objective import Moments, Objective
from ccrl_avalanche.ica.flow.prior import LOG_ROOT_TAU, neg_log_prob
from ccrl_avalanche.ica.settings import SELECTION


@dataclass(frozen=True)
class Candidate:
    """One flow. Components past `form.width` pass through it, with a standard normal prior."""

    form: Form
    weights: Tensor
    """The stack's weights, then the priors' shapes."""


@dataclass(frozen=True)
class Solution(Candidate):
    """A flow with its priors and its score."""

    changes: Tensor
    """Which outputs have a prior in each domain, (width,)."""
    location: Tensor
    """The priors' locations and scales, (domains, width)."""
    scale: Tensor
    loss: float
    """The negative log-likelihood of a held-out row, averaged over domains."""
    cost: float
    """`loss`, plus the charge for more changing latents than before, where their count is inferred."""


@torch.no_grad()
def evaluate(objective: Objective, form: Form, weights: Tensor, latents: int, counted: int = 0) -> list[Solution]:
    """A solution for each start, where `counted` latents changed before. One that has diverged has an infinite loss.

    The priors' moments come from the fitted rows.
    """
    sample, (blocks, shape) = objective.sample, objective.unpack(weights[..., None])
    fitted = [objective.stack.run(blocks, rows[: form.width])[0] for rows in sample.fit]
    means = torch.stack([z.mean(2, keepdim=True) for z in fitted], 2)
    moments = Moments.floored(means, torch.stack([z.var(2, keepdim=True) for z in fitted], 2), sample.floor)

    x = torch.cat(sample.held_out, 1)
    counts = torch.tensor([rows.shape[1] for rows in sample.held_out], device=x.device)
    domain = torch.repeat_interleave(counts)
    row_weights = 1 / (counts[domain] * sample.domains)
    z, nonlinear_log_det, matrix_log_dets = objective.stack.run(blocks, x[: form.width])

    def latent_losses(priors: Moments) -> Tensor:
        """(starts, width, rows)."""
        mean, variance = (moment.expand_as(means)[:, :, domain, 0] for moment in priors)
        return neg_log_prob((z - mean) * variance.rsqrt(), shape) + variance.log() / 2

    if objective.changing is None:
        gains = latent_losses(moments.pooled()) - latent_losses(moments)
        changes = _test_changes(gains, row_weights, latents, sample.slowness)
    else:
        changes = objective.assumed_to_change.expand(len(weights), -1)
    priors = moments.where(changes)
    passed = (x[form.width :].square() / 2 + LOG_ROOT_TAU).sum(0)
    log_flow = nonlinear_log_det + matrix_log_dets.sum(1, keepdim=True) - latent_losses(priors).sum(1) - passed
    losses = costs = (-guarded(log_flow, x) @ row_weights).nan_to_num(math.inf, math.inf)
    if objective.changing is None:
        costs = losses + SELECTION.added_latent_cost * (changes.sum(1) - counted).clamp(min=0)
    location, scale = priors.mean[..., 0].mT, priors.variance[..., 0].sqrt().mT
    starts = zip(weights, changes, location, scale, losses.tolist(), costs.tolist(), strict=True)
    return [Solution(form, *start) for start in starts]


def guarded(log_prob: Tensor, x: Tensor) -> Tensor:
    """log[(1 − ε) p(x | u) + ε Πᵢ Cauchy(xᵢ)], where ε is the `outlier_share` and x is (components, rows)."""
    log_cauchy, share = -(x.square().log1p() + math.log(math.pi)).sum(0), SELECTION.outlier_share
    return torch.logaddexp(log_prob + math.log1p(-share), log_cauchy + math.log(share))


def best_of(solutions: list[Solution], latents: int) -> Solution:
    """The least cost, after a charge for each doubling of the depth. The first wins a tie."""
    return min(solutions, key=lambda one: one.cost + SELECTION.depth_cost * latents * math.log2(one.form.depth))


def _test_changes(gains: Tensor, row_weights: Tensor, most: int, slowness: float) -> Tensor:
    """Which latents change, (starts, width), from what each held-out row gains by its own domain's prior.

    A latent's mean gain must be large enough, pass its standard error clearly, and be among the `most` largest.
    """
    bound = -math.log(SELECTION.outlier_share)
    gains = gains.clamp(-bound, bound)
    mean = gains @ row_weights
    error = (slowness * (gains - mean[..., None]).square() @ row_weights.square()).sqrt()
    rank = mean.argsort(1, descending=True).argsort(1)
    return (mean > SELECTION.least_change) & (mean > SELECTION.change_errors * error) & (rank < most)
