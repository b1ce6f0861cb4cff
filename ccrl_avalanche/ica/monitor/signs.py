"""Three signs of a fault in each column of a batch. With r the column's residual and p its prediction:

offset = mean r        gain = cov(r, p)        noise = log var r
"""

from typing import NamedTuple

import numpy as np

from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica.monitor.prediction import Prediction
from ccrl_avalanche.ica.monitor.responses import Responses
from ccrl_avalanche.ica.monitor.series import batch_slowness, present_mean
from ccrl_avalanche.ica.steps import Reduce

SIGNS = ("offset", "gain", "noise")


class Signs(NamedTuple):
    values: np.ndarray
    """(signs, columns). A column with too few values has NaN."""
    variances: np.ndarray
    """Of those, from sampling."""
    spread: np.ndarray
    """Each column's variance."""
    expected: np.ndarray
    """The variance that the Gaussian expects of each column's residual, given the gaps."""
    residuals: np.ndarray


def signs_of(prediction: Prediction | Responses, reduce: Reduce, y: np.ndarray) -> Signs:
    """Each sign is a mean over rows, so its variance is that of its terms, over the effective number of rows.

    Gaps in other columns raise var r, and lower cov(r, p) by as much. The variance that they lead one to expect is
    therefore divided out of the noise, and added to the gain. `Responses` fit their prior to the batch, so
    their cov(r, p) is 0 with or without gaps.
    """
    r, deviations = prediction.residuals(reduce, y)
    count, variances = np.isfinite(r).sum(0), np.where(np.isnan(r), np.nan, np.square(deviations))
    offset, own = present_mean(r), y - present_mean(y)
    centred = r - offset
    squares = np.square(centred) / variances
    noise = present_mean(squares).clip(min=1e-12)
    terms = r, centred * (own - centred) + variances * isinstance(prediction, Prediction), squares / noise
    values = np.stack([offset, present_mean(terms[1]), np.log(noise)])
    spreads = np.stack([present_mean(np.square(one - present_mean(one))) * batch_slowness(one) for one in terms])
    enough = np.where(count >= FEWEST_ROWS, 1, np.nan)
    return Signs(values * enough, spreads / (count * enough), present_mean(np.square(own)), present_mean(variances), r)
