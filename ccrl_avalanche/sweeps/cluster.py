"""What a comparison's runs ask of a SLURM cluster."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.sweeps.submission import MEMORY, MEMORY_VARIABLES, Submission
from ccrl_avalanche.sweeps.workers import PendingRun

USUAL_MEMORY = "4G"
"""Avalanche and the C++ compiler take about a gigabyte each, which is more than many sites give by default."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slurm:
    """What each run asks of the cluster. A run that reaches its time limit, or is pre-empted, is requeued."""

    partition: str | None = None
    minutes: int = 60
    memory_gb: float | None = None
    """By default 4, unless memory is asked for in another way or the site refuses `--mem`. 0 leaves it to the site."""
    gpus: int | None = None
    """By default 1 if the runs' device is cuda. Asking for a GPU makes cuda their default device."""
    sbatch: Mapping[str, str | bool] = field(default_factory=dict)
    """Any other options of sbatch, such as account or qos."""

    def __post_init__(self) -> None:
        if shutil.which("sbatch") is None:
            raise InputError("sbatch was not found: run this on the cluster's login node, or leave out --slurm")
        if self.minutes < 2:
            raise InputError("a run needs a limit of at least 2 minutes, since it is warned and requeued before it")
        for name in ("memory_gb", "gpus"):
            if not (getattr(self, name) or 0) >= 0:
                raise InputError(f"{name}={getattr(self, name)}: should be at least 0")
        if self.memory_gb and self._other.keys() & MEMORY:
            raise InputError("memory is asked for twice: give --memory-gb or an sbatch option for it, not both")

    def placed(self, runs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """The runs' settings, such that a GPU which is reserved is also used."""
        if not (self.gpus or self._names_gpus):
            return list(runs)
        runs = [{"device": "cuda"} | values for values in runs]
        if not any(map(_is_on_gpu, runs)):
            raise InputError("a GPU would be reserved, but every run has device=cpu: leave out one of the two")
        if (self.gpus or 0) > 1:
            log.warning("Each run reserves %d GPUs, but uses only one.", self.gpus)
        return runs

    def finish(
        self, tasks: Sequence[PendingRun], logs: Path, threads: int, at_once: int | None
    ) -> Iterator[tuple[PendingRun, str | None]]:
        needs_gpu = not self._names_gpus and any(_is_on_gpu(task.values) for task in tasks)
        gpus = int(needs_gpu) if self.gpus is None else self.gpus
        ours = {
            "cpus_per_task": threads,
            "requeue": True,
            "partition": self.partition,
            "gres": gpus and f"gpu:{gpus}",
            "mem": self.memory_gb and f"{round(1024 * self.memory_gb)}M",
        }
        options = {name: value for name, value in ours.items() if value} | self._other
        settled = self.memory_gb is not None or options.keys() & MEMORY or os.environ.keys() & MEMORY_VARIABLES
        return Submission(logs, self.minutes, options, None if settled else USUAL_MEMORY).finish(tasks, at_once)

    @property
    def _other(self) -> dict[str, Any]:
        """In one spelling, so that each replaces an option of ours or submitit's, and does not stand beside it."""
        return {name.lstrip("-").replace("-", "_"): value for name, value in self.sbatch.items()}

    @property
    def _names_gpus(self) -> bool:
        """Whether GPUs are asked for in sbatch's own words, as an option or a variable."""
        variables = {k.removeprefix("SBATCH_").lower(): v for k, v in os.environ.items() if k.startswith("SBATCH_")}
        asked = variables | self._other
        return "gpu" in str(asked.get("gres")) or any(name.startswith("gpus") for name in asked)


def _is_on_gpu(values: Mapping[str, Any]) -> bool:
    return str(values.get("device")).startswith("cuda")
