"""Time the learner beside another checkout, on the same rows, one job after the other.

    git worktree add ../before 198b061
    python benchmarks/speed/learner.py ../before [JOB...] [--seeds 0 1 2]

Each job runs in a process of its own, and is timed once its libraries are loaded.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from configparser import ConfigParser
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parents[2]
FOLDERS = {"ccrl_avalanche": "ccrl_avalanche", "ccrl_benchmarks": "benchmarks", "ccrl_strategies": "strategies"}
FITS = {
    "noisy": "mixed_gauss[rows=1000,observations=12,noise=0.01]",
    "deep": "mixed_gauss[rows=1000,depth=4]",
    "heavy-tailed": "mixed_gauss[rows=1000,family=student]",
    "noisy-linear": None,
    "inspect": "mixed_gauss[rows=1000]",
}
RUNS = {"refit-9": ("refit", "flow", 9), "refit-90": ("refit", "flow", 90), "gem": ("gem", "vae", 9)}
"""Each is scored once, at the end. Every process has an empty cache, so GEM's time includes compiling."""


def save_rows(job: str, seed: int, file: Path) -> None:
    """Today's code makes them for both sides."""
    sys.path.append(str(HERE / "benchmarks" / "studies"))
    from plants import Plant, from_stream

    rows, test = (from_stream(stream, domains=9) if (stream := FITS[job]) else Plant().draw)(seed)
    np.savez(file, x=rows.x, labels=rows.domain, test=test.x, true=test.causes, domain=test.domain)


def measure(job: str, seed: int, folder: Path) -> np.ndarray:
    """This runs on either side, so it uses only what both have. It leaves the test rows' latents in `out`."""
    import ccrl_avalanche as ours

    logging.disable(logging.WARNING)
    if job in RUNS:
        run, (strategy, kind, count) = ours.run, RUNS[job]
        options: dict[str, Any] = {"domains": count, "score_at": [count], "plots": False, "progress": False}
        start = clocks()
        run(strategy, "mixed_gauss", kind, seed=seed, out=folder / "out", **options)
        return clocks() - start
    rows, model, inspect = np.load(folder / "rows.npz"), ours.ContinualICA(random_state=seed), ours.inspect
    start = clocks()
    model.fit(rows["x"], domain=rows["labels"])
    seconds = clocks() - start
    model.save(folder / "out")
    if job == "inspect":
        start = clocks()
        inspect(folder / "out")
        seconds = clocks() - start
    estimated = model.transform(rows["test"])[:, : max(1, model.n_changing_)]
    np.savez(folder / "out" / "latents.npz", estimated=estimated, true=rows["true"], domain=rows["domain"])
    return seconds


def clocks() -> np.ndarray:
    """The wall's, and the CPU's with that of any compiler."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def install(checkout: Path, folder: Path) -> None:
    """So that a process with this folder first on its path finds that checkout's code and plugins."""
    for package, source in FOLDERS.items():
        (folder / package).symlink_to(checkout.resolve() / source)
    (about := folder / "ccrl_bench-0.1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: ccrl-bench\nVersion: 0.1.0\n")
    (setup := ConfigParser()).read(checkout / "setup.cfg")
    groups = setup["options.entry_points"].items()
    (about / "entry_points.txt").write_text("".join(f"[{group}]{lines}\n" for group, lines in groups))


def on(checkout: Path, job: str, seed: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and `mcc_within`, by today's scoring."""
    from ccrl_avalanche.evaluation.scores import recovery

    with tempfile.TemporaryDirectory() as name:
        install(checkout, folder := Path(name))
        if job in FITS:
            save_rows(job, seed, folder / "rows.npz")
        command = [sys.executable, __file__, name, job, "--seeds", str(seed), "--child"]
        paths = {"PYTHONPATH": name, "XDG_CACHE_HOME": str(folder / "cache")}
        output = subprocess.run(command, env=os.environ | paths, stdout=subprocess.PIPE, check=True)
        found = np.load(folder / "out" / "latents.npz")
        score = recovery(found["estimated"], found["true"], found["domain"]).within.mean()
    wall, cpu = json.loads(output.stdout.splitlines()[-1])
    return wall, cpu, float(score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("jobs", nargs="*", choices=[*FITS, *RUNS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        print(json.dumps(measure(given.jobs[0], given.seeds[0], given.checkout).tolist()))
        return
    print("job seed | before: seconds, CPU seconds, mcc_within | now: the same")
    for job in given.jobs or [*FITS, *RUNS]:
        for seed in given.seeds:
            sides = (" ".join(f"{value:.3f}" for value in on(side, job, seed)) for side in (given.checkout, HERE))
            print(f"{job} {seed}", *sides, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
