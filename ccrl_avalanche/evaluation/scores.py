"""Identifiability scores on plain arrays. docs/reference/metrics.md defines each one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn import config_context

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.evaluation.cautions import cautions
from ccrl_avalanche.evaluation.disentanglement import dci, mig
from ccrl_avalanche.evaluation.regression import explained, halves, predict_curve

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recovery:
    """Scores of each true latent. One that no estimate was matched to scores 0."""

    pooled: np.ndarray
    within: np.ndarray
    partners: tuple[np.ndarray, np.ndarray]
    """The true latents and the estimates that `within` pairs."""
    by_domain: np.ndarray
    """`within`, averaged over latents in place of domains."""

    def elsewhere(self, estimated: np.ndarray, true: np.ndarray) -> float:
        """The score inside another domain, under the same pairing."""
        return float(rank_correlations(true, estimated)[self.partners].sum() / true.shape[1])


def unit(columns: np.ndarray) -> np.ndarray:
    """Centred and of length 1, so that inner products are correlations. A constant column becomes 0."""
    span = np.ptp(columns, axis=0)
    centred = (columns - columns.mean(0)) / np.where(span > 0, span, np.inf)
    return centred / np.where(span > 0, np.linalg.norm(centred, axis=0), 1)


def correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Absolute Pearson correlation of each column of a with each column of b."""
    return np.abs(unit(a).T @ unit(b)).clip(max=1)


def plain_mcc(estimated: np.ndarray, true: np.ndarray) -> float:
    """The mean correlation of the best pairing, with no regression."""
    matrix = correlations(true, estimated)
    return float(matrix[linear_sum_assignment(matrix, maximize=True)].sum() / true.shape[1])


def rank_correlations(true: np.ndarray, estimated: np.ndarray) -> np.ndarray:
    """Absolute Spearman correlations, (true latents, estimates)."""
    return correlations(rankdata(true, axis=0), rankdata(estimated, axis=0))


