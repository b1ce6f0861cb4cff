"""What the commands print. Markup is off throughout, since names hold square brackets."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args, get_origin

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.evaluation.cautions import cautions
from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.runs.folder import Run
from ccrl_avalanche.runs.options import REQUIRED, Option, options_of
from ccrl_avalanche.runs.registry import GROUPS, Spec, registered
from ccrl_avalanche.sweeps.suite import Suite, shipped_suites

if TYPE_CHECKING:
    from ccrl_avalanche.ica.diagnosis import Diagnosis
    from ccrl_avalanche.reports.results import Results
    from ccrl_avalanche.runs.contract import Finding

BOUND = "a bound: it reads every earlier row"


def console() -> Console:
    plain = Console(markup=False, highlight=False, emoji=False)
    return plain if plain.is_terminal else Console(markup=False, highlight=False, emoji=False, width=130)


def print_run(run: Run) -> None:
    out, settings = console(), run.config["settings"]
    note = f" ({BOUND})" if run.config["reads"] == "everything" else ""
    out.print(f"\n{' + '.join(settings['strategy'])}{note}, {settings['model']} on {settings['stream']}")
    if "mcc" in run:
        table = Table("", "model", "floor", "all latents", "label only", box=box.SIMPLE_HEAD)
        for score in ("mcc", "mcc_within"):
            values = run[score], run[f"floor_{score}"], run[f"all_latents_{score}"], run.get(f"label_only_{score}", 0)
            table.add_row(score, *(f"{value:.3f}" for value in values))
        out.print(table)
        out.print(
            "The floor scores the raw observations. Label only scores the domain's mean, with no learning either."
        )
        if "shd" in run:
            area = f" The area under the edges' ROC curve is {run['edge_auroc']:.3f}." if "edge_auroc" in run else ""
            out.print(f"Wrong pairs in the graph: {run['shd']}. True edges: {run['true_edges']}.{area}")
        for caution in cautions(run):
            out.print(caution)
    else:
        out.print(f"There are no true changing latents, so no MCC. The held-out loss is {run['loss']:.3f}.")
    if settings["model_changing"] == "auto":
        out.print(f"Changing latents found: {run['model_changing']}.")
    if "stage" in run:
        out.print(f"Identifiability: {Stage(int(run['stage'])).verdict}")
    out.print(
        f"Trained in {run['train_seconds']:.1f} s, storing {run['stored_rows']:,} rows, {run['stored_bytes']:,} bytes."
    )
    out.print(f"Results are in {run.folder}", soft_wrap=True)


def print_components() -> None:
    for kind in GROUPS:
        table = Table(kind, "what it is, and its options", box=box.SIMPLE_HEAD)
        table.columns[0].no_wrap = True
        for name in registered(kind):
            try:
                cls = Spec(kind, name, {}).load()
            except InputError as error:  # one broken package must not hide the rest
                table.add_row(name, str(error))
                continue
            summary = inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].replace("\n", " ")
            note = f" ({BOUND})" if getattr(cls, "reads", None) == "everything" else ""
            table.add_row(name, "\n".join([summary + note, *map(_describe, options_of(kind, cls).values())]))
        console().print(table)
    suites = Table("suite", "what it shows", box=box.SIMPLE_HEAD)
    for name in shipped_suites():
        suites.add_row(name, Suite.of(name, None, {}).title)
    console().print(suites)


def print_comparison(results: Results, folder: Path) -> None:
    from ccrl_avalanche.reports.problems import problems
    from ccrl_avalanche.reports.results import PAGE
    from ccrl_avalanche.reports.tables import graph_scores, overview, ranking, summary

    out = console()
    found = [problem for problem in problems(results.table, results.view) if problem.shown]
    for problem in found:
        scope = f", latent {results.view.latent} alone" if results.view.latent else ""
        out.print(f"\n{problem.name}{scope}", _table(ranking(problem)), summary(problem), sep="\n")
        if table := graph_scores(problem):
            out.print(_table(table))
        for caution in problem.cautions():
            out.print(caution)
    if table := overview(found):
        out.print("\nmcc_within on every problem", _table(table), sep="\n")
    for note in results.notes:
        out.print(note)
    for name, error in results.failures:
        out.print(f"No result: {name}: {error.partition(chr(10))[0]}", soft_wrap=True)
    out.print(f"\nMeans over seeds ± 95% intervals. The report is {folder.resolve() / PAGE}", soft_wrap=True)


def print_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        console().print(
            f"{finding.outcome:<8}{finding.rule}" + (f"\n        {finding.reason}" if finding.reason else "")
        )


def print_diagnosis(diagnosis: Diagnosis, page: Path) -> None:
    out = console()
    out.print(diagnosis.verdict, _table(diagnosis.table()), sep="\n")
    needs = [f"What would help: {need}" for need in diagnosis.needs]
    lines = [*needs, diagnosis.control, f"Stage: {diagnosis.stage} They are sufficient, not necessary."]
    out.print(*filter(None, lines), f"The page, with each latent by domain, is {page}", sep="\n", soft_wrap=True)


def _table(cells: list[list[str]]) -> Table:
    table = Table(*(Column(name, overflow="fold") for name in cells[0]), box=box.SIMPLE_HEAD)
    for row in cells[1:]:
        table.add_row(*row)
    return table


def _describe(option: Option) -> str:
    kinds = [option.annotation, *get_args(option.annotation)[:1]]
    choices = [", ".join(map(str, get_args(kind))) for kind in kinds if get_origin(kind) is Literal]
    value = "(required)" if option.default is REQUIRED else option.default
    return f"  {f'{option.name}={value}':<20} {': '.join(filter(None, [option.description, *choices]))}"
