"""What a rise in each changing latent adds to each column.

The regression of the rows on the changing latents c gives that, but for a leak L into the causes v that never change.
Whatever is left of it moves those causes when rows are aligned. In every domain u,

    mean of v = L · mean of c + a constant,    cov(v, c) = L cov(c) + G,

where G comes from the error in reading c. Rows in time order are worth few independent ones, but their quick movements
are worth many more. The second equation holds for those too, so we solve for L by least squares over all three.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh, null_space

from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.time_order import Blocks, slowness

WORTH = 0.3, 0.4
"""In independent rows: of a row's departure from its block's mean, and of a step between two blocks. For a random walk
the first is about 2.5 rows in 8, and the second is less than 1 because the two overlap."""
USUAL_LEAK = 0.07
"""The deviation of the prior on L. A latent that hardly changes says next to nothing of its own leak."""
FEWEST_DOMAINS = 3
"""With fewer, the constants take up nearly all that the domains say."""


def effects_of(fitted: Representation, domains: Sequence[Split], reader: np.ndarray) -> np.ndarray:
    """(changing latents, columns). `reader` is the best linear map from the components to those latents."""
    reduced = fitted.before("unmix")
    sides = [[side.map(reduced.encode) for side in domain.moments()] for domain in domains]
    root = Moments.pooled([fit + held_out for fit, held_out in sides]).root
    slopes = np.linalg.lstsq(root @ reader, root)[0]
    # A domain that was joined, thinned or filled has blocks and moments of different rows.
    whole = [
        (fit, domain.blocks().map(reduced.encode))
        for domain, (fit, _) in zip(domains, sides, strict=True)
        if round(domain.blocks().rows) == fit.count and len(domain.blocks().means) > 2 and not domain.absent.any()
    ]
    if len(whole) >= FEWEST_DOMAINS and 0 < len(slopes) < slopes.shape[1]:
        moments, blocks = zip(*whole, strict=True)
        slopes = slopes + _leak(moments, blocks, reader, null_space(slopes))
    images = reduced.decode(np.vstack([np.zeros(root.shape[1]), slopes]))
    return np.nan_to_num(images[1:] - images[0])


def _leak(moments: Sequence[Moments], blocks: Sequence[Blocks], reader: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Lᵀ in the components, where v = components · `rest`.

    With C = cov(c), S = cov(v, c) and n rows in each domain, and with G solved for, one kind of movement adds

        Σ n C − N Q    to the information,    Σ n S − (Σ n S C⁻¹) Q    to the evidence,    Q = N (Σ n C⁻¹)⁻¹, N = Σ n,

    each over the variance of v in that movement.
    """
    rows, lengths = np.array([one.count for one in moments]), np.array([len(one.means) for one in blocks])
    total = np.array([one.covariance for one in moments]) + 1e-9 * np.eye(len(rest))
    inside = total - [np.cov(one.means.T, ddof=0) for one in blocks]
    steps = np.array([np.cov(np.diff(one.means, axis=0).T) for one in blocks])
    if min(np.linalg.eigvalsh(reader.T @ one @ reader).min() for one in (inside, steps)) < 1e-9:
        return np.zeros(reader.T.shape)
    quick, axes = eigh(rest.T @ inside.mean(0) @ rest, rest.T @ total.mean(0) @ rest)
    if quick.min() <= 0:
        return np.zeros(reader.T.shape)
    rest = rest @ axes  # each v now has a variance of 1, and a speed of its own
    tau = slowness([one.map(lambda y: y @ rest) for one in blocks], np.diagonal(rest.T @ total @ rest, 0, 1, 2), 0)

    means = np.array([one.mean for one in moments])
    means -= np.average(means, 0, rows)
    weighted = rows[:, None] * means @ reader
    information = weighted.T @ means @ reader / tau[:, None, None] + np.eye(reader.shape[1]) / USUAL_LEAK**2
    evidence = (means @ rest).T @ weighted / tau[:, None]
    for covariances, n in ((inside, WORTH[0] * (rows - lengths)), (steps, WORTH[1] * lengths)):
        c, s = reader.T @ covariances @ reader, rest.T @ covariances @ reader
        q = n.sum() * np.linalg.inv(np.tensordot(n, np.linalg.inv(c), 1))
        variances = np.diagonal(rest.T @ covariances.mean(0) @ rest).clip(min=1e-9)[:, None]
        information += (np.tensordot(n, c, 1) - n.sum() * q) / variances[..., None]
        evidence += (np.tensordot(n, s, 1) - np.tensordot(n, s @ np.linalg.inv(c), 1) @ q) / variances
    leak = np.linalg.solve(information, evidence[..., None])[..., 0]
    return leak.T @ np.linalg.pinv(np.hstack([reader, rest]))[reader.shape[1] :]
