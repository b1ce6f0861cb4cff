"""Fill the docs' table of every feature's cost from benchmarks/results/survey.csv, which survey.py writes.

python benchmarks/studies/survey_table.py
"""

import pandas as pd
from pages import RESULTS, markdown, replace_block

SIZES = {"usual": "usual size", "rows": "10 × rows", "domains": "10 × domains", "latents": "10 × latents"}


def seconds(rows: pd.DataFrame, interface: str, size: str) -> float:
    return rows[(rows["interface"] == interface) & (rows["size"] == size)]["seconds"].mean()


def shown(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.{2 if abs(value) < 1 else 1 if value < 100 else 0}f}"


def growth(rows: pd.DataFrame, figure: str) -> str:
    """With ten times the rows, in the worse interface."""
    by_size = rows.pivot(index="interface", columns="size", values=figure)
    ratio = (by_size["rows"] / by_size["usual"]).max()
    return "" if pd.isna(ratio) else f"{ratio:.1f}"


def main() -> None:
    times = [["job", *SIZES.values()]]
    growths = [["job", "seconds that the command line adds", "peak GB", "growth with rows", "growth of training"]]
    for job, rows in pd.read_csv(RESULTS / "survey.csv").groupby("job", sort=False):
        times.append([f"`{job}`", *(shown(seconds(rows, "python", size)) for size in SIZES)])
        added = pd.Series([seconds(rows, "command", size) - seconds(rows, "python", size) for size in SIZES]).median()
        extras = shown(added), f"{rows['gb'].max():.1f}", growth(rows, "seconds"), growth(rows, "train_seconds")
        growths.append([f"`{job}`", *extras])
    replace_block("results/speed.md", "survey", markdown(times))
    replace_block("results/speed.md", "growth", markdown(growths))


if __name__ == "__main__":
    main()
