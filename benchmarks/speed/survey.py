"""Time every feature at the usual size, and at ten times the rows, the domains and the latents.

python benchmarks/speed/survey.py [JOB...] [--size rows] [--interface python] [--epochs 1] [--out FILE.csv]
"""

import csv
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product, starmap
from pathlib import Path
from typing import Any

import click
import pandas as pd
from commands import Cost, apart, command, cost_of, python
from large_table import write

import ccrl_avalanche
from ccrl_avalanche.runs.registry import registered


@dataclass(frozen=True)
class Size:
    rows: int = 10_000
    domains: int = 9
    latents: int = 4

    @property
    def stream(self) -> str:
        return f"mixed_gauss[rows={self.rows},test_rows={self.rows // 10}]"

    @property
    def shape(self) -> dict[str, Any]:
        return {"domains": self.domains, "latents": self.latents, "changing": self.latents // 2}


Timer = Callable[..., Cost]
SIZES = {"usual": Size(), "rows": Size(rows=100_000), "domains": Size(domains=90), "latents": Size(latents=40)}
INTERFACES: dict[str, Timer] = {"command": command, "python": python}
RUNS = {name: (name, "vae") for name in sorted(registered("strategy")) if name != "refit"}
RUNS |= {f"{name}-flow": (name, "flow") for name in ("naive", "gem", "refit", "joint")}
JOBS = [*RUNS, "score", "compare", "files", "inspect", "estimator"]
COMPILED_ANEW = 5
"""Seconds of compiling, where loading a cached kernel takes under one."""


def measure(job: str, timer: Timer, size: Size, folder: Path, **training: Any) -> Iterator[dict[str, Any]]:
    # A run is scored once, at its end: the metrics are timed apart, as `score`.
    settings = {"stream": size.stream, **size.shape, **training, "score_at": [size.domains]}
    table, model = folder / "all.csv", folder / "model"
    if job in ("files", "inspect", "estimator"):
        apart(write, folder, size.stream, size.domains, size.latents, training["seed"])
    if job in RUNS:
        yield _run(job, timer, folder / "run", **settings)
    elif job == "compare":
        yield _record(job, timer(job, strategy="naive", seeds=2, jobs=1, out=folder, **settings))
        yield _record("report", timer("report", folder))
    elif job == "files":
        yield _record("fit", timer("fit", table, domain="site", out=model))
        yield _record("update", timer("update", model, folder / "next.csv"))
        yield _record("transform", timer("transform", model, table, out=folder / "latents.csv"))
    elif job == "inspect":
        python("fit", table, domain="site", out=model)
        yield _record(job, timer(job, model))
    elif job == "score":
        yield _record(job, apart(_score, size, training["seed"]))
    else:
        yield from starmap(_record, apart(_estimator, folder).items())


def _record(name: str, cost: Cost) -> dict[str, Any]:
    return {"job": name, "seconds": cost.seconds, "gb": cost.gb}


def _run(job: str, timer: Timer, out: Path, **settings: Any) -> dict[str, Any]:
    """With a warm cache: a run that had to compile is made again."""
    strategy, model = RUNS[job]
    cost, result = timer("run", strategy=strategy, model=model, out=out, **settings), ccrl_avalanche.load_run(out)
    if result["compile_seconds"] > COMPILED_ANEW and out.name != "again":
        return _run(job, timer, out.with_name("again"), **settings)
    return _record(job, cost) | {"train_seconds": result["train_seconds"]}


def _score(size: Size, seed: int) -> Cost:
    domains = ccrl_avalanche.load_stream(size.stream, seed=seed, **size.shape)
    test, labels = ccrl_avalanche.pool([domain.test for domain in domains])
    estimate, rest = test.x[:, : size.latents // 2], test.x[:, size.latents // 2 :]
    others = {"observed": test.x, "estimated_invariant": rest, "true_invariant": test.invariant}
    return cost_of(ccrl_avalanche.score, estimate, test.changing, labels, **others)


def _estimator(folder: Path) -> dict[str, Cost]:
    first, later = pd.read_csv(folder / "all.csv"), pd.read_csv(folder / "next.csv")
    sites, site, model = first.pop("site"), later.pop("site"), ccrl_avalanche.ContinualICA(random_state=0)
    return {
        "ContinualICA.fit": cost_of(model.fit, first, domain=sites),
        "ContinualICA.partial_fit": cost_of(model.partial_fit, later, domain=site),
        "ContinualICA.transform": cost_of(model.transform, first),
    }


@click.command()
@click.argument("jobs", nargs=-1, type=click.Choice(JOBS))
@click.option("--size", "sizes", multiple=True, default=list(SIZES), type=click.Choice(list(SIZES)))
@click.option("--interface", "interfaces", multiple=True, default=list(INTERFACES), type=click.Choice(list(INTERFACES)))
@click.option("--epochs", default=1, show_default=True, help="Training time is in proportion to this.")
@click.option("--compile", default="on", show_default=True, help="on is what auto chooses at the paper's 50 epochs.")
@click.option("--seed", default=0, show_default=True)
@click.option("--out", type=click.File("a"), default="-", help="A CSV file to add the rows to.")
def main(jobs: tuple[str, ...], sizes: tuple[str, ...], interfaces: tuple[str, ...], out: Any, **training: Any) -> None:
    writer = csv.DictWriter(out, ["job", "interface", "size", "seconds", "train_seconds", "gb"], lineterminator="\n")
    if out.name == "<stdout>" or not out.tell():
        writer.writeheader()
    for job, interface, size in product(jobs or JOBS, interfaces, sizes):
        if interface == "command" and job in ("score", "estimator"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            for record in measure(job, INTERFACES[interface], SIZES[size], Path(folder), **training):
                figures = {name: round(value, 3) for name, value in record.items() if name != "job"}
                writer.writerow(record | figures | {"interface": interface, "size": size})
                out.flush()


if __name__ == "__main__":
    main()
