"""Runs as a SLURM job array, through submitit."""

import logging
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.sweeps.workers import PendingRun

ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1001
REQUEUES = 20
LONGEST_PAUSE = 30


@dataclass(frozen=True)
class Slurm:
    """What each run asks of the cluster. A run that reaches its time limit, or is pre-empted, is requeued."""

    partition: str | None = None
    minutes: int = 60
    memory_gb: float = 4
    gpus: int = 0
    sbatch: Mapping[str, str | bool] = field(default_factory=dict)
    """Any other options of sbatch, such as account or qos."""

    def __post_init__(self) -> None:
        if shutil.which("sbatch") is None:
            raise InputError("sbatch was not found: run this on the cluster's login node, or leave out --slurm")
        if self.minutes < 2:
            raise InputError("a run needs a limit of at least 2 minutes, since it is warned and requeued before it")

    def finish(
        self, tasks: Sequence[PendingRun], logs: Path, threads: int, at_once: int | None
    ) -> Iterator[tuple[PendingRun, str | None]]:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
        executor.update_parameters(
            job_name="ccrl-bench",
            time=self.minutes,
            signal_delay_s=30,
            mem=f"{round(1024 * self.memory_gb)}M",
            cpus_per_task=threads,
            array_parallelism=at_once or ARRAY_SIZE,
            additional_parameters={"requeue": True, **self.sbatch},
            **({"partition": self.partition} if self.partition else {}),
            **({"gres": f"gpu:{self.gpus}"} if self.gpus else {}),
        )
        waiting: dict[submitit.Job, PendingRun] = {}
        try:
            for start in range(0, len(tasks), ARRAY_SIZE):
                part = tasks[start : start + ARRAY_SIZE]
                waiting.update(zip(executor.submit_array([_Requeued(task) for task in part]), part, strict=True))
            for job in _as_they_end(list(waiting)):
                yield waiting.pop(job), _outcome(job)
        except FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {error}") from error
        finally:
            for job in waiting:  # left behind, they would race the next comparison for their folders
                job.cancel(check=False)


class _Requeued(submitit.helpers.Checkpointable):
    """Submitted again as it is. The run then resumes from its own checkpoint."""

    def __init__(self, task: PendingRun) -> None:
        self.task = task

    def __call__(self) -> str | None:
        logging.getLogger("ccrl_avalanche").addHandler(logging.StreamHandler())
        logging.getLogger("ccrl_avalanche").setLevel(logging.INFO)
        return self.task()


def _as_they_end(jobs: list[submitit.Job]) -> Iterator[submitit.Job]:
    """Asks squeue. submitit asks sacct, and without accounting would wait for ever on a job that was killed."""
    pause, absent = 1.0, set[str]()
    while jobs:
        time.sleep(pause := min(1.1 * pause, LONGEST_PAUSE))
        queue = subprocess.run(
            ["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True
        )
        # A job counts as lost at its second absence, since its result may reach a shared disk late.
        lost, absent = absent, set() if queue.returncode else {job.job_id for job in jobs} - set(queue.stdout.split())
        for job in [job for job in jobs if job.paths.result_pickle.exists() or job.job_id in lost & absent]:
            jobs.remove(job)
            yield job


def _outcome(job: submitit.Job) -> str | None:
    if job.paths.result_pickle.exists():
        with suppress(FailedJobError):
            return job.result()
    return f"SLURM job {job.job_id} failed, was cancelled, or ran out of memory; see {job.paths.stderr}"
