"""What new rows are set beside. It holds moments and coefficients but no rows, so a shared model has it too."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.memory import recall
from ccrl_avalanche.ica.monitor.effects import effects_of
from ccrl_avalanche.ica.monitor.profiles import FLOOR, Profile
from ccrl_avalanche.ica.monitor.responses import Responses
from ccrl_avalanche.ica.monitor.sensors import Sensors
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.settings import ROWS

ENDLESS = 10**12
"""Rows. The effective number of so many is their number over the slowness."""
MOST_BEND = 0.06
"""Of a column's variance. A flow's inverse magnifies noise, which does more harm than ignoring a smaller bend."""


@dataclass(frozen=True)
class Baseline(Stateful, tag="baseline"):
    profiles: list[Profile]
    """In the order of the model's domains."""
    slowness: np.ndarray
    """Of each latent."""
    sensors: Sensors | None
    """None where the columns are no sensors, as in images."""
    ties: np.ndarray
    """For each of the user's columns, the largest share of a domain's rows that had one value."""
    lacking: np.ndarray
    """(domains, columns). Whether a column was missing, stuck or left out there."""
    effects: np.ndarray | None
    """(changing latents, columns). What a rise of 1 adds to each column, or None if no straight line tells that."""

    @classmethod
    def of(cls, learner: Learner) -> Baseline:
        """From the learner's memory."""
        fitted, rng = learner.representation, np.random.default_rng(learner.seed)
        domains = [recall(kept, rng) for kept in (learner.memory or {}).values()]
        rows = [domain.sample(with_held_out=True) for domain in domains]
        ties = np.max(list(map(_ties, rows)), 0) if fitted.has_sensors else np.ones(rows[0].shape[1])
        if fitted.clean.kind == "table":
            rows = [np.where(np.ptp(x, axis=0) > 0, x, np.nan) for x in rows]  # as the learner reads a stuck column
        latents, hidden = zip(*(drawn_latents(fitted, x) for x in rows), strict=True)
        profiles = [
            _from_all_rows(Profile.of(z, among, unseen), fitted, domain, z)
            for z, among, unseen, domain in zip(latents, learner.counts.values(), hidden, domains, strict=True)
        ]
        context = Context(domains, Options(), rng, fitted.before("unmix"), None).with_components()
        slowness = ENDLESS / context.effective_rows(latents, True, [ENDLESS] * len(domains))[0]
        lacking = np.array([np.isnan(x[0]) for x in rows])
        if not fitted.has_sensors:
            return cls(profiles, slowness, None, ties, lacking, None)
        changing, cleaned = [z[:, : fitted.unmix.changing] for z in latents], list(map(fitted.clean.forward, rows))
        components, z = np.concatenate(list(map(fitted.reduce.forward, cleaned))), np.concatenate(changing)
        reader = np.linalg.lstsq(components - components.mean(0), z - z.mean(0), rcond=1e-6)[0]
        sensors = Sensors.of(fitted.reduce, cleaned, reader)
        by_flow = not isinstance(sensors.prediction, Responses) and _bends(fitted, np.concatenate(latents))
        return cls(profiles, slowness, sensors, ties, lacking, None if by_flow else effects_of(fitted, domains, reader))


def drawn_latents(fitted: Representation, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The latents, and the variance that gaps add to each. Gaps are drawn, since their means would be too narrow."""
    if not np.isnan(x).any(0)[fitted.clean.kept].any():
        return (z := fitted.encode(x)), np.zeros(z.shape[1])
    y, rng = fitted.clean.forward(x), np.random.default_rng(0)
    z, again = (fitted.encode(fitted.clean.inverse(fitted.reduce.gaussian.filled(y, rng))) for _ in range(2))
    return z, np.square(z - again).mean(0) / 2


def _ties(x: np.ndarray) -> list[float]:
    return [np.unique(column, return_counts=True, equal_nan=False)[1].max() / len(x) for column in x.T]


def _bends(fitted: Representation, z: np.ndarray) -> bool:
    if not fitted.is_curved:
        return False
    z = thinned(z, ROWS.most_summarised)
    y, terms = fitted.clean.forward(fitted.decode(z)), np.column_stack([z, np.ones(len(z))])
    return bool((y - terms @ np.linalg.lstsq(terms, y)[0]).var(0).mean() > MOST_BEND)


def _from_all_rows(profile: Profile, fitted: Representation, domain: Split, z: np.ndarray) -> Profile:
    """Where the latents are linear in the columns, the kept moments give theirs over every row that was ever seen."""
    x = domain.sample(with_held_out=True)
    if (
        not fitted.has_sensors
        or profile.hidden.any()
        or not np.allclose(fitted.encode(x.mean(0)[None])[0], z.mean(0), atol=1e-9, rtol=0)
    ):
        return profile
    fit, held_out = domain.moments()
    whole = (fit + held_out).map(fitted.encode)
    covariance = whole.covariance + FLOOR * np.eye(len(whole.mean))
    return replace(profile, count=whole.count, mean=whole.mean, covariance=covariance)
