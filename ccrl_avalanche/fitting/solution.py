"""Fitted starts, completed with their priors and judged on held-out rows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ccrl_avalanche.fitting.objective import Moments, Objective
from ccrl_avalanche.models.flow.layers import Form
from ccrl_avalanche.models.flow.prior import LOG_ROOT_TAU, surprise

# A held-out row is scored under a mixture of the flow and this share of a broad Cauchy density. Otherwise a single
# row on the wrong side of a kink, in a narrow domain, would outweigh all the others.
OUTLIER_SHARE = 1e-3
# A latent changes if its own priors gain this many nats a held-out row, and this many standard errors.
LEAST_CHANGE, CHANGE_ERRORS = 0.03, 2.0
# Nats a row that a solution must gain for each changing latent more, or fewer, than were found before. A latent
# that has changed once counts for good, but a flow can often mimic its change by bending between the domains.
MORE_COST, FEWER_COST = 0.1, 0.05


@dataclass(frozen=True)
class Fit:
    """One flow. Whitened columns past `form.width` pass through it, with a standard normal prior."""

    form: Form
    weights: Tensor
    """The stack's weights, then the priors' shapes."""


@dataclass(frozen=True)
class Solution(Fit):
    """A fit with its priors and its score."""

    changes: Tensor
    """Which outputs have a prior in each domain, (width,)."""
    location: Tensor
    """The priors' locations and scales, (domains, width)."""
    scale: Tensor
    loss: float
    """The negative log-likelihood of a whitened held-out row, averaged over domains."""
    cost: float
    """`loss`, plus the charge for another count of changing latents, where it is inferred. The least cost wins."""


@torch.no_grad()
def judge(objective: Objective, form: Form, weights: Tensor, latents: int, counted: int = 0) -> list[Solution]:
    """A solution for each start. One that has diverged has an infinite loss. `counted` latents changed before."""
    sample, (blocks, shape) = objective.sample, objective.unpack(weights[..., None])
    fitted = [objective.stack.run(blocks, rows[: form.width])[0] for rows in sample.fit]
    means = torch.stack([z.mean(2, keepdim=True) for z in fitted], 2)
    moments = objective.moments(means, torch.stack([z.var(2, keepdim=True) for z in fitted], 2))

    x = torch.cat(sample.held_out, 1)
    counts = torch.tensor([rows.shape[1] for rows in sample.held_out], device=x.device)
    domain = torch.repeat_interleave(counts)
    share = 1 / (counts[domain] * sample.domains)
    z, bends, matrices = objective.stack.run(blocks, x[: form.width])

    def surprises(priors: Moments) -> Tensor:
        mean, variance = (moment.expand_as(means)[:, :, domain, 0] for moment in priors)
        return surprise((z - mean) * variance.rsqrt(), shape) + variance.log() / 2

    if objective.changing is None:
        changes = _changes(surprises(moments.pooled()) - surprises(moments), share, latents)
    else:
        changes = objective.first.expand(len(weights), -1)
    priors = moments.where(changes)
    passed = (x[form.width :].square() / 2 + LOG_ROOT_TAU).sum(0)
    log_density = bends + matrices.sum(1, keepdim=True) - surprises(priors).sum(1) - passed
    broad = math.log(OUTLIER_SHARE) - (x.square().log1p() + math.log(math.pi)).sum(0)
    losses = (-torch.logaddexp(log_density + math.log1p(-OUTLIER_SHARE), broad) @ share).nan_to_num(math.inf, math.inf)
    added = changes.sum(1) - counted
    costs = losses + (torch.maximum(MORE_COST * added, -FEWER_COST * added) if objective.changing is None else 0)
    location, scale = priors.mean[..., 0].mT, priors.variance[..., 0].sqrt().mT
    starts = zip(weights, changes, location, scale, losses.tolist(), costs.tolist(), strict=True)
    return [Solution(form, *start) for start in starts]


def _changes(gains: Tensor, share: Tensor, most: int) -> Tensor:
    """Test each latent's gain in held-out log-likelihood, (starts, width, rows), from a prior in each domain."""
    gains = gains.clamp(min=math.log(OUTLIER_SHARE), max=-math.log(OUTLIER_SHARE))
    mean = gains @ share
    error = ((gains - mean[..., None]).square() @ share.square()).sqrt()
    rank = mean.argsort(1, descending=True).argsort(1)
    return (mean > LEAST_CHANGE) & (mean > CHANGE_ERRORS * error) & (rank < most)
