"""Time GEM's step in the 9th and the 90th domain of one run, and give that run's peak memory.

python benchmarks/speed/many_domains.py [EPOCHS]
"""

import math
import sys
import tempfile

import pandas as pd
from commands import command, row

SCORED = [8, 9, 89, 90]
STEPS_AN_EPOCH = math.ceil(10_000 / 256)


def main(epochs: str = "2") -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = ["run", "--strategy=gem", "--stream=mixed_gauss", "--compile=on"]
        row("the whole run", command(*run, domains=90, epochs=epochs, score_at=SCORED, out=folder))
        seconds = pd.read_csv(f"{folder}/metrics.csv", index_col="domain").query("metric == 'train_seconds'")["value"]
    few, many = (1000 * seconds.diff()[count] / (int(epochs) * STEPS_AN_EPOCH) for count in (9, 90))
    row("a step", f"{few:.1f} ms and {many:.1f} ms", f"{many / few:.1f} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
