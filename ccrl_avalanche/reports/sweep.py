"""Final scores against a setting or an option."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.reports import figures
from ccrl_avalanche.reports.problems import Method, Problem, problems
from ccrl_avalanche.reports.results import SETTINGS, Results
from ccrl_avalanche.reports.style import styles
from ccrl_avalanche.runs.plots import FLOOR_STYLE

LOGARITHMIC = 10
"""Positive values that span this factor get a logarithmic axis."""
MOST_TICKS = 8


def column_of(results: Results, name: str) -> str:
    """`strength` stands for `strategy.strength`, unless a setting or another component has that name too."""
    known = [*(setting for setting in SETTINGS if setting != "strategy"), *results.options]
    found = [name] if name in known else [column for column in known if column.endswith(f".{name}")]
    if len(found) > 1:
        raise InputError(f"x={name} could be {' or '.join(found)}")
    if not found:
        raise unknown("setting or option", name, known)
    return found[0]


def sweeps(results: Results, name: str) -> Iterator[tuple[str, Figure]]:
    """A figure, with its heading, for each problem. A method that lacks the option is a level line."""
    column, table, view = column_of(results, name), results.table, results.view
    kind, _, option = column.rpartition(".")
    own_budget = table.get("strategy.memory", pd.NA) if column == "memory" else pd.NA
    values = table[column].astype(object).where(table[column] != "", own_budget)
    if values.isna().all():
        raise InputError(f"no run has a value of {column}")
    numbers = pd.to_numeric(values, errors="coerce")
    values = numbers if numbers.count() == values.count() else values.map(str, na_action="ignore")
    # With the swept value taken out of every name, the runs along one line have one name.
    spec = kind or "strategy"
    plain = table.assign(
        **{spec: table[spec].map(lambda text: _without(option, text))} | ({} if kind else {column: "x"})
    )
    lines: dict[str, dict[str, dict[Any, tuple[Problem, Method]]]] = defaultdict(lambda: defaultdict(dict))
    for value, rows in plain.groupby(values, dropna=False):
        for problem in problems(rows, view.model_copy(update={"method": ()}), named_as_in=plain):
            for method in problem.methods:
                lines[problem.name][method.name][None if pd.isna(value) else value] = problem, method
    for heading, methods in lines.items():
        if ticks := sorted({value for points in methods.values() for value in points if value is not None}):
            yield heading, _draw(dict(sorted(methods.items())), ticks, view.called(column, view.called(option)))


def _without(option: str, spec: str) -> str:
    text = re.sub(rf"(?<=[\[,])\s*{option}\s*=\s*(\[[^\]]*\]|\([^)]*\)|[^,\]]*),?", "", spec)
    return text.replace(",]", "]").replace("[]", "")


def _draw(lines: dict[str, dict[Any, tuple[Problem, Method]]], ticks: list[Any], label: str) -> Figure:
    firsts = {name: next(iter(points.values())) for name, points in lines.items()}
    problem, looks = next(iter(firsts.values()))[0], styles(lines)
    by_value = {value: one for points in lines.values() for value, (one, _) in points.items() if value is not None}
    figure, grid = figures.panels(problem.view.inches, len(problem.metrics))
    for axes, metric in zip(grid, problem.metrics, strict=True):
        floors = [by_value[value].everything.estimate(f"floor_{metric}").mean for value in ticks]
        if not pd.isna(floors).all():
            axes.plot(ticks, floors, **FLOOR_STYLE)
            axes.set_ylim(0, figures.TOP)
        for name, points in lines.items():
            chosen = {value: points.get(value, points.get(None)) for value in ticks}
            means = {value: point[1].estimate(metric) for value, point in chosen.items() if point}
            figures.draw_means(axes, means, looks[name], len(lines) <= figures.MOST_BANDS)
        if not isinstance(ticks[0], str):
            axes.set_xscale("log" if 0 < LOGARITHMIC * ticks[0] <= ticks[-1] else "linear")
            axes.xaxis.set_minor_locator(NullLocator())
            shown = ticks[:: -(-len(ticks) // MOST_TICKS)]
            axes.set_xticks(shown, [f"{value:g}" for value in shown])
        axes.set(xlabel=label, ylabel=figures.title(problem, metric))
    return figures.with_legend(
        figure, problem, looks, [(name, one.label(method)) for name, (one, method) in firsts.items()]
    )
