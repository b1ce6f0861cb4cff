"""Time our strategies beside the stock baseline, one after the other, each in a new process.

python benchmarks/speed/side_by_side.py [NAME...] [--epochs N] [--domains N] [--latents N] [--seed N]
"""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click
from commands import row

# The stock rival, and our strategy with the same memory, batch sizes and rows behind the Fisher as in stock.PLUGINS.
OURS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "gem": ("gem", "gem", {}),
    "gem-one-core": ("gem", "gem", {"threads": 1}),
    "gem-uncompiled": ("gem", "gem", {"compile": "off"}),
    "refit": ("gem", "refit", {"model": "flow"}),
    "naive": ("naive", "naive", {}),
    "agem": ("agem", "agem[batch=256]", {}),
    "ewc": ("ewc", "ewc[strength=1,rows=10000]", {}),
    "replay": ("replay", "replay[budget=total,memory=2048,ratio=1]", {}),
}


def time_stock(name: str, threads: int, **settings: int) -> dict[str, float]:
    import stock
    import torch

    torch.set_num_threads(threads)
    return stock.train(name, **settings)


def time_ours(strategy: str, **settings: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        from ccrl_avalanche.common.state import load_state
        from ccrl_avalanche.runs.runner import run

        start = time.perf_counter()
        result = run(strategy, "mixed_gauss", out=f"{scratch}/run", progress=False, **settings)
        whole = time.perf_counter() - start
        clock = load_state(result.folder / "checkpoint.safetensors")["training"]["clock"]
    seconds, compiling = result["train_seconds"], result["compile_seconds"]
    return {
        "seconds": seconds,
        "steps": clock["train_iterations"],
        "compiling": compiling,
        "rest": whole - seconds - compiling,
    }


def _with_peak(function: Callable[..., dict[str, float]], *args: Any, **kwargs: Any) -> dict[str, float]:
    return function(*args, **kwargs) | {"gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def alone(*args: Any, **kwargs: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, *args, **kwargs).result()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(OURS)))
@click.option("--stock-threads", default=2, show_default=True)
@click.option("--epochs", default=50, show_default=True)
@click.option("--domains", default=9, show_default=True)
@click.option("--latents", default=4, show_default=True, help="Half of them change.")
@click.option("--seed", default=0, show_default=True)
def main(names: tuple[str, ...], stock_threads: int, **settings: int) -> None:
    """The cache starts empty, so the first row compiles. Every compiled row's cold figure adds that time."""
    cache = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    os.environ["XDG_CACHE_HOME"], settings["changing"] = cache, settings["latents"] // 2
    row("ours", "stock s", "our s", "times as fast", "cold", "compiling s", "all else s", "peak GB", "steps")
    row(*["---"] * 9)
    baselines: dict[str, dict[str, float]] = {}
    compiling = 0.0
    for label in names or OURS:
        rival, strategy, options = OURS[label]
        if rival not in baselines:
            baselines[rival] = alone(time_stock, rival, stock_threads, **settings)
        stock, ours = baselines[rival], alone(time_ours, strategy, **options, **settings)
        compiling = max(compiling, ours["compiling"])
        warm, cold = (stock["seconds"] / (ours["seconds"] + extra) for extra in (0, ours["compiling"] and compiling))
        figures = stock["seconds"], ours["seconds"], warm, cold, ours["compiling"], ours["rest"]
        row(label, *(f"{one:.1f}" for one in figures), f"{ours['gb']:.2f}", f"{stock['steps']} and {ours['steps']}")


if __name__ == "__main__":
    main()
