"""What a stored model says of itself without its memory. It holds no rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ccrl_avalanche.evaluation.scores import unit
from ccrl_avalanche.evaluation.stage import estimate_stage
from ccrl_avalanche.factors.basis import Basis
from ccrl_avalanche.factors.encoder import Encoder
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Split, thinned

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def summarise(encoder: Encoder, basis: Basis, domains: Sequence[Split]) -> dict[str, Any]:
    rows = [thinned(torch.cat(domain), MOST_SUMMARISED).double().numpy() for domain in domains]
    flow, latents = encoder.flow, list(map(encoder.encode, rows))
    evidence = estimate_stage([z[:, : flow.changing] for z in latents])
    # Inside domains: across them, any two things that shift would correlate.
    correlations = [unit(z).T @ unit(x) for z, x in zip(latents, rows, strict=True)]
    drivers = np.zeros((flow.latents, len(basis.source)))
    drivers[:, basis.kept] = np.mean(correlations, axis=0) * np.sign(basis.scale[basis.kept])
    return {
        "stage": int(evidence.stage),
        "distinct": [int(count) for count in evidence.distinct],
        "quantiles": np.stack([np.quantile(z, QUANTILES, axis=0).T for z in latents], 1),  # (latents, domains, 5)
        "drivers": drivers,
    }
