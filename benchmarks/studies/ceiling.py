"""The supervised ceiling of the noisy streams: what a regression on the true latents scores.

    python benchmarks/studies/ceiling.py

Each domain gets its own regression, so the ceiling knows the domain of a test row, which no learner does.
"""

import warnings

import numpy as np
import pandas as pd
from flow import GROUPS
from pages import RESULTS
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from ccrl_avalanche.data.stream import Domain, pool
from ccrl_avalanche.evaluation.scores import recovery
from ccrl_avalanche.runs.plan import load_stream

CEILING = RESULTS / "flow_ceiling.csv"
ROWS = 4000


def predict(domain: Domain) -> np.ndarray:
    """A linear regression, and a network for what it leaves."""
    columns = StandardScaler().fit(domain.train.x)
    x, z, test = (
        columns.transform(domain.train.x[:ROWS]),
        domain.train.changing[:ROWS],
        columns.transform(domain.test.x),
    )
    linear = LinearRegression().fit(x, z)
    left = z - linear.predict(x)
    network = MLPRegressor(hidden_layer_sizes=(32,), solver="lbfgs", alpha=1, max_iter=200, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(x, left / left.std(0))
    return linear.predict(test) + network.predict(test) * left.std(0)


def main() -> None:
    rows = []
    for case in GROUPS["noise"]:
        for seed in range(case.seeds):
            domains = load_stream(case.stream, seed=seed)
            test, labels = pool([domain.test for domain in domains])
            found = recovery(np.concatenate([predict(domain) for domain in domains]), test.changing, labels)
            rows.append(
                {"case": case.name, "seed": seed, "mcc": found.pooled.mean(), "mcc_within": found.within.mean()}
            )
    pd.DataFrame(rows).round(4).to_csv(CEILING, index=False)


if __name__ == "__main__":
    main()
