"""Time `--help`, and a comparison of eight runs with one job, with two, and again when it is finished.

python benchmarks/speed/parallel.py
"""

import tempfile

from commands import command, row

GRID = ["compare", "--strategy=naive", "--stream=mixed_gauss", "--seeds=8"]


def main() -> None:
    row("--help", command("--help"))
    with tempfile.TemporaryDirectory() as scratch:
        one, two = (command(*GRID, jobs=jobs, out=f"{scratch}/{jobs}") for jobs in (1, 2))
        row("one job", one)
        row("two jobs", two, f"{one.seconds / two.seconds:.2f} times as fast")
        row("repeated", command(*GRID, out=f"{scratch}/2"))


if __name__ == "__main__":
    main()
