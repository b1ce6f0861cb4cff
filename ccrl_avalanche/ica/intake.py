"""From what a user hands the estimator to rows: data frames are matched by name, and images are laid flat."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from ccrl_avalanche.data.images import ImageFiles
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica import notices, signals
from ccrl_avalanche.ica.pictures import Pictures, are_images

log = logging.getLogger(__name__)


def first_rows(model: Any, X: Any) -> np.ndarray:
    """For a fit from nothing. The model takes note of the columns, or of the images' form."""
    model.sources_ = {}
    if model.embed or are_images(X):
        model.sources_["images"] = Pictures.suited_to(X, model.embed).as_state()
    return _validated(model, X, reset=True, ensure_min_samples=FEWEST_ROWS)


def further_rows(model: Any, X: Any) -> np.ndarray:
    """For an update. The model takes on any new columns of a data frame that has most of the known ones."""
    if isinstance(X, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        known = pd.Index(model.feature_names_in_)
        if len(added := X.columns.difference(known, sort=False)) and 2 * known.isin(X.columns).sum() > len(known):
            log.warning("New columns, which earlier domains lack: %s.", notices.listed(list(added)))
            model.feature_names_in_, model.n_features_in_ = np.r_[known, added].astype(object), len(known) + len(added)
            model.learner_ = model.learner_.widened(len(added))
    return rows(model, X)


def rows(model: Any, X: Any) -> np.ndarray:
    """A data frame that has most of the columns, and no others, gets NaN for the rest."""
    check_is_fitted(model)
    if isinstance(X, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        known = pd.Index(model.feature_names_in_)
        if X.columns.isin(known).all() and len(known) / 2 < X.shape[1] <= len(known):
            X = X.reindex(columns=known)
    return _validated(model, X, reset=False)


def row_names(X: Any, count: int) -> Any:
    """How the owner of X knows its rows."""
    return X.index if isinstance(X, pd.DataFrame) else X.paths if isinstance(X, ImageFiles) else range(count)


def _validated(model: Any, X: Any, **checks: Any) -> np.ndarray:
    if pictures := Pictures.of(model.sources_):
        X = pictures.rows(X)
    elif are_images(X):
        X = np.reshape(X, (len(X), -1))
    # Images would take up to eight times the memory in double precision.
    is_wide = isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] >= signals.FEWEST_COLUMNS
    dtype = (np.float64, np.float32, np.uint8) if is_wide and (pictures or checks["reset"]) else np.float64
    return validate_data(model, X, dtype=dtype, ensure_all_finite=False, **checks)
