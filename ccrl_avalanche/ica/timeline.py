"""The plots of the pages for people who run a plant. Names are drawn as they are, and never as mathematics."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

KNOWN, NEW, STEADY = "C0", "C1", "0.55"
MOST_LABELS = 24
"""Along the time axis. More would overlap."""
MOST_DRIVERS = 5
"""Bars that fit beside one timeline."""
LONGEST = 28
"""Characters of a label."""


def timeline(
    names: Sequence[str],
    labels: Sequence[str],
    known: int,
    quantiles: np.ndarray,
    drivers: np.ndarray,
    columns: Sequence[str],
    colour: str = KNOWN,
) -> Figure:
    """A row for each latent, from its `quantiles` (latents, labels, 5). The labels after the `known` ones are new."""
    ticks = np.arange(len(labels))[:: -(1 + (len(labels) - 1) // MOST_LABELS)]
    figure = Figure((10, 1.1 + 1.45 * len(names)), layout="constrained")
    widths = (4, 1) if drivers.any() else (1,)
    grid = figure.subplots(len(names), len(widths), width_ratios=widths, sharex="col", squeeze=False)
    for (left, *beside), name, own, correlations in zip(grid, names, quantiles, drivers, strict=True):
        low, lower, median, upper, high = own.T
        places, colours = np.arange(len(labels)), [colour] * known + [NEW] * (len(labels) - known)
        left.vlines(places, low, high, colours, linewidth=1)
        left.bar(places, upper - lower, 0.5, lower, color=colours)
        left.plot(places[:known], median[:known], color="black", linewidth=0.8)
        left.hlines(median, places - 0.25, places + 0.25, "black", linewidth=1.2)
        left.use_sticky_edges = False
        left.set_title(name, fontsize="medium", loc="left", parse_math=False)
        strongest = [j for j in np.argsort(-np.abs(correlations))[:MOST_DRIVERS] if correlations[j]]
        for right in beside:
            _bars(right, [columns[j] for j in strongest], correlations[strongest], colour)
        left.spines[["top", "right"]].set_visible(False)
    texts = [_short(labels[i]) for i in ticks]
    grid[-1, 0].set_xticks(ticks, texts, parse_math=False, rotation=30, ha="right", rotation_mode="anchor")
    for right in grid[-1, 1:]:
        right.set(xlim=(-1, 1), xlabel="correlation")
    return figure


def _bars(axes: Axes, names: Sequence[str], values: np.ndarray, colour: str) -> None:
    axes.barh(range(len(names)), values, 0.7, color=colour)
    axes.set_yticks(range(len(names)), list(map(_short, names)), parse_math=False, fontsize="small")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def _short(label: str) -> str:
    """The end is kept too, since labels often differ only there."""
    label = textwrap.fill(label, 10 * LONGEST, max_lines=1)
    return label if len(label) <= LONGEST else f"{label[: LONGEST // 2 - 1]}…{label[-LONGEST // 2 :]}"
