"""Time our strategies beside the stock baseline, one after the other, each in a new process.

python benchmarks/speed/side_by_side.py [gem naive agem ewc replay refit] [--cold] [--epochs N]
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

# The same memory, batch sizes and rows behind the Fisher as in stock.PLUGINS.
OURS = {
    "gem": ("gem", "vae"),
    "naive": ("naive", "vae"),
    "agem": ("agem[batch=256]", "vae"),
    "ewc": ("ewc[strength=1,rows=10000]", "vae"),
    "replay": ("replay[budget=total,memory=2048,ratio=1]", "vae"),
    "refit": ("refit", "flow"),
}


def time_stock(name: str, threads: int, **settings: int) -> dict[str, float]:
    import stock
    import torch

    torch.set_num_threads(threads)
    return stock.train(name, **settings)


def time_ours(name: str, cold: bool, **settings: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        if cold:
            os.environ.update(XDG_CACHE_HOME=f"{scratch}/cache", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor")
        from ccrl_avalanche.experiments.runner import run
        from ccrl_avalanche.training.checkpoint import load_state

        start = time.perf_counter()
        strategy, model = OURS[name]
        result = run(strategy, "mixed_gauss", model, out=f"{scratch}/run", progress=False, **settings)
        whole = time.perf_counter() - start
        clock = load_state(result.folder / "checkpoint.safetensors", result.model)["training"]["clock"]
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
@click.option("--cold", is_flag=True, help="Start with no compiled kernels.")
@click.option("--stock-threads", default=2, show_default=True, help="Ours uses one.")
@click.option("--epochs", default=50, show_default=True)
@click.option("--domains", default=9, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(names: tuple[str, ...], cold: bool, stock_threads: int, **settings: int) -> None:
    print("| strategy | stock s | our s | ratio | compiling s | ratio with it | all else s | peak GB | steps |")
    print("| --- " * 9 + "|")
    baselines: dict[str, dict[str, float]] = {}
    for name in names or OURS:
        rival = "gem" if name == "refit" else name
        if rival not in baselines:
            baselines[rival] = alone(time_stock, rival, stock_threads, **settings)
        stock, ours = baselines[rival], alone(time_ours, name, cold, **settings)
        ratios = stock["seconds"] / ours["seconds"], stock["seconds"] / (ours["seconds"] + ours["compiling"])
        print(
            f"| {name} | {stock['seconds']:.1f} | {ours['seconds']:.1f} | {ratios[0]:.1f} | {ours['compiling']:.1f} "
            f"| {ratios[1]:.1f} | {ours['rest']:.1f} | {ours['gb']:.2f} | {stock['steps']} and {ours['steps']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
