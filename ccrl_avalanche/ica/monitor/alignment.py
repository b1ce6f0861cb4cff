"""Rows as they would have been in another domain.

    aligned = x + decode(moved) − decode(z),    moved = the other domain's mean + A (z − the batch's mean)

z are the changing latents, and A carries their covariance to the other domain's. Whatever the latents leave out of a
row, such as its noise, stays as it was. So do the causes that no domain changes. Where the map is
nearly straight, or the sensors' own curves are known, a straight line and those curves stand for `decode`.
"""

import logging
from collections.abc import Sequence
from graphlib import TopologicalSorter

import numpy as np
from scipy.stats import norm

from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.monitor.baseline import Baseline
from ccrl_avalanche.ica.monitor.batch import Batch
from ccrl_avalanche.ica.monitor.drift import LEVEL, contrasts, extrapolated
from ccrl_avalanche.ica.monitor.profiles import Contrast, Profile
from ccrl_avalanche.ica.monitor.responses import Responses
from ccrl_avalanche.ica.monitor.wording import and_list
from ccrl_avalanche.ica.oddities import oddities
from ccrl_avalanche.ica.representation import Representation

log = logging.getLogger(__name__)

MOST_SPILT = 0.05
"""Deviations of a cause that never changes. A larger error matters beside that of a good regression, so it is told."""


def aligned(
    learner: Learner,
    baseline: Baseline,
    x: np.ndarray,
    target: str,
    source: str | None,
    names: Sequence[str],
    columns: Sequence[str],
) -> np.ndarray:
    """Without a `source`, the moments are the batch's own, or those of a known domain that it could be from."""
    fitted, profiles = learner.representation, dict(zip(learner.counts, baseline.profiles, strict=True))
    wild = oddities(fitted, x).wild
    sound = np.where(wild, np.nan, x)
    if source is None:
        batch = Batch.of(fitted, baseline, x)
        each, nearest = contrasts(learner, baseline, batch)
        start = profiles[nearest] if _is_from(each[nearest], fitted.unmix.changing, len(each)) else batch.profile
        sound[:, batch.set_aside] = np.nan
        _tell_of_doubts(learner, batch, names, columns)
    else:
        start = profiles[source]
    if not fitted.unmix.changing:
        log.warning("No latent changes between the known domains, so there is nothing to align.")
        return x.copy()
    moved = x + _displacement(fitted, baseline, sound, start, profiles[target])
    return np.where(wild, x, moved)  # so that a sentinel such as −999 stays one


def _is_from(found: Contrast, changing: int, domains: int) -> bool:
    """Whether the batch is more likely from this domain than from a new one. Few or slow rows pass a test anywhere.

    A shift with the standard error e is N(0, e²) if it is, and about N(0, e² + 1) if not. Beforehand, a new domain is
    as likely as all of the known ones together.
    """
    shift, error = found.shift[:changing], found.shift_error[:changing]
    odds = norm.logpdf(shift, scale=error) - norm.logpdf(shift, scale=np.hypot(error, 1))
    return bool(found.chance >= LEVEL and odds.sum() > np.log(domains))


def _tell_of_doubts(learner: Learner, batch: Batch, names: Sequence[str], columns: Sequence[str]) -> None:
    if batch.faults:
        suspects = and_list([columns[one.column] for one in batch.faults])
        log.warning("Aligning moves the causes and mends no sensor, so %s will still look faulty.", suspects)
    if batch.unexplained:
        log.warning("The sensors disagree in a way that no known cause explains. Aligning leaves that as it is.")
    if beyond := [names[i] for i in extrapolated(learner, batch.latents)]:
        log.warning("These rows take %s beyond every known domain, so aligning must extrapolate.", and_list(beyond))


def _tell_of_spill(baseline: Baseline, moves: np.ndarray) -> None:
    """If the known rows are worth n independent ones, about 1 / √n of each move leaks into the other causes."""
    if len(others := baseline.slowness[moves.shape[1] :]):
        worth = sum(one.worth(others.max()) for one in baseline.profiles)
        if (spilt := np.sqrt(np.square(moves).sum(1).mean() / worth)) > MOST_SPILT:
            log.warning(
                "The known rows are few or slow, so aligning may also move the unchanging causes, by about %.2f "
                "deviations. A model that the change hardly harms may do better on the rows as they were.",
                spilt,
            )


def _displacement(
    fitted: Representation, baseline: Baseline, x: np.ndarray, source: Profile, target: Profile
) -> np.ndarray:
    """What is added to the rows."""
    count, z = fitted.unmix.changing, fitted.encode(x)
    own = z[:, :count]
    moves = target.mean[:count] + (own - source.mean[:count]) @ _carrier(fitted, source, target).T - own
    if baseline.effects is None:
        return fitted.decode(np.hstack([own + moves, z[:, count:]])) - fitted.decode(z)
    _tell_of_spill(baseline, moves)
    straight, clean = moves @ baseline.effects, fitted.clean
    if baseline.sensors is None or not isinstance(responses := baseline.sensors.prediction, Responses):
        return straight
    origin = clean.inverse(np.zeros((1, len(clean.kept))))
    return straight + np.nan_to_num(
        clean.inverse(responses.bend(clean.forward(x), clean.forward(origin + straight))) - origin
    )


def _carrier(fitted: Representation, source: Profile, target: Profile) -> np.ndarray:
    """A. Independent latents are each rescaled. In a graph, each keeps its own disturbance under the other mechanisms.

    With causes first, the Cholesky factors L and M of the two covariances map disturbances to latents, so A = M L⁻¹.
    """
    count, effects = fitted.unmix.changing, fitted.graph()[0]
    if not effects.any():
        return np.diag((target.deviation / source.deviation)[:count])
    order = list(TopologicalSorter({j: np.flatnonzero(effects[:, j]).tolist() for j in range(count)}).static_order())
    block, matrix = np.ix_(order, order), np.empty((count, count))
    before, after = (np.linalg.cholesky(one.covariance[block]) for one in (source, target))
    matrix[block] = after @ np.linalg.inv(before)
    return matrix
