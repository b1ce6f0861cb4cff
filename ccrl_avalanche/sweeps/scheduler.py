"""What we ask of SLURM's own commands. submitit asks `sacct` instead, which many sites do not run."""

import os
import re
import subprocess
from collections.abc import Iterable

USUAL_ARRAY_SIZE = 1001
"""SLURM's default MaxArraySize, for a site that does not show its own."""
ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
ENDED |= {"TIMEOUT", "GONE"}
"""The final states in squeue's manual, and ours for a job that it no longer lists."""
WARNING_SECONDS = 30
"""How long before its time limit a job is warned. It only has to requeue itself."""
EARLY_SECONDS = 60
"""How much earlier still that warning may come, by sbatch's manual."""


class Scheduler:
    """`clusters` is sbatch's option of that name, if the jobs go to another cluster than this one."""

    def __init__(self, clusters: str | None = None) -> None:
        # A user's own defaults for these commands would hide jobs from us.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        if clusters := clusters or os.environ.get("SBATCH_CLUSTERS"):
            self.environment["SLURM_CLUSTERS"] = clusters

    def states(self, jobs: Iterable[str]) -> dict[str, str] | None:
        """Each job's state, hidden partitions included. None if SLURM does not answer."""
        queue = self._ask("squeue", "--me", "--all", "--states=all", "--array", "--noheader", "--format=%i %T")
        if queue is None:
            return None
        listed = dict(line.strip().partition(" ")[::2] for line in queue.splitlines())
        return {job: listed.get(job, "GONE") for job in jobs}

    def largest_array(self) -> int:
        """At least 1: where arrays are turned off, each run is a job of its own."""
        config = self._ask("scontrol", "show", "config") or ""
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
        return max(1, min(map(int, limits), default=USUAL_ARRAY_SIZE))

    def is_out_of_time(self, job: str) -> bool:
        """Whether a warning now would be for the job's time limit, and not for pre-emption."""
        answer = self._ask("squeue", f"--jobs={job}", "--noheader", "--format=%M %l") or ""
        if not (times := re.search(r"^([\d:-]+) ([\d:-]+)$", answer, re.MULTILINE)):  # the limit may be UNLIMITED
            return False
        used, limit = map(_seconds, times.groups())
        return limit - used <= WARNING_SECONDS + EARLY_SECONDS

    def cancel(self, jobs: Iterable[str]) -> None:
        self._ask("scancel", *jobs)

    def _ask(self, *command: str) -> str | None:
        done = subprocess.run(command, capture_output=True, text=True, env=self.environment)
        return None if done.returncode else done.stdout


def _seconds(span: str) -> int:
    """Of [[days-]hours:]minutes:seconds."""
    parts = reversed(re.split("[-:]", span))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
