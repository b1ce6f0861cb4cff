"""The page that `inspect` writes."""

import textwrap

from matplotlib.figure import Figure

from ccrl_avalanche.common.pages import embedded, render
from ccrl_avalanche.ica.diagnosis import Diagnosis
from ccrl_avalanche.ica.estimator import ContinualICA

MOST_NAMED = 40


def inspection_page(name: str, model: ContinualICA, diagnosis: Diagnosis) -> str:
    return render("inspection", title=name, diagnosis=diagnosis, domains=model.domains_, figure=embedded(_boxes(model)))


def _boxes(model: ContinualICA) -> Figure:
    names, labels = model.get_feature_names_out(), list(model.domains_)
    across = min(len(names), 4)
    down = -(-len(names) // across)
    figure = Figure((9, down * (0.8 + 0.2 * min(len(labels), MOST_NAMED))), layout="constrained")
    grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, name, quantiles in zip(grid, names, model.summary_["quantiles"], strict=False):
        low, lower, median, upper, high = quantiles.T
        colour, places = "C0" if name.startswith("changing") else "0.55", range(1, len(labels) + 1)
        axes.hlines(places, low, high, colour, linewidth=1)
        axes.barh(places, upper - lower, 0.6, lower, color=colour)
        axes.plot(median, places, "|", color="black", markersize=6)
        axes.use_sticky_edges = False
        axes.set_title(name, fontsize="medium")
        if len(labels) <= MOST_NAMED:
            axes.set_yticks(places, [textwrap.fill(label, 40, max_lines=1) for label in labels], parse_math=False)
    grid[0].set_ylim(len(labels) + 0.6, 0.4)
    for spare in grid[len(names) :]:
        spare.remove()
    return figure
