"""Plugins that misbehave on cue, loaded by file name as a user's would be."""

import os
import signal
import time
from pathlib import Path

from ccrl_strategies.gem import GEM


class Interrupted(GEM):
    """In the middle of domain 2, does what the file `cue` says, once."""

    def __init__(self, cue: str, memory: int = 24):
        super().__init__(memory)
        self.cue = cue

    def after_training_epoch(self, strategy, **kwargs):
        cue = Path(self.cue)
        if strategy.clock.train_exp_counter == 1 and cue.exists():
            action = cue.read_text()
            cue.unlink()
            if action == "interrupt":
                raise KeyboardInterrupt
            if action == "raise":
                raise ZeroDivisionError("<b>as asked</b>")
            if action == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if action == "wait":
                Path(f"{self.cue}.job").write_text(os.environ["SLURM_JOB_ID"])
                time.sleep(100)


class Unsavable(Interrupted):
    def before_training(self, strategy, **kwargs):
        self.function = lambda: None
