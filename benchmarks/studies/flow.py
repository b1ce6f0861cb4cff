"""Measures `refit` on the flow for the manual's pages on the learner's results and on the stage.

    python benchmarks/studies/flow.py [GROUP...]

Runs that benchmarks/results/flow.csv lacks are made and added to it. Delete the file to measure afresh.
"""

import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pages import RESULTS

import ccrl_avalanche

TABLE = RESULTS / "flow.csv"
FINAL = ["mcc", "mcc_within", "floor_mcc", "floor_mcc_within", "flow_depth", "flow_coupling", "stored_bytes"]
KEPT = [*FINAL, "model_changing", "stage", "graph_edges"]


@dataclass(frozen=True)
class Case:
    name: str
    stream: str = "mixed_gauss"
    settings: dict[str, Any] = field(default_factory=dict)
    strategy: str = "refit"
    seeds: int = 10


def varied(option: str) -> Case:
    return Case(option, f"mixed_gauss[{option}]", seeds=3)


EIGHT = {"latents": 8, "changing": 4}
AUTO = {"model_changing": "auto"}
GROUPS = {
    "paper": [
        Case("mixed_gauss, 4 latents", seeds=3),
        Case("gauss, 4 latents", "gauss", seeds=3),
        Case("mixed_gauss, 8 latents", settings=EIGHT, seeds=3),
        Case("gauss, 8 latents", "gauss", EIGHT, seeds=3),
    ],
    "large": [Case("32 latents", settings={"latents": 32, "changing": 16, "domains": 33, "score_at": [33]}, seeds=3)],
    "mixers": [
        varied(option) for option in ("depth=1", "depth=3", "depth=4", "depth=5", "mixer=coupling", "mixer=smooth")
    ],
    "families": [varied(option) for option in ("family=student", "family=uniform", "family=gamma", "changes=scale")],
    "noise": [
        replace(varied("observations=12,noise=0.01"), seeds=10),
        replace(varied("observations=12,noise=0.01,widen=last"), seeds=2),
    ],
    "generated": [Case("no stored rows", strategy="refit[memory=generated]")],
    "auto": [Case(f"auto, {count} of 8", settings=EIGHT | AUTO | {"changing": count}) for count in range(5)],
    "stage": [
        Case("location alone", "gauss[changes=location]", seeds=5),
        Case("two distributions", "gauss[schedule=11/10]", {"domains": 6}, seeds=5),
        Case("three distributions", "gauss[schedule=11/11/10]", {"domains": 6}, seeds=5),
        Case("proposition 2", "gauss[schedule=10/10/11]", AUTO | {"domains": 6}, seeds=5),
    ],
}


def measure(case: Case, seed: int) -> pd.DataFrame:
    """One row for each domain after which the run was scored."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        options = {"out": folder, "seed": seed, "progress": False, "plots": False, **case.settings}
        ccrl_avalanche.run(case.strategy, case.stream, "flow", **options)
        seconds = time.process_time() - start
        metrics = pd.read_csv(Path(folder, "metrics.csv"))
    table = metrics[metrics["metric"].isin(KEPT)].pivot(index="domain", columns="metric", values="value")
    table = table.reindex(columns=KEPT).assign(run_cpu_seconds=seconds).round(4)
    return pd.concat({(case.name, seed): table}, names=["case", "seed"]).reset_index()


def main(groups: list[str]) -> None:
    for case in (case for group in groups for case in GROUPS[group]):
        for seed in range(case.seeds):
            if TABLE.exists() and (case.name, seed) in pd.read_csv(TABLE, index_col=["case", "seed"]).index.tolist():
                continue
            rows = measure(case, seed)
            rows.to_csv(TABLE, mode="a", header=not TABLE.exists(), index=False)
            print(*rows.iloc[-1], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(GROUPS))
