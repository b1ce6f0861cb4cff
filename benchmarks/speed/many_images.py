"""Time `fit` and `transform` on folders of 20,000 PNG files of 64 × 64 colour pixels, and score the result.

python benchmarks/speed/many_images.py [IMAGES A DOMAIN] [OPTION OF FIT...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ccrl_avalanche.evaluation.scores import recovery
from ccrl_benchmarks.sprites import Sprites

DOMAINS, TEST_ROWS = 10, 100


def timed(*arguments: object) -> None:
    """The peak is the largest of any command so far."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([Path(sys.executable).with_name("ccrl-bench"), *map(str, arguments)], check=True)
    used, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    cpu = used.ru_utime + used.ru_stime - before.ru_utime - before.ru_stime
    print(f"{arguments[0]}: {seconds:.0f} s, {cpu:.0f} CPU seconds, peak {used.ru_maxrss / 1e6:.2f} GB", flush=True)


def main(rows: str = "2000", *options: str) -> None:
    stream, causes = Sprites(latents=4, seed=0, pixels=64, rows=int(rows), test_rows=TEST_ROWS), []
    with tempfile.TemporaryDirectory() as name:
        for u in range(DOMAINS):
            domain = stream.domain(u)
            causes.append(domain.test.changing)
            for side, x in (("train", domain.train.x), ("test", domain.test.x)):
                (folder := Path(name, side, str(u))).mkdir(parents=True)
                for number, row in enumerate(np.rint(255 * x.clip(0, 1)).astype(np.uint8)):
                    Image.fromarray(row.reshape(64, 64, 3)).save(folder / f"{number}.png", compress_level=1)
        model, out = Path(name, "model"), Path(name, "latents.csv")
        timed("fit", Path(name, "train"), "--out", model, *options)
        timed("transform", model, Path(name, "test"), "--out", out)
        latents = pd.read_csv(out).filter(like="changing").to_numpy()
    found = recovery(latents, np.concatenate(causes), np.arange(DOMAINS).repeat(TEST_ROWS))
    print(f"mcc_within: {found.within.mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
