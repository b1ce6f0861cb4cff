"""Kill runs at random moments, finish each, and count those that end exactly as an unbroken run does.

python benchmarks/studies/kills.py [COUNT]
"""

import multiprocessing
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from ccrl_avalanche.runs.runner import run


def train(folder: Path) -> None:
    run("gem", "mixed_gauss[rows=2000,test_rows=200]", domains=5, epochs=10, compile="on", out=folder, progress=False)


def outcome(folder: Path) -> tuple[bytes, str]:
    metrics = pd.read_csv(folder / "metrics.csv", dtype=str)
    return (folder / "model.safetensors").read_bytes(), metrics[~metrics["metric"].str.endswith("seconds")].to_csv()


def main(count: str = "20") -> None:
    # Autograd refuses to work in a fork of a process that has used it.
    rng, context, same = random.Random(0), multiprocessing.get_context("forkserver"), 0
    context.set_forkserver_preload(["ccrl_avalanche.runs.runner"])
    stages: list[int] = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("first", "whole"):  # the first keeps compiling and imports from being among the moments
            start = time.perf_counter()
            (process := context.Process(target=train, args=(whole := Path(scratch, name),))).start()
            process.join()
            duration = time.perf_counter() - start
        while len(stages) < int(count):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            (process := context.Process(target=train, args=(folder,))).start()
            time.sleep(rng.uniform(0, duration))
            process.kill()
            process.join()
            if process.exitcode not in (0, -signal.SIGKILL):
                sys.exit("a run failed before it could be killed")
            if not (folder / "result.json").exists():
                log = folder / "metrics.csv"
                stages.append(int(pd.read_csv(log)["domain"].max()) if log.exists() else 0)
                train(folder)
                same += outcome(folder) == outcome(whole)
    print(f"{same} of {count} identical. Domains logged when killed: {sorted(stages)}")
    sys.exit(same != int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
