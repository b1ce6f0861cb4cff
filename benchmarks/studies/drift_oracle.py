"""Where an oracle would place a step. It knows the plant, the levels on both sides, and the place to within 100 rows.

A path of causes z has the prior N(m, Q⁻¹), where m steps at the row in question. The readings add the information
Λ = Jᵀ Ψ⁻¹ J and h = Λ z + Jᵀ Ψ⁻¹ · noise. With z integrated out, that row's log-likelihood is

    ½ (Q m + h)ᵀ (Q + Λ)⁻¹ (Q m + h) − ½ mᵀ Q m.

This is exact for linear sensors. For saturating ones, J is their slope at the true causes, which no method could know.
"""

import numpy as np
from drift_plants import Running
from scipy import sparse
from scipy.sparse.linalg import splu

REACH = 100


def oracle_miss(running: Running, x: np.ndarray, causes: np.ndarray, levels: np.ndarray, cut: int, within: int) -> int:
    """By how many rows its best bet to come `within` so many is off. `levels` are each row's, in the first domain."""
    x, causes, levels = (one[cut - REACH : cut + REACH] for one in (x, causes, levels))
    kept, scales, rows = running.plant.persistence, running.scales[0], np.arange(2 * REACH)
    signal = running.signal(causes)
    slopes = (1 - np.square(running.plant.saturation * signal))[:, None] * running.mixing / running.noise
    noise = ((x - running.zeros) / running.units - signal) / running.noise
    information = slopes @ slopes.mT
    h = (information @ causes[..., None] + slopes @ noise[..., None]).reshape(-1, 1)
    root = sparse.diags([np.r_[np.sqrt(1 - kept**2), np.ones(len(rows) - 1)], -kept * np.ones(len(rows) - 1)], [0, -1])
    prior = sparse.kron(root.T @ root / (1 - kept**2), sparse.diags(scales**-2))
    first, last = levels[[0, -1], :, None] * scales[:, None] + running.means[0][:, None]
    means = np.where(rows[:, None, None] < rows, first, last).reshape(-1, len(rows))
    pull = prior @ means + h
    solved = splu((prior + sparse.block_diag(information)).tocsc()).solve(pull)
    likelihood = (pull * solved - means * (pull - h)).sum(0) / 2
    return abs(
        int(np.convolve(np.exp(likelihood - likelihood.max()), np.ones(2 * within + 1), "same").argmax()) - REACH
    )
