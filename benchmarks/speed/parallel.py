"""Time a comparison of eight runs with one job, with two, and again when it is finished.

python benchmarks/speed/parallel.py
"""

import tempfile

from commands import timed

GRID = ["compare", "--strategy=naive", "--stream=mixed_gauss", "--seeds=8"]


def main() -> None:
    timed("--help", "--help")
    with tempfile.TemporaryDirectory() as scratch:
        one, two = (timed(f"{jobs} at once", *GRID, f"--jobs={jobs}", f"--out={scratch}/{jobs}") for jobs in (1, 2))
        timed("repeated", *GRID, f"--out={scratch}/2")
    print(f"Two jobs are {one / two:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