def pooled_recovery(estimated: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The paper's MCC (A6.2) for each true latent: pair by Pearson correlation, then fit a curve to each pair."""
    fit, held = halves(len(true))
    pooled = np.zeros(true.shape[1])
    for i, j in zip(*linear_sum_assignment(correlations(true, estimated), maximize=True), strict=True):
        predicted = predict_curve(estimated[fit, j], true[fit, i], estimated[held, j])
        pooled[i] = correlations(predicted[:, None], true[held, i, None]).item()
    return pooled


def pairing(
    estimated: np.ndarray, true: np.ndarray, domain: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The true latents and the estimates that `mcc_within` pairs, and each domain's rank correlations."""
    inside = np.array([rank_correlations(true[rows], estimated[rows]) for rows in _rows_by_domain(domain)])
    return linear_sum_assignment(inside.mean(0), maximize=True), inside


def recovery(estimated: np.ndarray, true: np.ndarray, domain: np.ndarray) -> Recovery:
    """The paper's MCC, and the rank correlation inside domains under the one pairing that makes it largest."""
    (matched, partners), inside = pairing(estimated, true, domain)
    each = np.zeros((len(inside), true.shape[1]))
    each[:, matched] = inside[:, matched, partners]
    return Recovery(pooled_recovery(estimated, true), each.mean(0), (matched, partners), each.mean(1))


def matched_within(estimated: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> np.ndarray:
    """Each true latent's `mcc_within` alone, from a pair of arrays for each domain."""
    inside = np.mean(list(map(rank_correlations, true, estimated)), axis=0)
    result, (matched, partners) = np.zeros(len(inside)), linear_sum_assignment(inside, maximize=True)
    result[matched] = inside[matched, partners]
    return result


def score(
    estimated: ArrayLike,
    true: ArrayLike,
    domain: ArrayLike,
    *,
    observed: ArrayLike | None = None,
    estimated_invariant: ArrayLike | None = None,
    true_invariant: ArrayLike | None = None,
) -> dict[str, float]:
    """Score any method's estimate of the changing latents.

    `estimated` and `true` are (rows, columns) and may differ in columns; `domain` labels each row.
    `observed` adds the floor, `estimated_invariant` the scores over all latents, `true_invariant` the leakage.
    It logs a warning where correlated truths or too few rows make the scores mislead.
    """
    figures, _ = score_in_detail(estimated, true, domain, observed, estimated_invariant, true_invariant)
    for caution in cautions(figures):
        log.warning(caution)
    return figures


@config_context(assume_finite=True, skip_parameter_validation=True)  # the arrays are checked once, here
def score_in_detail(
    estimated: ArrayLike,
    true: ArrayLike,
    domain: ArrayLike,
    observed: ArrayLike | None,
    estimated_invariant: ArrayLike | None,
    true_invariant: ArrayLike | None,
) -> tuple[dict[str, float], dict[str, Recovery]]:
    """What `score` gives, and what lies behind `mcc` and `floor_mcc`."""
    labels = _labels(domain)
    estimate, truth = _table("estimated", estimated, len(labels)), _table("true", true, len(labels))
    if truth.shape[1] == 0:
        raise InputError("true has no columns, so there is nothing to score")
    groups = _rows_by_domain(labels)
    recovered = {"mcc": recovery(estimate, truth, labels)}
    if observed is not None:
        recovered["floor_mcc"] = recovery(_table("observed", observed, len(labels)), truth, labels)
    scores = {name: value for kind, each in recovered.items() for name, value in _means(kind, each).items()}
    if estimated_invariant is not None:
        everything = np.hstack([estimate, _table("estimated_invariant", estimated_invariant, len(labels))])
        scores |= _means("all_latents_mcc", recovery(everything, truth, labels))
    domain_means = np.array([truth[rows].mean(0) for rows in groups])[labels]
    scores["label_only_mcc"] = pooled_recovery(domain_means, truth).mean()
    scores["pearson_mcc"] = plain_mcc(estimate, truth)
    ranks = rankdata(estimate, axis=0), rankdata(truth, axis=0)
    scores["spearman_mcc"] = plain_mcc(*ranks)
    scores |= dci(ranks[0], truth) | {"mig": mig(*ranks)} | _difficulty(truth, groups)
    scores["block_r2"] = explained(estimate, truth)
    if true_invariant is not None and estimate.shape[1]:
        invariant = _table("true_invariant", true_invariant, len(labels))
        scores["leakage"] = float(np.mean([explained(invariant[rows], estimate[rows]) for rows in groups]))
    for kind, each in recovered.items():
        for i, (pooled, within) in enumerate(zip(each.pooled, each.within, strict=True), 1):
            scores |= {f"{kind}_latent_{i}": pooled, f"{kind}_within_latent_{i}": within}
    return {name: float(value) for name, value in scores.items()}, recovered


def _difficulty(truth: np.ndarray, groups: list[np.ndarray]) -> dict[str, float]:
    """What the data alone does to the scores. The rank correlation of noise with n rows is about N(0, 1 / (n − 1))."""
    inside = np.mean([rank_correlations(truth[rows], truth[rows]) for rows in groups], axis=0)
    return {
        "truth_correlation": np.triu(correlations(truth, truth), 1).max(),
        "truth_correlation_within": np.triu(inside, 1).max(),
        "chance_mcc_within": np.mean([np.sqrt(2 / np.pi / (len(rows) - 1)) for rows in groups]),
    }


def _means(name: str, scores: Recovery) -> dict[str, float]:
    return {name: scores.pooled.mean(), f"{name}_within": scores.within.mean()}


def _rows_by_domain(domain: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(domain, kind="stable")
    return np.split(order, np.unique(domain[order], return_index=True)[1][1:])


def _labels(domain: ArrayLike) -> np.ndarray:
    """Domains numbered from 0."""
    if np.ndim(domain) != 1 or np.size(domain) == 0:
        raise InputError(f"domain must hold one label a row, but has shape {np.shape(domain)}")
    names, labels, counts = np.unique(np.asarray(domain), return_inverse=True, return_counts=True)
    if counts.min() < FEWEST_ROWS:
        raise InputError(f"domain {names[counts.argmin()]} has {counts.min()} rows, and scores need {FEWEST_ROWS}")
    return labels


def _table(name: str, values: ArrayLike, rows: int) -> np.ndarray:
    table = np.asarray(values, dtype=np.float64)
    if table.ndim not in (1, 2) or len(table) != rows:
        raise InputError(f"{name} has shape {table.shape}, but there are {rows} domain labels")
    if not np.isfinite(table).all():
        raise InputError(f"{name} holds NaN or infinite values")
    table = table[:, None] if table.ndim == 1 else table
    # No score depends on a column's scale. A power of two changes no digit, and keeps squares from overflowing.
    return np.ldexp(table, -np.frexp(np.abs(table).max(0))[1])
