"""One run of a comparison, on a cluster's node."""

import logging
from typing import Any

import submitit

from ccrl_avalanche.runs.folder import CHECKPOINT
from ccrl_avalanche.sweeps.scheduler import Scheduler
from ccrl_avalanche.sweeps.workers import PendingRun


class _Stalled(BaseException):
    """Raised by a signal in the middle of any code, so no `except Exception` there may catch it."""


class Requeued(submitit.helpers.Checkpointable):
    """When warned, it is submitted again as it is, and the run resumes from its own checkpoint."""

    def __init__(self, task: PendingRun) -> None:
        self.task = task
        self.began_with: int | None = None

    def __call__(self) -> str | None:
        logging.getLogger("ccrl_avalanche").addHandler(logging.StreamHandler())
        logging.getLogger("ccrl_avalanche").setLevel(logging.INFO)
        try:
            self.began_with = self._saved()
            return self.task()
        except _Stalled:
            return "it saved no new domain within its time limit, so it was not requeued; raise --minutes"

    def checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        if self._saved() == self.began_with and Scheduler().is_out_of_time(submitit.JobEnvironment().job_id):
            raise _Stalled
        return super().checkpoint(*args, **kwargs)

    def _saved(self) -> int | None:
        """By content, since a run that cannot resume writes the same checkpoint at every attempt."""
        checkpoint = self.task.folder / CHECKPOINT
        return hash(checkpoint.read_bytes()) if checkpoint.exists() else None
