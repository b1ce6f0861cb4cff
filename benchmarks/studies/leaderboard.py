"""Publish the suites `leaderboard` and `peers`, and fill the manual's tables and picture from them.

    ccrl-bench compare leaderboard --out runs/leaderboard && ccrl-bench compare peers --out runs/peers
    ccrl-bench compare peers --stream 'segments[depth=2|4]' --changing 5 --seeds 3 --out runs/segments
    python benchmarks/studies/leaderboard.py runs

Without a folder, it redraws from benchmarks/results.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pages import PICTURES, RESULTS, markdown, replace_block

from ccrl_avalanche import figure, load_run, score
from ccrl_avalanche.reports import tables
from ccrl_avalanche.reports.problems import problems
from ccrl_avalanche.reports.results import RUNS, TABLE, Results, load_results
from ccrl_avalanche.reports.statistics import Estimate

PAGE = "results/leaderboard.md"
SUITES = ("leaderboard", "peers", "segments")


def publish(folder: Path) -> None:
    """Rounded, since the leaderboard's file comes with the package."""
    results = load_results(folder)
    if results.failures:
        raise SystemExit(f"{folder} has runs with no result")
    table = results.table
    if folder.name != "leaderboard":
        table = table.assign(size_mcc_within=[size_score(folder / RUNS / name) for name in table["run"]])
    (RESULTS / folder.name).mkdir(exist_ok=True)
    (RESULTS / folder.name / TABLE).write_text(replace(results, table=table.round(4)).csv())


def size_score(run: Path) -> float:
    """`mcc_within` against the size of each true latent, which is all that TCL claims to find."""
    latents = load_run(run).latents
    return score(latents["estimated"], np.abs(latents["true"]), latents["domain"])["mcc_within"]


def in_bold(table: tables.Table) -> str:
    return markdown([[f"**{cell}**" if isinstance(cell, tables.Best) else cell for cell in row] for row in table])


def separated(results: Results) -> tables.Table:
    table = [["stream", "pairs of strategies on the flow", "pairs of all methods"]]
    for problem in problems(results.table):
        pairs = problem.differences
        on_flow = [p for p in pairs if all((one.rows["model"] == "flow").all() for one in (p.ahead, p.behind))]
        table.append([problem.source, *(f"{sum(p.clear for p in part)} of {len(part)}" for part in (on_flow, pairs))])
    return table


def peers() -> tables.Table:
    found = problems(pd.concat([load_results(RESULTS / name).table for name in SUITES[1:]]))
    rows: dict[str, list[str]] = {}
    for problem in found:
        for method in sorted(problem.methods, key=lambda method: method.name):
            model = method.rows["model"].iloc[0]
            rows.setdefault(f"`{model}`", []).append(str(method.estimate("mcc_within")))
            if model == "tcl":
                rows.setdefault("`tcl`, against the sizes", []).append(str(method.estimate("size_mcc_within")))
        rows.setdefault(tables.FLOOR, []).append(str(Estimate.of(problem.everything.final("floor_mcc_within"))))
    return [["model", *(f"`{problem.source}`" for problem in found)], *([name, *cells] for name, cells in rows.items())]


def main(runs: str | None = None) -> None:
    for name in SUITES if runs else ():
        publish(Path(runs or "", name))
    results = load_results(RESULTS / "leaderboard")
    found = problems(results.table)
    replace_block(PAGE, "overview", in_bold(tables.overview(found) or []))
    replace_block(PAGE, "separated", markdown(separated(results)))
    replace_block(PAGE, "costs", in_bold(tables.ranking(found[0])))
    replace_block(PAGE, "peers", markdown(peers()))
    figure(results, "ranking").savefig(PICTURES / "leaderboard.png", dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
