"""Fill the docs' table of every feature's cost from benchmarks/results/survey.csv, which survey.py writes.

python benchmarks/studies/survey_table.py
"""

import pandas as pd
from pages import RESULTS, markdown, replace_block

SIZES = {"usual": "usual size", "rows": "10 × rows", "domains": "10 × domains", "latents": "10 × latents"}
INTERFACES = ["python", "command"]


def cell(rows: pd.DataFrame) -> str:
    """Seconds from Python and from the command line, then the larger peak."""
    if rows.empty:
        return ""
    seconds = rows.set_index("interface")["seconds"].reindex(INTERFACES).dropna()
    shown = [f"{value:.{2 if value < 1 else 1 if value < 100 else 0}f}" for value in seconds]
    return f"{' / '.join(shown)} ({rows['gb'].max():.1f})"


def growth(rows: pd.DataFrame, figure: str) -> str:
    """With ten times the rows, in the worse interface."""
    by_size = rows.pivot(index="interface", columns="size", values=figure)
    ratio = (by_size["rows"] / by_size["usual"]).max()
    return "" if pd.isna(ratio) else f"{ratio:.1f}"


def main() -> None:
    table = [["job", *SIZES.values(), "growth with rows", "of training alone"]]
    for job, rows in pd.read_csv(RESULTS / "survey.csv").groupby("job", sort=False):
        cells = [cell(rows[rows["size"] == size]) for size in SIZES]
        table.append([f"`{job}`", *cells, growth(rows, "seconds"), growth(rows, "train_seconds")])
    replace_block("speed.md", "survey", markdown(table))


if __name__ == "__main__":
    main()
