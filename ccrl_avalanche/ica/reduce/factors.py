"""Linear factors, with a noise level for each column. Where the columns are too few for that, they have no noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.factor_analysis import (
    ANALYSIS,
    Analysis,
    given_levels,
    least_gain,
    of_signal,
    with_noise,
    without_noise,
)
from ccrl_avalanche.ica.gaps import Gaussian
from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.options import MOST_LATENTS
from ccrl_avalanche.ica.settings import SEARCH, SELECTION
from ccrl_avalanche.ica.steps import Reduce

RANK = 0


@dataclass(frozen=True)
class FactorSettings:
    """Variances here are of standardised columns."""

    without_end: int = 16
    """The latents assumed where every further factor gains, as on a curved surface. A flow slows steeply with more."""
    dither: float = 1e-3
    """Noise added to more components than latents, in deviations. Rows that lie exactly on a surface have no
    density."""
    lone: float = 0.5
    """A column with more noise than this, inside domains, is mostly on its own. If that part changes, it is a cause and
    no noise."""
    much_noise: float = 0.25
    """With a smaller share of noise, a misfit is more likely a slight curve in the sensors, and the factors stand."""
    few_columns: int = 7
    """With so few, any misfit ends the factors, since keeping every direction costs next to nothing."""
    chance: float = 1.5
    """A misfit must pass this many times what chance gives on average."""
    change_errors: float = 5.0
    """By how many standard errors it must change, since each of thousands of columns has a chance to."""


FACTORS = FactorSettings()


@dataclass(frozen=True)
class Factors(Reduce, tag="factors"):
    """y = matrix (x − centre), where matrix = Λ^−½ Vᵀ Ψ^−½. What the components leave of x is Gaussian noise."""

    centre: np.ndarray
    matrix: np.ndarray
    loadings: np.ndarray
    """Ψ^½ V Λ^½, which undoes the matrix."""
    levels: np.ndarray
    latents: int
    dither: np.ndarray
    noise: np.ndarray
    noisy: bool
    """Whether the levels were measured."""

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.centre, self.loadings * np.sqrt(1 - self.noise), self.levels)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return ((self.gaussian.filled(x) if np.isnan(x).any() else x) - self.centre) @ self.matrix.T

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return y @ self.loadings.T + self.centre

    def log_rest(self, x: np.ndarray) -> np.ndarray:
        """By Bayes' rule, a row with gaps has the density of its filled row, over that of the fill given the rest."""
        spare, filled = len(self.levels) - len(self.noise), self.gaussian.filled(x)
        squares = np.square(filled - self.inverse(self.forward(filled))) @ (1 / self.levels) if spare else 0
        log_det = np.log(np.linalg.svdvals(self.matrix * np.sqrt(self.levels))).sum() - np.log(self.levels).sum() / 2
        return log_det - (squares + spare * np.log(2 * np.pi)) / 2 - self.gaussian.log_peak(x)

    def draw_rest(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        noise = np.sqrt(self.levels) * rng.normal(size=(rows, len(self.levels)))
        return noise - noise @ self.matrix.T @ self.loadings.T

    def describe(self) -> str:
        count = len(self.noise)
        return f"{count} factors, and a noise level for each column" if self.noisy else f"{count} principal components"


def fit(context: Context) -> Factors:
    """Every domain weighs the same in the mean and the covariance, whatever its number of rows."""
    fitted, held_out = (Moments.pooled(side) for side in zip(*context.moments, strict=True))
    columns, asked = len(fitted.mean), context.options.latents
    analysis, ended = _analysed(
        context, fitted, held_out.about(fitted.mean), least_gain(columns, fitted.count, held_out.count)
    )
    latents = _latents(context, len(analysis.variances) if ended else FACTORS.without_end, columns)
    count = max(latents, len(analysis.variances) if ended else min(SEARCH.widest * latents, len(analysis.variances)))
    if asked != "auto" and latents > len(fitted.root):
        raise InputError(f"{latents} latents were asked for, but the rows are too few for more than {len(fitted.root)}")
    is_enough = context.earlier.clean.kind != "table" and count <= len(analysis.variances)
    levels, variances, axes = (
        analysis.leading(count) if is_enough else given_levels(fitted.root, analysis.levels, count)
    )
    noisy = bool(np.median(levels) > ANALYSIS.flat)
    flat = variances * ANALYSIS.least_noise < ANALYSIS.flat
    if not noisy and flat.any():  # more latents than directions: rounding must not pick the spare axes
        room = null_space(axes[:, ~flat].T)
        axes[:, flat] = room @ np.linalg.qr(room.T @ np.random.default_rng(0).normal(size=(columns, flat.sum()))).Q
    added = FACTORS.dither**2 / ANALYSIS.least_noise if not noisy and (count > latents or flat.any()) else 0.0
    return factors(fitted.mean, Analysis(levels, variances, axes), latents, noisy, added)


def factors(centre: np.ndarray, analysis: Analysis, latents: int, noisy: bool, added: float = 0.0) -> Factors:
    """`added` is the variance of the dither."""
    levels, variances, axes = analysis.levels, analysis.variances.clip(min=1) + added, analysis.axes
    root, deviations = np.sqrt(levels)[:, None], np.sqrt(variances)
    matrix, loadings = (axes / root / deviations).T.copy(), (axes * root * deviations).copy()
    return Factors(centre.copy(), matrix, loadings, levels, latents, np.sqrt(added / variances), 1 / variances, noisy)


def _analysed(context: Context, fitted: Moments, held_out: np.ndarray, worth: float) -> tuple[Analysis, bool]:
    """Factors with noise, if they explain the held-out rows as well as a free covariance does."""
    if context.earlier.clean.kind != "table":
        return of_signal(fitted.root, held_out, worth)
    columns, asked = len(fitted.mean), context.options.latents
    plain = without_noise(fitted.root) if columns <= MOST_LATENTS else None
    noisy = with_noise(fitted.root, held_out, worth) if asked == "auto" or asked < columns else None
    if noisy is None or (plain and plain.loss(held_out) < noisy[0].loss(held_out) - worth):
        return plain or without_noise(fitted.root), True
    analysis, ended = noisy
    lone = _lone_causes(context.moments, fitted, analysis)
    count = len(analysis.variances) + lone.sum()
    if plain and lone.any() and count >= len(plain.variances) - 1:
        return plain, True
    if lone.any():
        analysis = given_levels(fitted.root, np.where(lone, ANALYSIS.least_noise, analysis.levels), count)
    return (plain, True) if plain and _is_no_noise(context.moments, fitted, analysis) else (analysis, ended)


def _is_no_noise(domains: Sequence[tuple[Moments, Moments]], pooled: Moments, analysis: Analysis) -> bool:
    """Whether the factors leave much, and what they leave differs between domains.

    Exact columns that hardly correlate can fit a few factors by chance. True noise r is standard normal in every
    domain, whatever the factors f are. Its misfit is ½ (E|r|² − d − log det cov(r | f)), for d directions. By chance, n
    rows give each of the d (d + 3) / 2 + d · factors free numbers 1 / (2n) of that.
    """
    basis = np.hstack([analysis.axes, null_space(analysis.axes.T)]) / np.sqrt(analysis.levels)[:, None]
    (columns, count), sides = analysis.axes.shape, [fit for fit, _ in domains]
    spare, misfits = columns - count, []
    for side in (one for one in sides if min(one.count, len(one.root)) >= columns and one.count > 3 * columns):
        root = side.root @ basis
        given = np.abs(np.diagonal(np.linalg.qr(root).R))[count:].clip(min=1e-12)
        squares = np.square(side.about(pooled.mean) @ basis[:, count:]).sum()
        chance = spare * ((spare + 3) / 2 + count) / (side.count - columns)
        misfits.append((squares - spare - 2 * np.log(given).sum() - FACTORS.chance * chance) / 2)
    share = np.mean(analysis.levels / np.mean([one.variance for one in sides], axis=0))
    doubtful = share > FACTORS.much_noise or columns <= FACTORS.few_columns
    return bool(doubtful and misfits and np.mean(misfits) > SELECTION.least_change)


def _lone_causes(domains: Sequence[tuple[Moments, Moments]], pooled: Moments, analysis: Analysis) -> np.ndarray:
    """Columns that share little with the others, and whose own part changes. One sensor alone sees such a cause."""

    def residual(x: np.ndarray) -> np.ndarray:
        white = (x - pooled.mean) / np.sqrt(analysis.levels)
        return white - white @ analysis.axes @ analysis.axes.T

    parts = [fit.map(residual) for fit, _ in domains]
    variances, means = np.array([part.variance for part in parts]) + 1e-12, np.array([part.mean for part in parts])
    gain = (np.log(variances.mean(0) + means.var(0)) - np.log(variances).mean(0)) / 2
    inside = np.mean([fit.variance for fit, _ in domains], axis=0)
    chance = np.mean([1 / part.count for part in parts]) * (1 + FACTORS.change_errors / np.sqrt(len(parts)))
    return (analysis.levels > FACTORS.lone * inside) & (gain > SELECTION.least_change + chance)


def _latents(context: Context, counted: int, columns: int) -> int:
    """The number that was asked for, or else the count. A flow keeps its number, so that it can be refined."""
    options, previous = context.options, context.previous
    least = 1 if options.changing == "auto" else max(1, options.changing)
    before = previous.reduce.latents if previous and not previous.unmix.is_linear else 1
    latents = (
        max(least, min(counted, MOST_LATENTS), min(before, columns)) if options.latents == "auto" else options.latents
    )
    if max(least, latents) > columns:
        raise InputError(f"{max(least, latents)} latents were asked for, but only {columns} columns vary and differ")
    if least > latents:
        raise InputError(f"{least} changing latents were asked for, but only {latents} latents")
    return latents
