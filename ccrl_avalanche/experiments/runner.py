"""One run: train, score and checkpoint after each domain, then write the results."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from avalanche.logging import TensorboardLogger

from ccrl_avalanche.evaluation.loggers import CsvLogger
from ccrl_avalanche.evaluation.progress import ProgressLogger
from ccrl_avalanche.evaluation.scorer import Scorer
from ccrl_avalanche.experiments import folder as layout
from ccrl_avalanche.experiments.folder import Run, claim, load_run
from ccrl_avalanche.experiments.job import Job
from ccrl_avalanche.experiments.learner import Learner
from ccrl_avalanche.experiments.plots import plot_run
from ccrl_avalanche.files import write_json
from ccrl_avalanche.training.checkpoint import load_state, load_training_state, save_state, training_state
from ccrl_avalanche.training.state import UnsavableError, model_state
from ccrl_avalanche.training.threads import has_second_core, using_threads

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
    return execute(Job(strategy, stream, model, **settings), out, loggers, progress=progress, plots=plots)


def execute(
    job: Job,
    out: str | PathLike[str] | None,
    loggers: Sequence[Any] = (),
    *,
    progress: bool = True,
    plots: bool = True,
    alone: bool = True,
) -> Run:
    """A run that is `alone` may give some of a compiled step to a second thread, which changes no result."""
    helped = alone and "threads" not in job.settings.model_fields_set and has_second_core()
    folder = Path("runs", job.name) if out is None else Path(out)
    with using_threads(job.settings.threads):
        learner = Learner(job, helped)
        compiled = learner.trainer.model.compiler is not None
        details = {
            "arguments": learner.arguments,
            "reads": learner.reads,
            "compiled": compiled,
            "scaling": job.data.scaling,
        }
        with claim(folder, job.identity, details):
            if (folder / layout.RESULT).exists():
                log.info("%s already holds this run, finished. Delete the folder to train again.", folder)
            else:
                _train(learner, folder, list(loggers), progress, plots)
    return load_run(folder)


def _train(learner: Learner, folder: Path, loggers: list[Any], progress: bool, plots: bool) -> None:
    settings = learner.settings
    history = _resume(learner, folder)
    # The logs are rebuilt from the checkpoint, so that rows written after it never appear twice.
    shutil.rmtree(folder / layout.EVENTS, ignore_errors=True)
    table, board = CsvLogger(folder / layout.METRICS), TensorboardLogger((folder / layout.EVENTS).resolve())
    for row in history:
        table.log_single_metric(*row)
        board.log_single_metric(*row)
    with closing(board.writer), closing(ProgressLogger(settings.domains, shown=progress)) as bar:
        learner.log_to([table, board, bar, *loggers])
        scorer = Scorer(learner, table, [table, board, bar, *loggers])
        resumable = learner.job.from_text
        while learner.learned < settings.domains:
            learner.learn_next()
            if settings.scores_after(learner.learned):
                scorer.score()
            resumable = resumable and _checkpoint(learner, folder, table)
    table.write()
    latents = scorer.latents()
    np.savez(folder / layout.LATENTS, allow_pickle=False, **latents)
    save_state(folder / layout.MODEL, model_state(learner.trainer.model))
    if plots:
        plot_run(folder, settings, table.frame(), latents)
    write_json(folder / layout.RESULT, table.after(settings.domains))  # last: it marks the run as finished


def _resume(learner: Learner, folder: Path) -> list[tuple[str, float, int]]:
    if not (folder / layout.CHECKPOINT).exists():
        return []
    saved = load_state(folder / layout.CHECKPOINT, learner.trainer.model)
    if "obstacle" in saved:
        log.warning("Starting again from the first domain, because %s.", saved["obstacle"])
        return []
    load_training_state(learner.trainer, learner.plugins, saved["training"])
    log.info("Resuming after domain %d.", learner.learned)
    return saved["history"]


def _checkpoint(learner: Learner, folder: Path, table: CsvLogger) -> bool:
    """Save the run so far, and say whether that was possible. The file is private: memories hold raw rows."""
    try:
        state = {"training": training_state(learner.trainer, learner.plugins), "history": table.rows}
    except UnsavableError as error:
        log.warning("If interrupted, this run will start again, because %s.", error)
        state = {"obstacle": str(error)}
    save_state(folder / layout.CHECKPOINT, state, private=True)
    return "obstacle" not in state
