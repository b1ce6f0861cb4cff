"""Runs as a SLURM job array, through submitit."""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.experiments.workers import Task

ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1001
REQUEUES = 20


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
        self, tasks: Sequence[Task], logs: Path, threads: int, at_once: int | None
    ) -> Iterator[tuple[Task, str | None]]:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
        executor.update_parameters(
            job_name="ccrl-bench",
            time=self.minutes,
            signal_delay_s=30,
            mem=f"{round(1024 * self.memory_gb)}M",
            cpus_per_task=threads,
            array_parallelism=at_once or ARRAY_SIZE,
            additional_parameters=dict(self.sbatch),
            **({"partition": self.partition} if self.partition else {}),
            **({"gres": f"gpu:{self.gpus}"} if self.gpus else {}),
        )
        waiting: dict[submitit.Job, Task] = {}
        try:
            for start in range(0, len(tasks), ARRAY_SIZE):
                part = tasks[start : start + ARRAY_SIZE]
                waiting.update(zip(executor.submit_array([_Requeued(task) for task in part]), part, strict=True))
            while waiting:
                time.sleep(1)
                for job in [job for job in waiting if job.done()]:
                    yield waiting.pop(job), _outcome(job)
        except FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {error}") from error
        finally:
            for job in waiting:  # left behind, they would race the next comparison for their folders
                job.cancel(check=False)


class _Requeued(submitit.helpers.Checkpointable):
    """Submitted again as it is. The run then resumes from its own checkpoint."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self) -> str | None:
        return self.task()


def _outcome(job: submitit.Job) -> str | None:
    try:
        return job.result()
    except (FailedJobError, UncompletedJobError):
        return f"SLURM job {job.job_id} ended as {job.state}; see {job.paths.stderr}"
