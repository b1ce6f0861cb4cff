"""Times a call as a user makes it, from the command line or from Python, in a process of its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ccrl_avalanche

PRELOADED = ["ccrl_avalanche.runs.runner", "ccrl_avalanche.ica.commands"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    kilobytes: int

    @property
    def gb(self) -> float:
        return self.kilobytes * 1024 / 1e9

    def __str__(self) -> str:
        return f"{self.seconds:.{2 if self.seconds < 1 else 1}f} s, {self.gb:.2f} GB"


def command(*arguments: object, **options: object) -> Cost:
    """Of `ccrl-bench`, imports included."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    flags = [f"--{name.replace('_', '-')}={value}" for name, values in lists.items() for value in values]
    line = [str(Path(sys.executable).with_name("ccrl-bench")), *map(str, arguments), *flags]
    start = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(line)}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss)


def python(name: str, *arguments: object, **options: object) -> Cost:
    """Of the function that does what the command `name` does, once the libraries are loaded."""
    return apart(_call, name, *arguments, **options)


def apart(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """Call it in a new process. Otherwise this one would grow, and commands would inherit its peak memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments, **options).result()


def cost_of(function: Callable[..., Any], *arguments: object, **options: object) -> Cost:
    start = time.perf_counter()
    function(*arguments, **options)
    return Cost(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _call(name: str, *arguments: object, **options: object) -> Cost:
    return cost_of(getattr(ccrl_avalanche, name), *arguments, **options)
