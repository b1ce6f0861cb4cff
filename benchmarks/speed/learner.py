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
RUNS = {"refit-9": 9, "refit-90": 90}


def table(job: str, seed: int) -> tuple[Any, Any]:
    """Rows to fit and rows to score. Today's code makes them for both sides."""
    sys.path.append(str(HERE / "benchmarks" / "studies"))
    from plants import Plant, from_stream

    return (
        Plant().draw(seed) if (stream := FITS.get(job, "mixed_gauss")) is None else from_stream(stream, domains=9)(seed)
    )


def measure(job: str, seed: int, folder: Path) -> dict[str, Any]:
    """This runs on either side, so it uses only what both have. It saves the changing latents of the test rows."""
    import ccrl_avalanche as ours

    logging.disable(logging.WARNING)
    rows, model = np.load(folder / "rows.npz"), ours.ContinualICA(random_state=seed)
    if job in RUNS:
        run, count = ours.run, RUNS[job]
        options = {"domains": count, "score_at": [count], "plots": False, "progress": False, "seed": seed}
        start = clocks()
        run("refit", "mixed_gauss", "flow", out=folder / "run", **options)
        seconds = clocks() - start
        return {
            "seconds": list(seconds),
            "latents": ours.load_run(folder / "run").transform(rows["test"])[:, :2].tolist(),
        }
    start = clocks()
    model.fit(rows["x"], domain=rows["domain"])
    if job == "inspect":
        model.save(folder / "model")
        inspect, start = ours.inspect, clocks()
        inspect(folder / "model")
    seconds = clocks() - start
    return {"seconds": list(seconds), "latents": model.transform(rows["test"])[:, : max(1, model.n_changing_)].tolist()}


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def on(checkout: Path, job: str, seed: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and `mcc_within`."""
    from ccrl_avalanche.evaluation.scores import recovery

    rows, test = table(job, seed)
    with tempfile.TemporaryDirectory() as name:
        for package, source in FOLDERS.items():
            Path(name, package).symlink_to(checkout.resolve() / source)
        np.savez(Path(name, "rows.npz"), x=rows.x, domain=rows.domain, test=test.x)
        command = [sys.executable, __file__, name, job, "--seeds", str(seed), "--child"]
        output = subprocess.run(command, env=os.environ | {"PYTHONPATH": name}, stdout=subprocess.PIPE, check=True)
    found = json.loads(output.stdout.splitlines()[-1])
    wall, cpu = found["seconds"]
    return wall, cpu, float(recovery(np.array(found["latents"]), test.causes, test.domain).within.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("jobs", nargs="*", choices=[*FITS, *RUNS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        print(json.dumps(measure(given.jobs[0], given.seeds[0], given.checkout)))
        return
    print("job seed | before: seconds, CPU seconds, mcc_within | now: the same")
    for job in given.jobs or [*FITS, *RUNS]:
        for seed in given.seeds:
            sides = (" ".join(f"{value:.3f}" for value in on(side, job, seed)) for side in (given.checkout, HERE))
            print(f"{job} {seed}", *sides, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
