"""Identifiability scores on plain arrays. docs/reference/metrics.md defines each one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.evaluation.regression import explained, halves, predict_curve


@dataclass(frozen=True)
class Recovery:
    """Scores of each true latent. One that no estimate was matched to scores 0."""

    pooled: np.ndarray
    within: np.ndarray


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


def recovery(estimated: np.ndarray, true: np.ndarray, domain: np.ndarray) -> Recovery:
    """The paper's MCC (A6.2) and, for the same pairs, the rank correlation inside domains."""
    matched, partners = linear_sum_assignment(correlations(true, estimated), maximize=True)
    fit, held = halves(len(true))
    pooled, within = np.zeros((2, true.shape[1]))
    for i, j in zip(matched, partners, strict=True):
        predicted = predict_curve(estimated[fit, j], true[fit, i], estimated[held, j])
        pooled[i] = correlations(predicted[:, None], true[held, i, None]).item()
    inside = [
        correlations(rankdata(true[rows][:, matched], axis=0), rankdata(estimated[rows][:, partners], axis=0))
        for rows in _rows_by_domain(domain)
    ]
    within[matched] = np.mean(inside, axis=0).diagonal()
    return Recovery(pooled, within)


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
    """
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
    scores["label_only_mcc"] = recovery(domain_means, truth, labels).pooled.mean()
    scores["pearson_mcc"] = plain_mcc(estimate, truth)
    scores["spearman_mcc"] = plain_mcc(rankdata(estimate, axis=0), rankdata(truth, axis=0))
    scores["block_r2"] = explained(estimate, truth)
    if true_invariant is not None and estimate.shape[1]:
        invariant = _table("true_invariant", true_invariant, len(labels))
        scores["leakage"] = float(np.mean([explained(invariant[rows], estimate[rows]) for rows in groups]))
    for kind, each in recovered.items():
        for i, (pooled, within) in enumerate(zip(each.pooled, each.within, strict=True), 1):
            scores |= {f"{kind}_latent_{i}": pooled, f"{kind}_within_latent_{i}": within}
    return {name: float(value) for name, value in scores.items()}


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
