"""Fills the tables of docs/flow.md and docs/stage.md from what flow.py and ceiling.py measured.

python benchmarks/studies/flow_tables.py
"""

import numpy as np
import pandas as pd
from ceiling import CEILING
from flow import GROUPS, TABLE, Case
from pages import markdown, replace_block

from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.runs.component import Component

CASES = {case.name: case for group in GROUPS.values() for case in group}
GAUSSIAN = ["gauss, 4 latents", "gauss, 8 latents", "changes=scale", *(case.name for case in GROUPS["stage"])]


def scores(final: pd.DataFrame) -> list[list[str]]:
    table = [["stream", "seeds", "`mcc` (least)", "`mcc_within` (least)", "floor", "hinge, coupling", "depth", "CPU s"]]
    for group in ("paper", "large", "mixers", "families", "noise", "generated"):
        for case in GROUPS[group]:
            runs = final[final["case"] == case.name]
            if len(runs):
                mean, least, coupling = runs.mean(numeric_only=True), runs.min(), int(runs["flow_coupling"].sum())
                table.append(
                    [
                        f"`{case.name}`" if "=" in case.name else case.name,
                        str(len(runs)),
                        *(f"{mean[name]:.3f} ({least[name]:.3f})" for name in ("mcc", "mcc_within")),
                        f"{mean['floor_mcc']:.2f}, {mean['floor_mcc_within']:.2f}",
                        f"{len(runs) - coupling}, {coupling}",
                        f"{runs['flow_depth'].median():g}",
                        f"{mean['run_cpu_seconds']:.0f}",
                    ]
                )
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
    replace_block("flow.md", "scores", markdown(scores(final)))
    replace_block("flow.md", "ceiling", markdown(ceilings(final)))
    replace_block("flow.md", "auto", markdown(counts(final)))
    replace_block("stage.md", "stages", markdown(stages(results)))


if __name__ == "__main__":
    main()
