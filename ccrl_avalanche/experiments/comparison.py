"""Many runs into one folder: plan them, finish those not yet done, and report."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import cpu_count
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.experiments.folder import RESULT
from ccrl_avalanche.experiments.job import Job
from ccrl_avalanche.experiments.settings import Settings, View
from ccrl_avalanche.experiments.suite import Suite
from ccrl_avalanche.experiments.tidy import (
    FIGURES,
    FORMAT,
    LATEX,
    MANIFEST,
    PAGE,
    RUNS,
    TABLE,
    Results,
    describe_run,
    load_results,
)
from ccrl_avalanche.experiments.workers import Task, Workers, rehearse
from ccrl_avalanche.files import locked, require_own, write_atomically, write_json

if TYPE_CHECKING:
    from ccrl_avalanche.experiments.cluster import Slurm

STAMP = ".reported"
log = logging.getLogger(__name__)


def compare(
    suite: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    seeds: int | Sequence[int] | None = None,
    jobs: int | None = None,
    slurm: "Slurm | None" = None,
    progress: bool = True,
    **grid: Any,
) -> Results:
    """Do what `ccrl-bench compare` does. Each of `grid` is a setting, or a list of them to try.

    Runs that fail raise nothing: they are in the result's `failures`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs={jobs}: should be at least 1")
    plan, folder = Suite.of(suite, seeds, grid), Path(out).absolute()
    require_own(folder, MANIFEST, "comparison", leftovers=RUNS)
    entries = {job.name: (values, job.settings) for values, job in zip(plan.runs, Job.many(plan.runs), strict=True)}
    tasks = [Task(values, folder / RUNS / name) for name, (values, _) in entries.items()]
    manifest: dict[str, Any] = {
        name: {"settings": settings.model_dump(mode="json")} for name, (_, settings) in entries.items()
    }
    content = {"format": FORMAT, "title": plan.title, "view": plan.view.model_dump(), "runs": manifest}
    with locked(folder):
        pending = [task for task in tasks if not (task.folder / RESULT).exists()]
        log.info("%d runs, of which %d are finished already.", len(tasks), len(tasks) - len(pending))
        threads = max(settings.threads for _, settings in entries.values())
        count = 1 if slurm else jobs or max(1, cpu_count() // threads)
        with closing(Workers(min(count, len(pending)), threads)) as workers:
            if pending:
                workers.call(rehearse, _one_of_each(pending))
            write_json(folder / MANIFEST, content)
            if pending:
                ending = slurm.finish(pending, folder / "slurm", threads, jobs) if slurm else workers.finish(pending)
                for task, error in _shown(ending, len(pending), progress):
                    if error is not None:
                        manifest[task.folder.name]["error"] = error
                        write_json(folder / MANIFEST, content)
        return _report(folder, load_results(folder), always=False)


def report(folder: str | PathLike[str], **view: Any) -> Results:
    """Do what `ccrl-bench report` does. `view` holds fields of `View`, and wins over the suite's."""
    results = load_results(Path(folder))
    with locked(Path(folder)):
        return _report(Path(folder), replace(results, view=View.of(**results.view.model_dump() | view)), always=True)


def _report(folder: Path, results: Results, always: bool) -> Results:
    """Drawing takes seconds, so a repeated comparison leaves a report of these same results as it is."""
    stamp = hashlib.sha256(repr((results.title, results.view, results.failures, results.csv())).encode()).hexdigest()
    whole = all((folder / name).exists() for name in (STAMP, PAGE, LATEX, TABLE, FIGURES))
    if always or not whole or (folder / STAMP).read_text() != stamp:
        from ccrl_avalanche.experiments.report.writer import write_report

        (folder / STAMP).unlink(missing_ok=True)
        write_report(folder, results)
        write_atomically(folder / STAMP, stamp)
    return results


def _one_of_each(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    return list({repr({**task.values, "seed": 0}): task.values for task in tasks}.values())


def _shown(ending: Iterator[tuple[Task, str | None]], total: int, shown: bool) -> Iterator[tuple[Task, str | None]]:
    """Pass finished runs on, with a line for each and, on a terminal, a bar."""
    console, start = Console(stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False), time.monotonic()
    columns = MofNCompleteColumn(), BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not (shown and console.is_terminal)) as bar:
        runs = bar.add_task("", total=total)
        for done, (task, error) in enumerate(ending, 1):
            left = f"{timedelta(seconds=round((time.monotonic() - start) / done * (total - done)))} left"
            outcome = "done" if error is None else f"FAILED: {error.splitlines()[0] if error else ''}"
            name = describe_run(Settings.of(**task.values).model_dump())
            console.print(f"[{done}/{total}, {left}] {name}: {outcome}", soft_wrap=True)
            bar.update(runs, completed=done, description=left)
            yield task, error
