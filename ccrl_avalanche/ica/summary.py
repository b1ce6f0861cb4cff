"""What a stored model says of itself without its memory. It holds no rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccrl_avalanche.evaluation.scores import unit
from ccrl_avalanche.evaluation.stage import estimate_stage
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.settings import ROWS

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def summarise(fitted: Representation, domains: Sequence[Split]) -> dict[str, Any]:
    latents = [fitted.encode(domain.sample(with_held_out=True)) for domain in domains]
    evidence = estimate_stage([z[:, : fitted.unmix.changing] for z in latents], slowness=fitted.measures.slowness)
    # Inside domains: across them, any two things that shift would correlate.
    drivers = np.zeros((latents[0].shape[1], len(fitted.clean.centre)))
    for z, domain in zip(latents, domains, strict=True) if fitted.clean.kind != "images" else ():
        drivers += unit(z).T @ unit(np.nan_to_num(domain.sample(with_held_out=True))) / len(domains)
    drivers[:, list(fitted.clean.unused())] = 0
    held_out = (thinned(domain.held_out, ROWS.most_summarised) for domain in domains)
    losses = [-fitted.log_prob(x, np.full(len(x), u)).mean() for u, x in enumerate(held_out)]
    return {
        "stage": int(evidence.stage),
        "distinct": [int(count) for count in evidence.distinct],
        "quantiles": np.stack([np.quantile(z, QUANTILES, axis=0).T for z in latents], 1),  # (latents, domains, 5)
        "drivers": drivers,  # (latents, columns)
        "figures": {"held_out_loss": float(np.mean(losses))} | fitted.figures() | evidence.figures(),
    }
