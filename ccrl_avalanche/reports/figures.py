"""A problem's figures. Users' names are set as plain text, never as mathematics."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ccrl_avalanche.reports.problems import Method, Problem
from ccrl_avalanche.runs.plots import FLOOR_STYLE, SCORES, frame_scores

MOST_BANDS = 5


def curves(problem: Problem) -> Figure:
    """Mean scores against domains. The 95% bands are left out when there are too many to read."""
    scores = list(SCORES) if problem.has_truth else ["loss"]
    figure = _figure(problem, 2)
    for axes, score in zip(figure.subplots(1, len(scores), squeeze=False)[0], scores, strict=True):
        draw_curves(axes, problem, score)
    return _with_legend(figure)


def draw_curves(axes: Axes, problem: Problem, score: str) -> None:
    for method, style in _styled(problem.methods):
        curve = method.curve(score)
        means, lows, highs = np.array([(point.mean, point.low, point.high) for point in curve.values()]).T
        axes.plot(list(curve), means, markersize=4, **style)
        if len(problem.methods) <= MOST_BANDS:
            axes.fill_between(list(curve), lows, highs, color=style["color"], alpha=0.12, linewidth=0)
    if problem.has_truth:
        floor = problem.everything.curve(f"floor_{score}")
        axes.plot(list(floor), [point.mean for point in floor.values()], marker=".", **FLOOR_STYLE)
        frame_scores(axes, score, problem.changing, max(floor))
    else:
        axes.set(xlabel="domains learned", ylabel="held-out loss")


def costs(problem: Problem) -> Figure:
    """Final scores, with 95% intervals, against training time and bytes stored."""
    scores = list(SCORES) if problem.has_truth else ["loss"]
    figure = _figure(problem, 1 + len(scores))
    for row, score in zip(
        figure.subplots(len(scores), 2, sharex="col", sharey="row", squeeze=False), scores, strict=True
    ):
        for axes, (cost, label) in zip(
            row, {"train_seconds": "training seconds", "stored_bytes": "bytes stored"}.items(), strict=True
        ):
            for method, style in _styled(problem.methods):
                quality = method.estimate(score)
                axes.errorbar(method.estimate(cost).mean, quality.mean, quality.margin, elinewidth=0.8, **style)
            if problem.has_truth:
                axes.axhline(problem.everything.estimate(f"floor_{score}").mean, **FLOOR_STYLE)
                axes.set_ylim(0, 1.02)
            axes.set(xlabel=label, ylabel=SCORES.get(score, "held-out loss"))
            axes.label_outer()
        most = max(method.estimate("stored_bytes").mean for method in problem.methods)
        row[0].set_xlim(left=0)
        row[1].set_xscale("symlog", linthresh=1e4, linscale=0.5)
        row[1].set_xlim(-2e3, 2 * max(most, 1e4))
    return _with_legend(figure)


def _styled(methods: Sequence[Method]) -> Iterator[tuple[Method, dict[str, Any]]]:
    """In the order of their names, so that a method keeps its colour from one problem to the next."""
    ordered = sorted(methods, key=lambda method: method.name)
    for position, (method, marker) in enumerate(zip(ordered, cycle("os^Dv<P"), strict=False)):
        yield method, {"color": colormaps["tab10"](position % 10), "marker": marker, "label": f" {method.label}"}


def _figure(problem: Problem, height: int) -> Figure:
    figure = Figure((9, 1.9 * height + 0.22 * -(-len(problem.methods) // 3)), layout="constrained")
    figure.suptitle(textwrap.fill(problem.name, 100), parse_math=False, fontsize="medium")
    return figure


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    wrapped = [textwrap.fill(label.strip(), 40) for label in labels]
    legend = figure.legend(handles, wrapped, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
