"""Many runs into one folder: plan them, finish those not yet done, and report."""

from __future__ import annotations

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

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import locked, require_own, write_atomically, write_json
from ccrl_avalanche.common.formats import FORMAT
from ccrl_avalanche.reports.results import (
    FIGURES,
    LATEX,
    MANIFEST,
    PAGE,
    PUBLISHED,
    RUNS,
    TABLE,
    Results,
    describe_run,
    is_finished,
    load_results,
    read_manifest,
    rows_without_runs,
)
from ccrl_avalanche.reports.view import View
from ccrl_avalanche.runs.identity import request_digest
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.settings import Settings
from ccrl_avalanche.sweeps.roster import roster
from ccrl_avalanche.sweeps.suite import Suite
from ccrl_avalanche.sweeps.workers import PendingRun, Workers, rehearse

if TYPE_CHECKING:
    from ccrl_avalanche.sweeps.cluster import Slurm

STAMP = ".reported"
ON_LOGIN_NODE = {"device": "cpu", "compile": "off"}
"""The settings for rehearsing there, since it may lack the GPU and the compiler that the other nodes have."""
log = logging.getLogger(__name__)


def compare(
    suite: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    seeds: int | Sequence[int] | None = None,
    jobs: int | None = None,
    slurm: Slurm | None = None,
    progress: bool = True,
    **grid: Any,
) -> Results:
    """Do what `ccrl-bench compare` does. Each of `grid` is a setting, or a list of them to try.

    Runs that fail raise nothing: they are in the result's `failures`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs={jobs}: should be at least 1")
    grids, folder = Suite.of(suite, seeds, grid), Path(out).absolute()
    grids = replace(grids, runs=slurm.placed(grids.runs)) if slurm else grids
    require_own(folder, MANIFEST, "comparison", leftovers=[RUNS])
    read_manifest(folder)  # before the lock, so that a refusal leaves nothing behind
    request = request_digest(RunPlan.many(grids.runs))
    threads = max(Settings.of(**values).threads for values in grids.runs)
    count = 1 if slurm else jobs or max(1, cpu_count() // threads)
    with locked(folder):
        earlier = read_manifest(folder)
        entries = earlier["runs"] if earlier.get("request") == request else None
        most = len(grids.runs if entries is None else _pending(folder, entries, grids))
        with closing(Workers(min(count, most), threads)) as workers:
            entries = _new_roster(folder, grids, workers) if entries is None else entries
            pending, total = _pending(folder, entries, grids), len({entry["name"] for entry in entries})
            log.info("%d runs, of which %d are finished already.", total, total - len(pending))
            if pending:
                workers.call(rehearse, _one_of_each(pending, ON_LOGIN_NODE if slurm else {}))
            if grids.published:
                write_atomically(folder / PUBLISHED, grids.published.read_bytes())
            else:
                (folder / PUBLISHED).unlink(missing_ok=True)
            for entry in entries:
                entry.pop("error", None)
            about = {"format": FORMAT, "title": grids.title, "view": grids.view.model_dump(), "request": request}
            write_json(folder / MANIFEST, about | {"runs": entries})
            if pending:
                ending = slurm.finish(pending, folder / "slurm", threads, jobs) if slurm else workers.finish(pending)
                for task, error in _shown(ending, len(pending), progress):
                    if error is not None:
                        for entry in (entry for entry in entries if entry["name"] == task.folder.name):
                            entry["error"] = error
                        write_json(folder / MANIFEST, about | {"runs": entries})
        return _report(folder, load_results(folder), always=False)


def _new_roster(folder: Path, grids: Suite, workers: Workers) -> list[dict[str, Any]]:
    entries = workers.call(roster, grids.runs)
    if isinstance(entries, str):
        raise InputError(f"a strategy, stream or model could not be loaded: {entries}")
    if lost := set(rows_without_runs(folder)["run"]) - {entry["name"] for entry in entries}:
        raise InputError(
            f"{folder / TABLE} holds the only results of {len(lost)} other runs, whose folders are gone; "
            "choose another folder, or delete that file"
        )
    return entries


def _pending(folder: Path, entries: Sequence[dict[str, Any]], grids: Suite) -> list[PendingRun]:
    values = {entry["name"]: grids.runs[entry["position"]] for entry in entries}
    return [PendingRun(one, folder / RUNS / name) for name, one in values.items() if not is_finished(folder, name)]


def report(folder: str | PathLike[str], **view: Any) -> Results:
    """Do what `ccrl-bench report` does. `view` holds fields of `View`, and wins over the suite's."""
    results = load_results(Path(folder))
    with locked(Path(folder)):
        return _report(Path(folder), replace(results, view=View.of(**results.view.model_dump() | view)), always=True)


def _report(folder: Path, results: Results, always: bool) -> Results:
    """Drawing takes seconds, so a repeated comparison leaves a report of these same results as it is."""
    stamp = hashlib.sha256(
        repr((results.title, results.view, results.failures, results.notes, results.csv())).encode()
    ).hexdigest()
    whole = all((folder / name).exists() for name in (STAMP, PAGE, LATEX, TABLE, FIGURES))
    if always or not whole or (folder / STAMP).read_text() != stamp:
        from ccrl_avalanche.reports.writer import write_report

        (folder / STAMP).unlink(missing_ok=True)
        write_report(folder, results)
        write_atomically(folder / STAMP, stamp)
    return results


def _one_of_each(tasks: Sequence[PendingRun], changes: dict[str, Any]) -> list[dict[str, Any]]:
    return list({repr({**task.values, "seed": 0}): task.values | changes for task in tasks}.values())


def _shown(
    ending: Iterator[tuple[PendingRun, str | None]], total: int, shown: bool
) -> Iterator[tuple[PendingRun, str | None]]:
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
