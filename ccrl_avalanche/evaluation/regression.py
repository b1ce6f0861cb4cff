"""The regressions inside the scores. Each is fitted on one half of the rows and judged on the other."""

import numpy as np
from scipy.interpolate import BSpline
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

KNOTS = 48
ROWS_PER_KNOT = 40
KERNEL_FEATURES = 128


def halves(rows: int) -> list[np.ndarray]:
    """A fixed shuffle, since rows may come sorted or interleaved by domain."""
    return np.array_split(np.random.default_rng(0).permutation(rows), 2)


def predict_curve(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Least-squares broken line with knots at quantiles of x, in place of the paper's MLP.

    Like an MLP, and unlike isotonic regression, it can follow a curve that turns back.
    """
    count = np.clip(len(x) // ROWS_PER_KNOT, 2, KNOTS)
    knots = np.unique(np.quantile(x, np.linspace(0, 1, count), method="nearest"))
    if len(knots) < 2:
        return np.full(len(new_x), y.mean())
    # Every knot is a data point, so the normal equations have full rank.
    basis = BSpline.design_matrix(x, np.pad(knots, 1, mode="edge"), 1)
    return np.interp(new_x, knots, np.linalg.solve((basis.T @ basis).toarray(), basis.T @ y))


def explained(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Held-out R² of ridge regression on linear and Gaussian-kernel features, averaged over targets. At least 0."""
    fit, held = halves(len(inputs))
    inputs = inputs[:, np.ptp(inputs[fit], axis=0) > 0]
    if inputs.shape[1] == 0:
        return 0.0
    inputs = inputs / inputs[fit].std(0)
    whiten = PCA(svd_solver="full").fit(inputs[fit])
    kept = whiten.explained_variance_ > 1e-12
    white = whiten.transform(inputs)[:, kept] / np.sqrt(whiten.explained_variance_[kept])
    kernel = Nystroem(n_components=min(KERNEL_FEATURES, len(fit) // 8 + 1), random_state=0).fit(white[fit])
    features = np.hstack([white, kernel.transform(white)])
    ridge = RidgeCV(np.logspace(-4, 2, 4), alpha_per_target=True).fit(features[fit], targets[fit])
    each = r2_score(targets[held], ridge.predict(features[held]), multioutput="raw_values")
    return float(np.mean(each.clip(0) * (np.ptp(targets[held], axis=0) > 0)))
