"""Fill the docs' tables of strategies and models, and draw the memory plot, from benchmarks/results.

python benchmarks/studies/comparisons.py
"""

import pandas as pd
from matplotlib.figure import Figure
from pages import PICTURES, RESULTS, markdown, replace_block

from ccrl_avalanche.reports.problems import problems
from ccrl_avalanche.reports.results import load_results
from ccrl_avalanche.reports.statistics import Estimate
from ccrl_avalanche.reports.tables import ranking, summary
from ccrl_avalanche.runs.plots import FLOOR_STYLE, SCORES


def memory_plot(table: pd.DataFrame) -> Figure:
    final = table[table["domain"] == table["domain"].max()].astype({"memory": int})
    figure, sizes = Figure((9, 3.8), layout="constrained"), sorted(set(final["memory"]))
    for axes, (score, title) in zip(figure.subplots(1, 2), SCORES.items(), strict=True):
        for (strategy, model), rows in final.groupby(["strategy", "model"]):
            means = [Estimate.of(values).mean for _, values in rows.groupby("memory")[score]]
            (line,) = axes.plot(sizes, means, marker="o", label=f"{strategy}, {model}")
            axes.plot(rows["memory"], rows[score], ".", color=line.get_color(), alpha=0.4)
        axes.axhline(final[f"floor_{score}"].mean(), **FLOOR_STYLE)
        axes.set(xscale="log", xlabel="rows kept of each domain", ylabel=title, ylim=(0, 1.02))
        axes.set_xticks(sizes, list(map(str, sizes)))
        axes.minorticks_off()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main() -> None:
    for page, name in (("results/strategies.md", "strategies"), ("results/learner.md", "models")):
        (problem,) = problems(load_results(RESULTS / name).table)
        replace_block(page, name, f"{markdown(ranking(problem))}\n{summary(problem)}\n")
    memory_plot(load_results(RESULTS / "memory").table).savefig(PICTURES / "memory.png", dpi=110)


if __name__ == "__main__":
    main()
