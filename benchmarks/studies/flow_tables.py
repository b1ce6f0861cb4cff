"""Fills the manual's tables for the learner and the stage from what flow.py and ceiling.py measured.

python benchmarks/studies/flow_tables.py
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from ceiling import CEILING
from flow import GROUPS, TABLE, Case
from pages import markdown, replace_block

from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.runs.component import Component

CASES = {case.name: case for group in GROUPS.values() for case in group}
GAUSSIAN = ["gauss, 4 latents", "gauss, 8 latents", "changes=scale", *(case.name for case in GROUPS["stage"])]


def by_case(final: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for group in ("paper", "large", "mixers", "families", "noise", "generated"):
        for case in GROUPS[group]:
            yield f"`{case.name}`" if "=" in case.name else case.name, final[final["case"] == case.name]


def scores(final: pd.DataFrame) -> list[list[str]]:
    table = [["stream", "seeds", "`mcc`", "its floor", "`mcc_within`", "its floor", "worst seed's `mcc_within`"]]
    for name, runs in by_case(final):
        means = runs[["mcc", "floor_mcc", "mcc_within", "floor_mcc_within"]].mean()
        table.append([name, str(len(runs)), *(f"{value:.3f}" for value in (*means, runs["mcc_within"].min()))])
    return table


def chosen(final: pd.DataFrame) -> list[list[str]]:
    table = [["stream", "seeds that chose coupling layers", "median depth", "CPU seconds"]]
    for name, runs in by_case(final):
        coupling, depth = f"{runs['flow_coupling'].sum():g} of {len(runs)}", f"{runs['flow_depth'].median():g}"
        table.append([name, coupling, depth, f"{runs['run_cpu_seconds'].mean():.0f}"])
    return table


def ceilings(final: pd.DataFrame) -> list[list[str]]:
    names = ["mcc", "mcc_ceiling", "mcc_within", "mcc_within_ceiling"]
    paired = final.merge(pd.read_csv(CEILING), on=["case", "seed"], suffixes=("", "_ceiling"))
    means = paired.groupby("case")[names].mean()
    rows = [[f"`{name}`", *(f"{value:.3f}" for value in row)] for name, row in means.iterrows()]
    return [["stream", "`mcc`", "its ceiling", "`mcc_within`", "its ceiling"], *rows]


def counts(final: pd.DataFrame) -> list[list[str]]:
    table = [["changing latents of 8", "seeds right", "counts found", "`mcc_within`"]]
    for case in GROUPS["auto"]:
        runs, true = final[final["case"] == case.name], case.settings["changing"]
        found = runs["model_changing"].astype(int)
        within = f"{runs['mcc_within'].mean():.3f}" if true else ""
        table.append([str(true), f"{(found == true).sum()} of {len(runs)}", " ".join(map(str, found)), within])
    return table


def true_stage(case: Case, seed: int, domains: int) -> Stage:
    """From the exact ranks of a Gaussian stream's matrices. With `auto`, over the latents that have changed so far."""
    stream, _ = Component("stream", case.stream).make({"seed": seed, **case.settings})
    mean, scale = np.stack([stream.distribution(u) for u in range(domains)], 1)
    if case.settings.get("model_changing") == "auto":
        changed = (np.ptp(mean, axis=0) > 0) | (np.ptp(scale, axis=0) > 0)
        mean, scale = mean[:, changed], scale[:, changed]
    changing, slopes = mean.shape[1], (mean - 0.3) / scale**2  # at any point but a common mean

    def full(matrix: np.ndarray) -> bool:
        return changing > 0 and np.linalg.matrix_rank(matrix - matrix[0]) == matrix.shape[1]

    if full(np.hstack([slopes, scale**-2])) or (changing == 1 and full(slopes)):
        return Stage.COMPONENT_WISE
    return Stage.SUBSPACE if full(slopes) else Stage.NONE


def stages(results: pd.DataFrame) -> list[list[str]]:
    table = [["stream", "true stage by domain", "reports", "too much", "right", "too little"]]
    for name in GAUSSIAN:
        runs = results[results["case"] == name]
        truth = np.array([true_stage(CASES[name], *at) for at in zip(runs["seed"], runs["domain"], strict=True)])
        errors = np.sign(runs["stage"] - truth)
        course = " ".join(str(stage) for stage in truth[runs["seed"] == 0])
        label = f"{name}: `{CASES[name].stream}`" if CASES[name] in GROUPS["stage"] else name
        table.append([label, course, str(len(runs)), *(str((errors == sign).sum()) for sign in (1, 0, -1))])
    return table


def main() -> None:
    results = pd.read_csv(TABLE)
    final = results.groupby(["case", "seed"], sort=False).tail(1)
    replace_block("results/learner.md", "scores", markdown(scores(final)))
    replace_block("results/learner.md", "chosen", markdown(chosen(final)))
    replace_block("results/learner.md", "ceiling", markdown(ceilings(final)))
    replace_block("results/learner.md", "auto", markdown(counts(final)))
    replace_block("explanation/stage.md", "stages", markdown(stages(results)))


if __name__ == "__main__":
    main()
