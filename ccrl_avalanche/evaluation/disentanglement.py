"""DCI and MIG, the usual scores of disentanglement. Both pool the domains, as their papers pool a data set."""

import numpy as np
from scipy.special import entr
from sklearn.metrics import r2_score

from ccrl_avalanche.evaluation.regression import halves

TREES, LEAF_ROWS, FOREST_ROWS = 8, 10, 1000
"""A small forest on few rows, since it is grown for each true latent after every domain."""
MOST_TRIED = 16
"""Estimates tried at a split. Trying only some spreads importance to useless ones, so all are tried up to here."""
BINS = 20
"""As in Locatello et al., 2019."""


def dci(estimated: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Eastwood and Williams, 2018. A forest predicts each true latent j, and R[i, j] is estimate i's importance to it.

    disentanglement = Σᵢ ρᵢ (1 − H(R[i, :])),    with ρᵢ the row's share of all importance
    completeness    = meanⱼ (1 − H(R[:, j]))
    informativeness = meanⱼ of the held-out R²

    H is the entropy of the normalised importances, as a share of its largest possible value.
    """
    from sklearn.ensemble import RandomForestRegressor  # slow to load, and every use of a model imports this file

    fit, held = (half[:FOREST_ROWS] for half in halves(len(true)))
    importance, explained = np.zeros((estimated.shape[1], true.shape[1])), np.zeros(true.shape[1])
    for j in np.flatnonzero(np.ptp(true[held], axis=0) > 0) if estimated.shape[1] else ():
        tried = min(estimated.shape[1], MOST_TRIED)
        forest = RandomForestRegressor(TREES, min_samples_leaf=LEAF_ROWS, max_features=tried, random_state=0)
        importance[:, j] = forest.fit(estimated[fit], true[fit, j]).feature_importances_
        explained[j] = max(0, r2_score(true[held, j], forest.predict(estimated[held])))
    return {
        "dci_disentanglement": importance.sum(1) @ _concentration(importance) / max(importance.sum(), 1),
        "dci_completeness": _concentration(importance.T).mean(),
        "dci_informativeness": explained.mean(),
    }


def mig(estimated_ranks: np.ndarray, true_ranks: np.ndarray) -> float:
    """The mutual information gap (Chen et al., 2018): meanⱼ (I(best estimate; zⱼ) − I(second best; zⱼ)) / H(zⱼ).

    Ranks are cut into bins of equal counts, so that no monotone curve changes the score.
    """
    estimated, true = ((BINS * (ranks - 1) // len(ranks)).astype(int).T for ranks in (estimated_ranks, true_ranks))
    gaps = np.zeros(len(true))
    for j, z in enumerate(true):
        if entropy := _entropy(z):
            second, best = sorted([0, 0, *(entropy + _entropy(e) - _entropy(BINS * z + e) for e in estimated)])[-2:]
            gaps[j] = round(best - second, 12) / entropy
    return float(gaps.mean())


def _entropy(bins: np.ndarray) -> float:
    return entr(np.bincount(bins) / len(bins)).sum()


def _concentration(importance: np.ndarray) -> np.ndarray:
    """For each row: 1 if all is in one entry, and 0 if it is spread evenly or there is none."""
    totals = importance.sum(1, keepdims=True)
    shares = importance / np.where(totals > 0, totals, 1)
    return (1 - entr(shares).sum(1) / np.log(max(importance.shape[1], 2))) * (totals[:, 0] > 0)
