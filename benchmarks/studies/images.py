"""Measure `refit` on images, and fill the table of docs/results/images.md.

    python benchmarks/studies/images.py [STREAM...]

Runs that benchmarks/results/images.csv lacks are made and added to it. Delete the file to measure afresh.
"""

import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pages import RESULTS, markdown, replace_block

import ccrl_avalanche
from ccrl_benchmarks.images import Rendered, squash

TABLE, SEEDS = RESULTS / "images.csv", range(5)


@dataclass(kw_only=True)
class LitBall(Rendered):
    """A matt ball before a wall. The light's two angles and the wall's hue change, and the ball's size does not."""

    def images(self, z: np.ndarray) -> np.ndarray:
        turn, height, hue, size = squash(z).T[..., None, None]
        grid, radius = np.linspace(-1, 1, self.pixels), 0.65 + 0.2 * size
        across, up = grid / radius, -grid[:, None] / radius
        near = np.sqrt((1 - across**2 - up**2).clip(min=0))
        lit = (across * np.sin(turn) + near * np.cos(turn)) * np.cos(height) + up * np.sin(height)
        cover = (0.5 + (1 - np.hypot(across, up)) * radius * self.pixels / 2).clip(0, 1)[..., None]
        wall = 0.35 + 0.25 * np.cos(1.5 * hue[..., None] + np.array([0, 2.1, 4.2]))
        return cover * (0.1 + 0.85 * lit.clip(min=0))[..., None] + (1 - cover) * wall


STREAMS: dict[str, Any] = {"`sprites`": "sprites", "`tunnel_images`": "tunnel_images", "a lit ball": LitBall}


def measure(name: str, seed: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        run, start = ccrl_avalanche.run, time.process_time()
        result = run("refit", STREAMS[name], "flow", seed=seed, out=out, plots=False, progress=False)
    figures = {figure: result[figure] for figure in ("mcc_within", "floor_mcc_within")}
    found = {"autoencoder": "autoencoder_error" in result, "seconds": time.process_time() - start}
    return pd.DataFrame([{"stream": name, "seed": seed, **figures, **found}]).round(4)


def main(wanted: list[str]) -> None:
    for seed in SEEDS:
        for name in (name for name in STREAMS if not wanted or name.strip("`") in wanted):
            if not TABLE.exists() or (name, seed) not in pd.read_csv(TABLE, index_col=[0, 1]).index.tolist():
                measure(name, seed).to_csv(TABLE, mode="a", header=not TABLE.exists(), index=False)
    rows = [["stream", "`mcc_within`", "worst seed", "floor", "seeds with an autoencoder", "CPU seconds a seed"]]
    for name, runs in pd.read_csv(TABLE).groupby("stream", sort=False):
        scores = runs["mcc_within"].mean(), runs["mcc_within"].min(), runs["floor_mcc_within"].mean()
        chosen = f"{runs['autoencoder'].sum()} of {len(runs)}"
        rows.append([str(name), *(f"{one:.3f}" for one in scores), chosen, f"{runs['seconds'].mean():.0f}"])
    replace_block("results/images.md", "scores", markdown(rows))


if __name__ == "__main__":
    main(sys.argv[1:])
