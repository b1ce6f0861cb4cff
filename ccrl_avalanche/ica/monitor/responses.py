"""Sensors that each bend one mixture of the causes, as one that saturates does.

    yⱼ = gⱼ(aⱼ · z) + noise,    gⱼ(s) = c₀ + c₁ s + Σₖ cₖ √(1 + (s − knotₖ)²)

This is a post-nonlinear mixture (Taleb and Jutten, 1999). It has far fewer numbers than a polynomial in all of the
causes, and each g goes on as a straight line beyond its rows. Near one row's z it is a linear factor model with the
loadings J = g' a, and every formula below is that model's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.representation import batches
from ccrl_avalanche.ica.steps import Reduce

KNOTS = (-1.5, -0.5, 0.5, 1.5)
"""In deviations of a sensor's mixture. Four allow a bend at each end, and the two need not be alike."""
ROUNDS = 8, 2
"""Of expectation and maximisation: from principal components, and from a fit to nearly the same rows."""
STEPS = 3
"""Of Gauss and Newton, for a row's z, after one that gives the linear estimate."""
LONGEST_STEP = 1.0
"""Deviations, for each of those steps. Where a curve is flat, a whole step would overshoot."""
CENTRE = 0.05
"""The precision of a batch's mean z. It is small, since a new batch may stand far from the known domains."""
RIDGE = 3e-4
"""For each row. It keeps a curve straight where no rows bend it."""
LEAST_NOISE = 1e-4
"""No column is predicted to better than a hundredth of its deviation, so that rounding is never a fault."""


