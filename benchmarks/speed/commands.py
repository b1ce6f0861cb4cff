"""Times `ccrl-bench` as a user runs it."""

import os
import subprocess
import sys
import time
from pathlib import Path


def timed(name: str, *arguments: object) -> float:
    """Print a table row with the command's seconds and peak memory, and return the seconds."""
    command = [str(Path(sys.executable).with_name("ccrl-bench")), *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    print(f"| {name} | {seconds:.2f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)
    return seconds
