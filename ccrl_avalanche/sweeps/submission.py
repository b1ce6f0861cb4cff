"""A comparison's jobs, from submitting to their end. They outlive the command, and repeating it finds them again."""

import logging
import os
import re
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import read_json, write_json
from ccrl_avalanche.sweeps.job import Requeued
from ccrl_avalanche.sweeps.scheduler import ENDED, WARNING_SECONDS, Scheduler
from ccrl_avalanche.sweeps.workers import PendingRun

LEDGER = "jobs.json"
REQUEUES = 20
"""Of a run that keeps making progress. Twenty times its limit means that the limit is wrong."""
LONGEST_PAUSE = 30
"""Seconds between two calls of squeue, whose manual warns that frequent calls slow the controller down."""
MEMORY = ("mem", "mem_per_cpu", "mem_per_gpu")
"""sbatch takes only one of these."""
MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")
log = logging.getLogger(__name__)


class Submission:
    """`options` are sbatch's, with underscores. `memory` is asked for too, unless the site objects to it."""

    def __init__(self, logs: Path, minutes: int, options: Mapping[str, Any], memory: str | None) -> None:
        self.logs, self.minutes, self.options, self.memory = logs, minutes, options, memory
        self.scheduler = Scheduler(options.get("clusters"))
        self.ledger: dict[str, str] = read_json(logs / LEDGER) if (logs / LEDGER).exists() else {}
        """The job of each run, by its whole path: a copy of the folder must not take the original's jobs."""
        self.waiting: dict[str, PendingRun] = {}

    def finish(self, tasks: Sequence[PendingRun], at_once: int | None) -> Iterator[tuple[PendingRun, str | None]]:
        self._reattach(tasks)
        attached = set(self.waiting)
        try:
            self._submit([task for task in tasks if _key(task) not in self.ledger], at_once)
            jobs = set(self.waiting)
            yield from self._as_they_end()
            self._forget(jobs)
        except FailedJobError as error:
            self._cancel(self.waiting.keys() - attached)
            raise InputError(f"SLURM refused the jobs: {error}") from error
        except KeyboardInterrupt:  # and nothing else: a lost terminal raises other errors, and the jobs must go on
            self._cancel(set(self.waiting))
            raise

    def _reattach(self, tasks: Sequence[PendingRun]) -> None:
        states = self.scheduler.states(self.ledger.values()) if self.ledger else {}
        if states is None:
            raise InputError(f"squeue does not answer, and the jobs in {self.logs / LEDGER} may be alive; try again")
        self.ledger = {run: job for run, job in self.ledger.items() if states[job] not in ENDED}
        self.waiting = {self.ledger[_key(task)]: task for task in tasks if _key(task) in self.ledger}
        if self.waiting:
            log.info("Waiting for %d jobs that were submitted earlier, and keep their options.", len(self.waiting))

    def _submit(self, tasks: Sequence[PendingRun], at_once: int | None) -> None:
        """SLURM caps only each array. So the cap is shared among lanes, in which an array waits for the one before."""
        size = self.scheduler.largest_array()
        parts = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        total = at_once or size * len(parts)
        shares = [min(size, total - taken) for taken in range(0, total, size)]
        ahead = [_arrays(self.waiting) if at_once else []] * len(shares)
        for position, part in enumerate(parts):
            lane = position % len(shares)
            jobs = self._array(part, shares[lane], ahead[lane])
            ahead[lane] = _arrays(jobs)
            self.waiting.update(zip(jobs, part, strict=True))
            self.ledger.update(zip(map(_key, part), jobs, strict=True))
            write_json(self.logs / LEDGER, self.ledger)

    def _array(self, tasks: Sequence[PendingRun], at_once: int, after: list[str]) -> list[str]:
        options = dict(self.options)
        if after:
            options["dependency"] = ",".join(filter(None, [options.get("dependency"), ":".join(["afterany", *after])]))
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=REQUEUES)
        executor.update_parameters(
            job_name="ccrl-bench",
            time=self.minutes,
            mem=self.memory,
            signal_delay_s=WARNING_SECONDS,
            array_parallelism=at_once,
            wckey=None,  # submitit's own is refused wherever a site lists the valid keys
            srun_args=["--export=ALL"],  # under a site's SBATCH_EXPORT=NONE, submitit would lose its own variable
            additional_parameters=options,
        )
        try:
            with _overruling_variables(self.options):
                return [job.job_id for job in executor.submit_array([Requeued(task) for task in tasks])]
        except FailedJobError as error:
            if not (self.memory and re.search(r"\bmem(ory)?\b", str(error), re.IGNORECASE)):
                raise
            log.warning("SLURM refused --mem, so the runs get the site's default memory.")
            self.memory = None
            return self._array(tasks, at_once, after)

    def _as_they_end(self) -> Iterator[tuple[PendingRun, str | None]]:
        jobs: dict[str, submitit.Job] = {job: submitit.SlurmJob(self.logs, job) for job in self.waiting}
        pause, ended = 1.0, dict[str, str]()
        while self.waiting:
            time.sleep(pause := min(1.1 * pause, LONGEST_PAUSE))
            states = self.scheduler.states(self.waiting) or {}
            # A job counts as lost when it is seen to have ended twice, since its result may reach a shared disk late.
            earlier, ended = ended, {job: state for job, state in states.items() if state in ENDED}
            for job in list(self.waiting):
                if jobs[job].paths.result_pickle.exists() or (job in earlier and job in ended):
                    yield self.waiting.pop(job), _outcome(jobs[job], ended.get(job, "GONE"))

    def _cancel(self, jobs: set[str]) -> None:
        if jobs:
            self.scheduler.cancel(sorted(jobs))
            self._forget(jobs)

    def _forget(self, jobs: Container[str]) -> None:
        """SLURM lists a job as alive while it winds down, and a repeated command must not wait for that."""
        write_json(self.logs / LEDGER, {run: job for run, job in self.ledger.items() if job not in jobs})


def _key(task: PendingRun) -> str:
    return str(task.folder.resolve())


def _arrays(jobs: Iterable[str]) -> list[str]:
    return sorted({job.partition("_")[0] for job in jobs})


@contextmanager
def _overruling_variables(options: Mapping[str, Any]) -> Iterator[None]:
    """submitit writes options into a script, over which sbatch prefers variables such as SBATCH_PARTITION."""
    names = ["SBATCH_TIMELIMIT", "SBATCH_NO_REQUEUE", "SBATCH_SIGNAL", *(f"SBATCH_{key.upper()}" for key in options)]
    names += MEMORY_VARIABLES if options.keys() & MEMORY else ()
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _outcome(job: submitit.Job, state: str) -> str | None:
    if job.paths.result_pickle.exists():
        with suppress(FailedJobError):
            return job.result()
    ending = "failed, was cancelled, or ran out of memory" if state in ("GONE", "FAILED") else f"ended as {state}"
    return f"SLURM job {job.job_id} {ending}; see {job.paths.stderr}"