@dataclass(frozen=True)
class Responses(Stateful, tag="responses"):
    mixing: np.ndarray
    """a, (causes, columns)."""
    shapes: np.ndarray
    """c, (terms, columns)."""
    levels: np.ndarray
    """The variance of each column's noise."""
    slopes: np.ndarray
    """The mean of each g' over the known rows."""

    @classmethod
    def of(cls, y: np.ndarray, causes: int) -> Responses:
        """From standardised rows with no gaps."""
        variances, axes = np.linalg.eigh(np.cov(y.T))
        loadings = (axes * np.sqrt(variances.clip(min=LEAST_NOISE)))[:, -causes:].T
        slopes = np.linalg.norm(loadings, axis=0).clip(min=LEAST_NOISE)
        levels = (y.var(0) - slopes**2).clip(min=LEAST_NOISE) * y.shape[1] / (y.shape[1] - causes)
        shapes = np.vstack([y.mean(0), slopes, np.zeros((len(KNOTS), y.shape[1]))])
        return cls(loadings / slopes, shapes, levels, slopes).refitted(y, ROUNDS[0])

    def refitted(self, y: np.ndarray, rounds: int = ROUNDS[1]) -> Responses:
        """Draw each row's z, and regress each column on the terms of g and on g' z, which gives the change in a."""
        fitted, rng, count = self, np.random.default_rng(0), len(self.shapes)
        z, twice = self._causes(y, False)[0], np.vstack([y, y]).T[..., None]
        ridge = RIDGE * len(y) * np.diag(np.arange(count + z.shape[1]) >= 2)
        for _ in range(rounds):
            z, doubt = fitted._step(y, z, LONGEST_STEP)
            spread = (np.linalg.cholesky(doubt) @ rng.normal(size=(*z.shape, 1)))[..., 0]
            drawn = np.vstack([z + spread, z - spread])  # in pairs, so that most of the draws' own error cancels
            s = drawn @ fitted.mixing
            slopes = fitted._curves(s)[1]
            terms = np.stack([np.ones_like(s.T), s.T, *_bends(s.T), *(slopes.T * one for one in drawn.T)], 1)
            solved = np.linalg.solve(terms @ terms.mT + ridge, terms @ twice)
            levels = np.square(twice - terms.mT @ solved).mean((1, 2)).clip(min=LEAST_NOISE)
            root = np.linalg.cholesky(drawn.T @ drawn / len(drawn))  # which keeps the variance of z at 1
            mixing, z = root.T @ (fitted.mixing + solved[:, count:, 0].T), z @ np.linalg.inv(root).T
            fitted = Responses(mixing, solved[:, :count, 0].T.copy(), levels, slopes.mean(0))
        return fitted

    def residuals(self, reduce: Reduce, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Prediction.residuals`. A cell's leverage is hⱼ = Jⱼᵀ cov(z | the row) Jⱼ / ψⱼ."""
        z, doubt = self._causes(y, True)
        readings, slopes = self._curves(z @ self.mixing)
        leverage = doubt.reshape(len(y), -1) @ self._products() * slopes**2 / self.levels
        rest = np.where(np.isnan(y), 1, 1 - leverage).clip(min=1e-12)
        return (y - readings) / rest, np.sqrt(self.levels / rest)

    def bend(self, y: np.ndarray, straight: np.ndarray) -> np.ndarray:
        """What the curves add to a move of each row, which is given as the `straight` one that mean slopes predict."""
        weights = 1 / np.sqrt(self.levels)
        reader = weights[:, None] * np.linalg.pinv(self.mixing * self.slopes * weights)
        result = np.empty(y.shape)
        for rows in batches(len(y), y.shape[1] * len(self.shapes)):
            s, move = self._causes(y[rows], False)[0] @ self.mixing, straight[rows] @ reader @ self.mixing
            result[rows] = self._curves(s + move)[0] - self._curves(s)[0] - self.slopes * move
        return result

    def _causes(self, y: np.ndarray, free: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest z, and its covariance. If `free`, the prior is fitted to these rows as z is.

        A fixed prior would pull all rows of a distant or a calm batch the same way, which looks like offsets or gains.
        """
        count = len(self.mixing)
        z, prior = np.zeros((len(y), count)), np.eye(count)
        for longest in (np.inf, *[LONGEST_STEP] * STEPS):
            z, doubt = self._step(y, z, longest, prior if free else None)
            centred = z - z.mean(0)
            prior = np.linalg.inv((centred.T @ centred + doubt.sum(0) + count * np.eye(count)) / (len(y) + count))
        return z, doubt

    def _step(
        self, y: np.ndarray, z: np.ndarray, longest: float, prior: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """z + D (Jᵀ Ψ⁻¹ (y − g) + P (m − z)), and D = (Jᵀ Ψ⁻¹ J + P)⁻¹, over the cells seen.

        With no `prior` precision P, z is standard. With one, its centre solves (P + CENTRE) m = P · the new z's mean.
        """
        (readings, slopes), seen, eye = self._curves(z @ self.mixing), ~np.isnan(y), np.eye(z.shape[1])
        weighted, precision = seen * slopes / self.levels, eye if prior is None else prior
        doubt = np.linalg.inv((weighted * slopes @ self._products().T).reshape(-1, *eye.shape) + precision)
        pull = weighted * np.where(seen, y - readings, 0) @ self.mixing.T - z @ precision
        step = (doubt @ pull[..., None])[..., 0]
        if prior is not None:
            centre = np.linalg.solve(prior + CENTRE * eye - prior @ doubt.mean(0) @ prior, prior @ (z + step).mean(0))
            step += doubt @ (prior @ centre)
        return z + step * (longest / np.linalg.norm(step, axis=1, keepdims=True).clip(min=1e-12)).clip(max=1), doubt

    def _curves(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g and g'."""
        readings, slopes = self.shapes[0] + self.shapes[1] * s, self.shapes[1]
        for knot, bend, size in zip(KNOTS, _bends(s), self.shapes[2:], strict=True):
            readings, slopes = readings + size * bend, slopes + size * (s - knot) / bend
        return readings, slopes

    def _products(self) -> np.ndarray:
        """aⱼ aⱼᵀ, flattened to (causes², columns)."""
        return (self.mixing[:, None] * self.mixing).reshape(-1, self.mixing.shape[1])


def _bends(s: np.ndarray) -> list[np.ndarray]:
    return [np.sqrt(1 + np.square(s - knot)) for knot in KNOTS]
