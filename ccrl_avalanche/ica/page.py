"""The pages that `inspect` and `drift` write."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ccrl_avalanche.common.graph_drawing import KEY, draw_graph
from ccrl_avalanche.common.pages import embedded, render
from ccrl_avalanche.data.spans import Span
from ccrl_avalanche.ica.diagnosis import Diagnosis
from ccrl_avalanche.ica.estimator import ContinualICA, baseline_of, column_names
from ccrl_avalanche.ica.monitor.drift import Drift
from ccrl_avalanche.ica.monitor.history import history
from ccrl_avalanche.ica.monitor.wording import Words
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.pictures import Pictures
from ccrl_avalanche.ica.timeline import KNOWN, STEADY, timeline
from ccrl_avalanche.ica.traversals import draw_traversals, traversals

MOST_STEADY = 8
"""Invariant latents that are drawn. They are mixtures, so more would add nothing."""
MOST_COLUMNS = 10
"""Columns in a batch's table of departures."""


def story(model: ContinualICA, diagnosis: Diagnosis) -> list[str]:
    """What has happened so far. An old model that came without its memory cannot say."""
    if model.baseline_ is None and not model.learner_.memory:
        return []
    return history(baseline_of(model), _in_time_order(model), Words(diagnosis.latents))


def inspection_page(name: str, model: ContinualICA, diagnosis: Diagnosis) -> str:
    sentences, columns, lacking, unchecked = story(model, diagnosis), np.array(column_names(model)), [], []
    if sentences and model.learner_.representation.has_sensors:
        baseline, labels, kept = (
            baseline_of(model),
            np.array(list(model.domains_)),
            model.learner_.representation.clean.kept,
        )
        lacking = [
            (columns[j], listed(list(labels[baseline.lacking[:, j]])))
            for j in np.sort(kept)
            if baseline.lacking[:, j].any()
        ]
        unchecked = list(columns[np.sort(kept[~baseline.sensors.checked])]) if baseline.sensors else []
    return render(
        "inspection",
        title=name,
        story=sentences,
        **_decoded(model),
        lacking=lacking,
        unchecked=listed(unchecked),
        diagnosis=diagnosis,
        domains=model.domains_,
        steps=model.steps_,
        **_timelines(model, {}),
        **(_graph(model) if model.structure_ == "causal" else {}),
    )


def drift_page(name: str, model: ContinualICA, found: Mapping[str, Drift]) -> str:
    figures = {label: {"latents": _latents(one), "columns": _columns(one)} for label, one in found.items()}
    verdict = model.diagnose(refit=False).verdict
    return render("drift", title=name, found=found, figures=figures, verdict=verdict, **_timelines(model, found))


def _decoded(model: ContinualICA) -> dict[str, Any]:
    if (pictures := Pictures.of(model.sources_)) is None or pictures.embed:
        return {"embed": pictures and pictures.embed}
    rows = traversals(model.learner_.representation, model.summary_["quantiles"])
    names = list(model.get_feature_names_out()[: model.n_changing_ + MOST_STEADY])
    return {"decoded": embedded(draw_traversals(rows, names, pictures))}


def _in_time_order(model: ContinualICA) -> dict[str, int]:
    """Each domain's position, by label. Windows of the calendar sort by their names, and others stay as they came."""
    positions, windows = {label: u for u, label in enumerate(model.domains_)}, model.sources_.get("windows")
    if not windows or not Span.of(windows["span"]):
        return positions
    first_names = {label: window for window, label in windows["renamed"].items()}
    return dict(sorted(positions.items(), key=lambda pair: first_names.get(pair[0], pair[0])))


def _timelines(model: ContinualICA, found: Mapping[str, Drift]) -> dict[str, Any]:
    order, names, count = _in_time_order(model), list(model.get_feature_names_out()), model.n_changing_
    known = model.summary_["quantiles"][:, list(order.values())]
    quantiles = np.concatenate([known, *(one.quantiles[:, None] for one in found.values())], axis=1)

    def drawn(part: slice, colour: str) -> str | None:
        shown = quantiles[part], model.summary_["drivers"][part], column_names(model), colour
        return embedded(timeline(names[part], [*order, *found], len(order), *shown)) if names[part] else None

    changing, steady = drawn(slice(count), KNOWN), drawn(slice(count, count + MOST_STEADY), STEADY)
    has = {"has_drivers": model.summary_["drivers"].any(), "has_sensors": model.learner_.representation.has_sensors}
    return {"changing": changing, "steady": steady, **has}


def _graph(model: ContinualICA) -> dict[str, Any]:
    names, effects, chances = (
        list(model.get_feature_names_out()[: model.n_changing_]),
        model.graph_,
        model.edge_probability_,
    )
    side = max(3.0, np.sqrt(len(names)))  # inches
    figure = Figure((1.3 * side, side))
    draw_graph(figure.add_axes((0, 0, 1, 1)), effects, chances, names)
    edges = [[names[i], names[j], f"{effects[i, j]:+.2f}", f"{chances[i, j]:.2f}"] for i, j in np.argwhere(effects)]
    return {"graph": embedded(figure), "key": KEY, "edges": [["cause", "acts on", "effect", "probability"], *edges]}


def _latents(found: Drift) -> list[list[str]]:
    rows = [
        [name, f"{shift:+.2f}", f"{ratio:.2f}", "yes" * moved]
        for name, shift, ratio, moved in found.latents.itertuples()
    ]
    return [["latent", "shift", "stretch", "moved"], *rows]


def _columns(found: Drift) -> list[list[str]]:
    faults = {one.column: one.fault for one in found.suspects}
    rows = [
        [name, f"{score:.1f}", faults.get(name, "")] for name, score in found.columns.nlargest(MOST_COLUMNS).items()
    ]
    return [["sensor", "departure", "fault"], *rows]
