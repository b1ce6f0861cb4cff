"""Whether a run's step is compiled. Its settings decide whether to try, and its machine whether that works.

Only the first is part of a run's identity, so a login node and a compute node agree on the run's name.
"""

import logging
from importlib import import_module
from typing import Any

import torch

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.machine import compiler_found
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.runs.settings import Settings

STEPS_WORTH_COMPILING = 100
"""In one domain. So short a run does not repay compiling, but every later run of that model finds the kernel cached."""
log = logging.getLogger(__name__)


def should_compile(settings: Settings, model: type[LatentModel], steps: int) -> bool:
    if settings.compile == "off" or (settings.compile == "auto" and steps < STEPS_WORTH_COMPILING):
        return False
    obstacles = {
        f"the model {settings.model} is not traceable": not model.traceable,
        f"the loss of {settings.model} grows with every domain": model.contrasts,
        "it is for the CPU only": settings.device != "cpu",
    }
    if settings.compile == "on" and any(obstacles.values()):
        raise InputError(f"compile=on cannot be met: {next(why for why, met in obstacles.items() if met)}")
    return not any(obstacles.values())


def compiled_part(module: str, name: str) -> Any:
    """A class of the folder `compiled`, or None if that cannot be imported or does not know this PyTorch."""
    try:
        known = import_module("ccrl_avalanche.compiled.releases").knows_pytorch()
        return getattr(import_module(f"ccrl_avalanche.compiled.{module}"), name) if known else None
    except ImportError:
        return None


class Compiling:
    """One run's attempt to compile. Unless it is `required`, a failure leaves the run to go on uncompiled.

    `step` is what the model takes as its `compiler`. With `helped`, that may use a second thread.
    """

    def __init__(self, wanted: bool, required: bool, helped: bool) -> None:
        self.required, self.step = required, None
        self.obstacle: str | None = None
        self.earlier: set[bool | str] = set()
        if not wanted:
            return
        if (step := compiled_part("step", "CompiledStep")) is None:
            self.obstacle = f"the compiled step is not available for PyTorch {torch.__version__}"
        elif not compiler_found():
            self.obstacle = "there is no C++ compiler, or Python's headers are missing"
        else:
            self.step = step(helped, self._failed)
        if self.obstacle and required:
            self._failed(self.obstacle)

    def begin(self, earlier: bool | str | None) -> None:
        """Call it when training starts. `earlier` is the `outcome` of the domains in a checkpoint, if there is one."""
        self.earlier = set() if earlier is None else {earlier}
        if self.step and earlier is False and not self.required:
            self.step.stopped, self.obstacle = True, "the run began so"  # and so ends as an unbroken one would
        if self.obstacle:
            self._failed(self.obstacle)

    @property
    def outcome(self) -> bool | str:
        """Whether the steps so far were compiled: True, False or "partly"."""
        ways = self.earlier | {self.step is not None and not self.step.stopped}
        if self.step and self.step.kernels:
            ways.add(True)
        return ways.pop() if len(ways) == 1 else "partly"

    def _failed(self, reason: str) -> None:
        if self.required:
            raise InputError(f"compile=on cannot be met: {reason}; use --compile auto or --compile off")
        log.warning("Training uncompiled, which is slower, because %s.", reason)
