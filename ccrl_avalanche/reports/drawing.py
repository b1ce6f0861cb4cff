"""Every figure of a comparison, by name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.reports import figures
from ccrl_avalanche.reports.problems import Problem, problems
from ccrl_avalanche.reports.results import SETTINGS, Results, load_results
from ccrl_avalanche.reports.style import STYLE, styles
from ccrl_avalanche.reports.sweep import column_of, sweeps
from ccrl_avalanche.reports.view import View

KINDS: dict[str, tuple[str, Callable[[Problem, figures.Styles], Figure | None]]] = {
    "ranking": ("Means, 95% intervals and single seeds", figures.ranking),
    "curves": ("Against domains", figures.curves),
    "matrix": ("Each domain's score after each domain", figures.matrices),
    "costs": ("Against time and memory", figures.costs),
}


def figure(comparison: Results | str | PathLike[str], kind: str = "curves", problem: int = 1, **view: Any) -> Figure:
    """One figure of a comparison's report, as a matplotlib figure of its final size.

    `comparison` is what `compare` returned, or its folder. `kind` is ranking, curves, matrix, costs or sweep. Problems
    count from 1, in the order of the report. `view` holds the options of `report`, such as `width="column"`.
    """
    results = viewed(comparison if isinstance(comparison, Results) else load_results(Path(comparison)), **view)
    if kind not in (*KINDS, "sweep"):
        raise unknown("figure", kind, [*KINDS, "sweep"])
    found = shown_problems(results)
    choices: Sequence[Any] = list(swept(results)) if kind == "sweep" else found
    if not 1 <= problem <= len(choices):
        hint = "; name a setting or option as x" if kind == "sweep" and not choices else ""
        raise InputError(f"problem={problem}, but there are {len(choices)} such figures{hint}")
    drawn = choices[problem - 1][-1] if kind == "sweep" else draw(kind, found[problem - 1], found)
    if drawn is None:
        raise InputError("no method of this problem was scored on each domain, after more than one")
    return drawn


def viewed(results: Results, **view: Any) -> Results:
    return replace(results, view=View.of(**results.view.model_dump() | view))


def shown_problems(results: Results) -> list[Problem]:
    """Those with a method to show. It refuses a view that names what the results lack."""
    found = problems(results.table, results.view)
    if found:
        names = dict.fromkeys(method.name for problem in found for method in problem.methods)
        options = [name for column in results.options for name in (column, column.partition(".")[2])]
        lines = [name.partition("[")[0] for name in names] if results.view.x else []
        results.view.require_known(names, results.metrics, [*SETTINGS, *options, *lines])
        for name in results.view.x:
            column_of(results, name)
    return [problem for problem in found if problem.shown]


def draw(kind: str, problem: Problem, among: Sequence[Problem]) -> Figure | None:
    """A method keeps its colour and marker from one problem to the next."""
    names = problem.view.method or sorted(method.name for one in among for method in one.methods)
    with matplotlib.rc_context(STYLE):
        return KINDS[kind][1](problem, styles(names))


def swept(results: Results) -> Iterator[tuple[str, Figure]]:
    for name in results.view.x if len(results.table) else ():
        with matplotlib.rc_context(STYLE):
            drawn = [(f"{heading}, against {name}", one) for heading, one in sweeps(results, name)]
        yield from drawn
