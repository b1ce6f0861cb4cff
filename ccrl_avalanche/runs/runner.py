"""One run: train, score and checkpoint after each domain, then write the results."""

import copy
import io
import logging
import shutil
from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from avalanche.logging import TensorboardLogger

from ccrl_avalanche.common.files import write_atomically, write_json
from ccrl_avalanche.common.state import UnsavableError, save_state
from ccrl_avalanche.common.threads import has_second_core, using_threads
from ccrl_avalanche.models.storage import load_with_models, model_state, save_with_models
from ccrl_avalanche.runs import folder as layout
from ccrl_avalanche.runs.assembly import Assembly
from ccrl_avalanche.runs.component import is_transformer
from ccrl_avalanche.runs.folder import Run, claim, load_run
from ccrl_avalanche.runs.graphs import save_graphs
from ccrl_avalanche.runs.identity import folder_name, identity
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.plots import plot_run
from ccrl_avalanche.runs.scorer import Scorer
from ccrl_avalanche.training.checkpoint import load_training_state, training_state
from ccrl_avalanche.training.loggers import CsvLogger
from ccrl_avalanche.training.progress import ProgressLogger
from ccrl_avalanche.training.stock import admit_logger

log = logging.getLogger(__name__)


def run(
    strategy: Any,
    stream: Any = "files",
    model: Any = "vae",
    *,
    out: str | PathLike[str] | None = None,
    loggers: Sequence[Any] = (),
    progress: bool = True,
    plots: bool = True,
    **settings: Any,
) -> Run:
    """Do what `ccrl-bench run` does. `settings` are the fields of `Settings`.

    `strategy`, `stream` and `model` are text, as on the command line, or classes or objects. `strategy` may
    also be a function from the optimiser to a plugin, or a list of any of these. `loggers` are Avalanche
    loggers to add. If `out` holds this same run, it is resumed or, if finished, returned.
    """
    return execute(RunPlan(strategy, stream, model, **settings), out, loggers, progress=progress, plots=plots)


def execute(
    plan: RunPlan,
    out: str | PathLike[str] | None,
    loggers: Sequence[Any] = (),
    *,
    progress: bool = True,
    plots: bool = True,
    alone: bool = True,
) -> Run:
    """A run that is `alone` may give some of a compiled step to a second thread, which changes no result."""
    for logger in loggers:
        admit_logger(logger)
    helped = alone and "threads" not in plan.settings.model_fields_set and has_second_core()
    with using_threads(plan.settings.threads):
        assembly = Assembly(plan, helped)
        own = identity(assembly.resolution)
        folder = Path("runs", folder_name(assembly.resolution, own)) if out is None else Path(out)
        details = {
            "settings": assembly.settings.model_dump(mode="json"),
            "arguments": assembly.arguments,
            "reads": assembly.reads,
            "scaling": plan.data.scaling,
        }
        with claim(folder, own, details):
            if (folder / layout.RESULT).exists():
                log.info("%s already holds this run, finished. Delete the folder to train again.", folder)
            else:
                _train(assembly, folder, list(loggers), progress, plots)
    finished = load_run(folder, plan.model.cls)
    if plan.model.is_ready_made or is_transformer(plan.model.cls):  # it cannot be rebuilt from the folder
        finished.model = copy.deepcopy(assembly.template.model).cpu().eval()
        finished.model.compiler = None
    return finished


def _train(assembly: Assembly, folder: Path, loggers: list[Any], progress: bool, plots: bool) -> None:
    settings = assembly.settings
    history = _resume(assembly, folder)
    assembly.compiling.begin(layout.recorded_compiling(folder) if assembly.learned else None)
    # The logs are rebuilt from the checkpoint, so that rows written after it never appear twice.
    shutil.rmtree(folder / layout.EVENTS, ignore_errors=True)
    table, board = CsvLogger(folder / layout.METRICS), TensorboardLogger((folder / layout.EVENTS).resolve())
    for row in history:
        table.log_single_metric(*row)
        board.log_single_metric(*row)
    with closing(board.writer), closing(ProgressLogger(settings.domains, shown=progress)) as bar:
        assembly.log_to([table, board, bar, *loggers])
        scorer = Scorer(assembly, table, [table, board, bar, *loggers])
        resumable = assembly.plan.from_text and not is_transformer(assembly.plan.model.cls)
        while assembly.learned < settings.domains:
            assembly.learn_next()
            if settings.scores_after(assembly.learned):
                scorer.score()
            layout.record_compiling(folder, settings.compile, assembly.compiling.outcome)
            resumable = resumable and _checkpoint(assembly, folder, table)
    table.write()
    latents = scorer.latents()
    np.savez(arrays := io.BytesIO(), allow_pickle=False, **latents)
    # The latents decode to the test rows, and a model may hold or have memorised training rows.
    private = assembly.plan.data.is_real
    write_atomically(folder / layout.LATENTS, arrays.getvalue(), private=private)
    save_state(folder / layout.MODEL, model_state(assembly.template.model), private=private)
    if graphs := scorer.graphs(latents):
        save_graphs(folder, graphs)
    if plots:
        plot_run(folder, settings, table.frame(), latents, private, graphs)
    write_json(folder / layout.RESULT, table.after(settings.domains))  # last: it marks the run as finished


def _resume(assembly: Assembly, folder: Path) -> list[tuple[str, float, int]]:
    if not (folder / layout.CHECKPOINT).exists():
        return []
    saved = load_with_models(folder / layout.CHECKPOINT, assembly.template.model)
    if "obstacle" in saved:
        log.warning("Starting again from the first domain, because %s.", saved["obstacle"])
        return []
    load_training_state(assembly.template, assembly.plugins, saved["training"])
    log.info("Resuming after domain %d.", assembly.learned)
    return saved["history"]


def _checkpoint(assembly: Assembly, folder: Path, table: CsvLogger) -> bool:
    """Save the run so far, and say whether that was possible."""
    try:
        state = {"training": training_state(assembly.template, assembly.plugins), "history": table.rows}
    except UnsavableError as error:
        log.warning("If interrupted, this run will start again, because %s.", error)
        state = {"obstacle": str(error)}
    save_with_models(folder / layout.CHECKPOINT, state)
    return "obstacle" not in state
