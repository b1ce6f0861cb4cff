"""A run's pictures."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from ccrl_avalanche.common.files import write_atomically
from ccrl_avalanche.evaluation.graphs import Graphs
from ccrl_avalanche.evaluation.transfer import score_matrix
from ccrl_avalanche.runs.graphs import draw_beside_truth
from ccrl_avalanche.runs.settings import Settings

SCORES = {"mcc": "MCC, pooled over domains", "mcc_within": "MCC within domains"}
FLOOR_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "label": "floor (raw observations)"}
STAGE_STYLE: dict[str, Any] = {"color": "0.4", "horizontalalignment": "right", "parse_math": True}
MOST_PANELS, MOST_POINTS = 8, 3000


def plot_run(
    folder: Path,
    settings: Settings,
    metrics: pd.DataFrame,
    latents: Mapping[str, np.ndarray],
    private: bool,
    graphs: Graphs | None = None,
) -> None:
    """The scatter grid shows single rows, so it is as `private` as they are."""
    title = f"{' + '.join(settings.strategy)}, {settings.model} on {settings.stream}, seed {settings.seed}"
    figures = {"scatter": scatter_grid(latents)} if has_truth(latents) else {}
    if latents["true"].shape[1]:
        scores = metrics.pivot(index="domain", columns="metric", values="value")
        figures |= {"mcc": _curves(scores, settings.changing), "matrix": Figure((6, 5), layout="constrained")}
        image = draw_matrix(figures["matrix"].subplots(), score_matrix(scores))
        figures["matrix"].colorbar(image, label=SCORES["mcc_within"])
    if graphs:
        figures["graph"] = draw_beside_truth(Figure((10, 6), layout="constrained"), [("found", graphs)], 2)
    for name, figure in figures.items():
        figure.suptitle(title, parse_math=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        write_atomically(folder / f"{name}.png", picture.getvalue(), private=private and name == "scatter")


def mark_stages(axes: Axes, changing: int, domains: int) -> None:
    """On a plot of a score against domains, mark where the theory's two stages can begin."""
    # The second label is raised by a line of text, in points, since the two marks can be close.
    for count, name, raised in ((changing + 1, "$n_s+1$", 0), (2 * changing + 1, "$2n_s+1$", 12)):
        if count <= domains:
            axes.axvline(count, color="0.8", linewidth=1, zorder=0)
            axes.annotate(name, (count, 0.02), (-2, raised), textcoords="offset points", **STAGE_STYLE)


def draw_matrix(axes: Axes, matrix: pd.DataFrame) -> AxesImage:
    """A row for each number of domains learned. Right of the diagonal are the domains still to come."""
    full = matrix.reindex(range(1, matrix.index.max() + 1))
    image = axes.imshow(full, cmap="viridis", vmin=0, vmax=1, extent=(0.5, full.shape[1] + 0.5, len(full) + 0.5, 0.5))
    axes.set(xlabel="domain scored", ylabel="domains learned")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return image


def has_truth(latents: Mapping[str, np.ndarray]) -> bool:
    return bool(latents["true"].size or latents["true_invariant"].size)


def scatter_grid(latents: Mapping[str, np.ndarray]) -> Figure:
    """Each true latent against each estimated one, coloured by domain."""
    shown = np.random.default_rng(0).permutation(len(latents["domain"]))[:MOST_POINTS]
    true, estimated = (_columns(latents, side, shown) for side in ("true", "estimated"))
    figure = Figure((1.7 * len(estimated) + 2.2, 1.6 * len(true) + 1), layout="constrained")
    grid = figure.subplots(len(true), len(estimated), sharex="col", sharey="row", squeeze=False)
    domain, count = latents["domain"][shown] + 1, latents["domain"].max() + 1
    colours = colormaps["turbo"].resampled(count + 2)
    steps = BoundaryNorm(np.arange(count + 1) + 0.5, colours.N)
    for row, (true_name, y) in zip(grid, true.items(), strict=True):
        for axes, (estimated_name, x) in zip(row, estimated.items(), strict=True):
            points = axes.scatter(x, y, c=domain, cmap=colours, norm=steps, s=3, linewidths=0, rasterized=True)
            axes.set(xlabel=estimated_name, ylabel=true_name)
            axes.label_outer()
    figure.colorbar(points, ax=grid, label="domain", ticks=MaxNLocator(integer=True, min_n_ticks=1), shrink=0.6)
    return figure


def _columns(latents: Mapping[str, np.ndarray], side: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    blocks = {"changing": latents[side], "invariant": latents[f"{side}_invariant"]}
    named = [(f"{side}\n{kind} {i}", c) for kind, block in blocks.items() for i, c in enumerate(block[rows].T, 1)]
    return dict(named[:MOST_PANELS])


def _curves(scores: pd.DataFrame, changing: int) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    for axes, score in zip(figure.subplots(1, 2), SCORES, strict=True):
        axes.plot(scores[score], marker="o", label="model")
        axes.plot(scores[f"floor_{score}"], marker=".", **FLOOR_STYLE)
        if score == "mcc":
            axes.plot(scores["label_only_mcc"], ":.", color="0.6", label="the domain's mean alone")
        mark_stages(axes, changing, scores.index.max())
        axes.set(xlabel="domains learned", ylabel=SCORES[score], ylim=(0, 1.02))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
