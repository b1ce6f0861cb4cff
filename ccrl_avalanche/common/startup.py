"""Settings for the processes that are ours alone: the command, and a comparison's workers."""

import atexit
import gc


def collect_rarely() -> None:
    """PyTorch and Avalanche load many lasting objects, and searching them for garbage costs a command seconds."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
