"""Time the commands for users' data on a CSV file of 50 columns in 20 domains.

python benchmarks/speed/large_table.py [ROWS] [STREAM_OPTIONS]
"""

import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from commands import apart, command, row

from ccrl_avalanche.data.stream import pool
from ccrl_avalanche.runs.plan import load_stream

DOMAINS = 20


def write(folder: Path, stream: str, domains: int, latents: int, seed: int = 0) -> None:
    """`all.csv` holds these domains, and `next.csv` one more."""
    parts = load_stream(stream, latents=latents, changing=latents // 2, domains=domains + 1, seed=seed)
    for name, chosen, first in (("all", parts[:domains], 0), ("next", parts[domains:], domains)):
        train, site = pool([domain.train for domain in chosen])
        columns = {f"sensor {i}": column.astype("float32") for i, column in enumerate(train.x.T)}
        pyarrow.csv.write_csv(pa.table(columns | {"site": first + site}), folder / f"{name}.csv")


def main(rows: str = "1000000", options: str = "noise=0.05") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), Path(scratch, "model")
        apart(write, folder, f"mixed_gauss[rows={int(rows) // DOMAINS},observations=50,{options}]", DOMAINS, 8)
        row("fit", command("fit", folder / "all.csv", domain="site", out=model))
        row("transform", command("transform", model, folder / "all.csv", out=folder / "latents.csv"))
        row("update", command("update", model, folder / "next.csv"))


if __name__ == "__main__":
    main(*sys.argv[1:])
