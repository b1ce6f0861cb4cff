"""Time the commands for users' data on a CSV file of 50 columns in 20 domains.

python benchmarks/speed/large_table.py [ROWS] [STREAM_OPTIONS]
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from commands import timed

from ccrl_avalanche.data.stream import pool
from ccrl_avalanche.experiments.job import load_stream

DOMAINS = 20


def write(folder: Path, rows: int, options: str) -> None:
    stream = f"mixed_gauss[rows={rows // DOMAINS},observations=50,{options}]"
    domains = load_stream(stream, latents=8, changing=4, domains=DOMAINS + 1)
    for name, chosen, first in (("all", domains[:DOMAINS], 0), ("next", domains[DOMAINS:], DOMAINS)):
        train, site = pool([domain.train for domain in chosen])
        columns = {f"sensor {i}": column.astype("float32") for i, column in enumerate(train.x.T)}
        pyarrow.csv.write_csv(pa.table(columns | {"site": first + site}), folder / f"{name}.csv")


def main(rows: str = "1000000", options: str = "noise=0.05") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), Path(scratch, "model")
        with ProcessPoolExecutor(1) as other:  # a command would inherit this process's peak memory
            other.submit(write, folder, int(rows), options).result()
        timed("fit", "fit", folder / "all.csv", "--domain=site", f"--out={model}")
        timed("transform", "transform", model, folder / "all.csv", f"--out={folder}/latents.csv")
        timed("update", "update", model, folder / "next.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
