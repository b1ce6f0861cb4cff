"""Runs in other processes, on this machine. A run that crashes takes nothing else with it."""

import logging
import os
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from joblib import Parallel, delayed
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ccrl_avalanche.common.errors import CCRLError, InputError
from ccrl_avalanche.common.startup import collect_rarely
from ccrl_avalanche.runs.identity import folder_name, identity
from ccrl_avalanche.runs.plan import RunPlan

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class PendingRun:
    """One run of a comparison. Calling it gives None, or what went wrong."""

    values: dict[str, Any]
    folder: Path

    def __call__(self) -> str | None:
        from ccrl_avalanche.runs.resolution import resolve
        from ccrl_avalanche.runs.runner import execute

        try:
            run = resolve(RunPlan(**self.values))
            if folder_name(run, identity(run)) != self.folder.name:
                raise InputError("its source, data or libraries differ from those that the comparison began with")
            execute(run.plan, self.folder, progress=False, plots=False, alone=False)
        except (CCRLError, OSError) as error:
            return str(error)
        except Exception as error:  # not SystemExit, by which submitit leaves a job that it has requeued
            return f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return None


def rehearse(runs: Sequence[dict[str, Any]]) -> None:
    """Build each run's model and plugins, so that a misspelt option is refused before anything trains."""
    from ccrl_avalanche.runs.assembly import Assembly

    for plan in RunPlan.many(runs):
        Assembly(plan)


class Workers:
    """Each worker is a pool of one process: a shared pool would break as a whole when one process died."""

    def __init__(self, count: int, threads: int) -> None:
        # Between runs, joblib replaces a worker that has grown by 300 MB, and warns of a leak. No work is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning, "joblib")
        self.threads = threads
        self.pools = [self._start() for _ in range(count)]
        self.idle: SimpleQueue[int] = SimpleQueue()
        for slot in range(count):
            self.idle.put(slot)
        self.closed = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        slot = self.idle.get()
        try:
            return self.pools[slot].submit(function, *arguments).result()
        except SystemExit as error:
            return f"it called exit({error.code!r})"
        except BrokenProcessPool:
            if not self.closed:
                self.pools[slot] = self._start()
            return "its process died: it was killed, ran out of memory, or crashed"
        finally:
            self.idle.put(slot)

    def finish(self, tasks: Sequence[PendingRun]) -> Iterator[tuple[PendingRun, str | None]]:
        parallel = Parallel(len(self.pools), backend="threading", batch_size=1, return_as="generator_unordered")
        return parallel(delayed(lambda task: (task, self.call(task)))(task) for task in tasks)

    def close(self) -> None:
        self.closed, interrupted = True, self.idle.qsize() < len(self.pools)
        for pool in self.pools:
            pool.shutdown(kill_workers=interrupted)

    def _start(self) -> ProcessPoolExecutor:
        limits = dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=limits)
        pool.submit(_load_libraries)
        return pool


def _load_libraries() -> None:
    import ccrl_avalanche.runs.runner  # noqa: F401


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it: an orphan would keep its run's folder locked."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(message)s")
    collect_rarely()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
