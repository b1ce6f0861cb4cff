"""Whitening by principal components, and the number of latents from their variances."""

from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.steps import Reduce

RANK = 0


@dataclass(frozen=True)
class ComponentSettings:
    """Variances here are of standardised columns, so they sum to the number of columns."""

    gap: float = 6.0
    """Noise alone gives variances that fall gently. A fall by this factor marks where the signal ends."""
    faint: float = 0.03
    """What follows the fall must be under this variance, or it may be a weak cause and not noise."""
    faint_share: float = 0.02
    """It may instead be under this share of the first variance, which grows with the number of columns."""
    most_counted: int = 16
    """No more latents than this are assumed unless they are asked for, since a fit's time grows steeply with them."""
    dither: float = 1e-3
    """Noise added to more columns than latents, in deviations. Rows that lie exactly on a surface have no density."""
    flattest: float = 1e-10
    """Rounding can make the variance of a flat direction 0 or negative, so none is taken to be less than this."""


COMPONENTS = ComponentSettings()


@dataclass(frozen=True)
class PrincipalComponents(Reduce, tag="principal_components"):
    """y = matrix (x − centre), where matrix = Λ^(−1/2) Vᵀ for the covariance V Λ Vᵀ. No component is dropped."""

    centre: np.ndarray
    matrix: np.ndarray
    latents: int
    noise: np.ndarray

    def forward(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) @ self.matrix.T

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.matrix, y.T).T + self.centre

    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.matrix).logabsdet)

    def describe(self) -> str:
        return f"principal components, with {self.latents} latents"


def fit(context: Context) -> PrincipalComponents:
    """Every domain weighs the same in the mean and the covariance, whatever its number of rows."""
    samples = context.samples()
    centre = np.mean([x.mean(0) for x in samples], axis=0)
    covariance = sum((x - centre).T @ (x - centre) / len(x) for x in samples) / len(samples)
    spread = np.sqrt(np.diagonal(covariance))
    variances, axes = principal_axes(covariance / np.outer(spread, spread))
    latents = _latents(context, variances, sum(map(len, samples)))
    dither = COMPONENTS.dither if len(variances) > latents else 0.0
    deviations = np.sqrt(variances + dither**2)
    return PrincipalComponents(centre, (axes / deviations).T / spread, latents, dither / deviations)


def principal_axes(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, largest first, and eigenvectors as columns, chosen so that rounding cannot change them.

    Rounding would decide each vector's sign, and the whole basis of the directions in which the rows are flat. Fixed
    random vectors decide both instead, so that a change of units leaves a fit as it was.
    """
    variances, axes = (np.flip(part, -1).copy() for part in np.linalg.eigh(correlation))
    rng, flat = np.random.default_rng(0), variances < COMPONENTS.flattest
    pointer = rng.normal(size=len(axes))
    axes[:, flat] = axes[:, flat] @ np.linalg.qr(axes[:, flat].T @ rng.normal(size=(len(axes), flat.sum()))).Q
    return variances.clip(min=COMPONENTS.flattest), axes * np.sign(pointer @ axes)


def count_latents(variances: np.ndarray, rows: int) -> int:
    """The components before the last sharp fall to a faint tail, or all if there is none. The largest comes first.

    It errs upwards, since a spare invariant latent costs only time. A curved surface has more components than latents.
    """
    faint = max(COMPONENTS.faint, COMPONENTS.faint_share * variances[0])
    falls = [
        count
        for count in range(1, min(len(variances), rows - 1) - 1)
        if variances[count - 1] > COMPONENTS.gap * variances[count] and variances[count] < faint
    ]
    return min(max(falls, default=len(variances)), COMPONENTS.most_counted)


def _latents(context: Context, variances: np.ndarray, rows: int) -> int:
    """The number that was asked for, or else the count, which an update never lowers while the columns stay."""
    options, previous, columns = context.options, context.previous, len(variances)
    least = 1 if options.changing == "auto" else max(1, options.changing)
    before = previous.reduce.latents if previous and len(previous.reduce.noise) == columns else 1
    latents = max(least, count_latents(variances, rows), before) if options.latents == "auto" else options.latents
    if max(least, latents) > columns:
        raise InputError(f"{max(least, latents)} latents were asked for, but only {columns} columns vary and differ")
    if least > latents:
        raise InputError(f"{least} changing latents were asked for, but only {latents} latents")
    return latents
