"""Writes a comparison's page, PDF figures, LaTeX table and tidy CSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ccrl_avalanche.common.files import write_atomically
from ccrl_avalanche.common.pages import embedded, render
from ccrl_avalanche.reports import figures, latex, tables
from ccrl_avalanche.reports.problems import Problem, problems
from ccrl_avalanche.reports.results import FIGURES, LATEX, PAGE, RUNS, TABLE, Results, is_finished
from ccrl_avalanche.runs.folder import Run
from ccrl_avalanche.runs.plots import has_truth, scatter_grid


def write_report(folder: Path, results: Results) -> None:
    found = problems(results.table, results.view.latent)
    (folder / FIGURES).mkdir(exist_ok=True)
    can_redraw = all(is_finished(folder, name) for name in set(results.table["run"]))
    for stale in (folder / FIGURES).glob("problem*-*.pdf"):
        if can_redraw or "scatter" not in stale.name:  # those need the runs' own latents
            stale.unlink()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        sections = [_section(folder, number, problem, results.view.scatter) for number, problem in enumerate(found, 1)]
    scope = f", latent {results.view.latent} alone" if results.view.latent else ""
    missing = f" Runs with no result: {len(results.failures)}." if results.failures else ""
    captions = [f"{problem.name}{scope}. Means over seeds, with 95% intervals.{missing}" for problem in found]
    write_atomically(folder / LATEX, latex.document(zip(captions, map(tables.ranking, found), strict=True)))
    write_atomically(folder / TABLE, results.csv())
    content = {"title": results.title, "latent": results.view.latent, "failures": results.failures}
    write_atomically(folder / PAGE, render("report", **content, sections=sections))


def _section(folder: Path, number: int, problem: Problem, scatter: bool) -> dict[str, Any]:
    drawn = {
        "curves": ("Against domains", figures.curves(problem)),
        "costs": ("Against time and memory", figures.costs(problem)),
    }
    if scatter:
        drawn |= {f"scatter{i}": item for i, item in enumerate(_scatters(folder, problem), 1)}
    shown = []
    for name, (heading, figure) in drawn.items():
        shown.append((heading, embedded(figure)))
        figure.set_layout_engine("none")  # laid out once
        figure.savefig(folder / FIGURES / f"problem{number}-{name}.pdf", dpi=200)
    return {
        "name": problem.name,
        "ranking": tables.ranking(problem),
        "against_floor": tables.against_floor(problem) if problem.has_truth else None,
        "between": tables.between_methods(problem),
        "summary": tables.summary(problem),
        "figures": shown,
    }


def _scatters(folder: Path, problem: Problem) -> Iterator[tuple[str, Figure]]:
    """Of each method's first seed, never its best, and only while the run folders are there."""
    for method in problem.methods:
        first = method.rows.sort_values("seed").iloc[0]
        if is_finished(folder, first["run"]) and has_truth(Run(run := folder / RUNS / Path(first["run"]).name).latents):
            yield f"{method.label}, seed {first['seed']}: true against estimated", scatter_grid(Run(run).latents)
