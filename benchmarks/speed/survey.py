"""Time every feature at the usual size, and at ten times the rows, the domains and the latents.

python benchmarks/speed/survey.py [JOB...] [--size rows] [--interface python] [--epochs 1]
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pandas as pd
from commands import Cost, apart, command, cost_of, python, row
from large_table import write

import ccrl_avalanche
from ccrl_avalanche.experiments.registry import registered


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
JOBS = [*RUNS, "score", "report", "files", "estimator"]


def measure(job: str, timer: Timer, size: Size, folder: Path, **training: Any) -> Iterator[tuple[str, Cost]]:
    # A run is scored once, at its end: the metrics are timed apart, as `score`.
    settings = {"stream": size.stream, **size.shape, **training}
    if job in RUNS:
        strategy, model = RUNS[job]
        last = size.domains if timer is command else [size.domains]
        yield job, timer("run", strategy=strategy, model=model, score_at=last, out=folder / "run", **settings)
    elif job == "report":
        command("compare", strategy="naive", seeds=2, score_at=size.domains, out=folder, **settings)
        yield job, timer("report", folder)
    elif job == "files":
        apart(write, folder, size.stream, size.domains, size.latents, training["seed"])
        yield "fit", timer("fit", folder / "all.csv", domain="site", out=folder / "model")
        yield "update", timer("update", folder / "model", folder / "next.csv")
        yield "transform", timer("transform", folder / "model", folder / "all.csv", out=folder / "latents.csv")
    elif timer is python and job == "score":
        yield job, apart(_score, size, training["seed"])
    elif timer is python:
        apart(write, folder, size.stream, size.domains, size.latents, training["seed"])
        yield from apart(_estimator, folder).items()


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
def main(jobs: tuple[str, ...], sizes: tuple[str, ...], interfaces: tuple[str, ...], **training: Any) -> None:
    row("job", "interface", *(size if size == "usual" else f"10 × {size}" for size in sizes))
    row(*["---"] * (2 + len(sizes)))
    for job in jobs or JOBS:
        for interface in interfaces:
            costs: dict[str, list[Cost]] = {}
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder:
                    for name, cost in measure(job, INTERFACES[interface], SIZES[size], Path(folder), **training):
                        costs.setdefault(name, []).append(cost)
            for name, cells in costs.items():
                row(f"`{name}`", interface, *cells)


if __name__ == "__main__":
    main()
