"""Choose each strategy's default setting with the same budget, and write strategies/tuned.toml.

python benchmarks/studies/tune.py OUT [JOBS]
"""

import sys
from pathlib import Path

from ccrl_avalanche.sweeps.comparison import compare

SEEDS, DOMAINS = [100, 101, 102], 5
CANDIDATES: dict[tuple[str, str], list[float]] = {
    ("agem", "batch"): [32, 128, 256, 512],
    ("der", "strength"): [0.001, 0.01, 0.1, 1],
    ("ewc", "strength"): [0.1, 1, 10, 100],
    ("gdumb", "passes"): [1, 4, 16, 32],
    ("generative_replay", "ratio"): [0.25, 0.5, 1, 3],
    ("lwf", "strength"): [0.01, 0.1, 1, 10],
    ("mas", "strength"): [0.001, 0.01, 0.1, 1],
    ("replay", "ratio"): [0.25, 0.5, 1, 3],
    ("si", "strength"): [0.01, 0.1, 1, 10],
}
HEADER = f"""\
# Written by: python benchmarks/studies/tune.py runs/tuning
# Each value has the best mean mcc_within of four candidates, with the paper's VAE on mixed_gauss,
# {DOMAINS} domains, seeds {SEEDS}. The comments give every candidate's mean.
"""


def main(out: str, jobs: str | None = None) -> None:
    specs = {key: {value: f"{key[0]}[{key[1]}={value}]" for value in values} for key, values in CANDIDATES.items()}
    results = compare(
        strategy=[spec for by_value in specs.values() for spec in by_value.values()],
        stream="mixed_gauss",
        domains=DOMAINS,
        score_at=[DOMAINS],
        seeds=SEEDS,
        jobs=int(jobs) if jobs else None,
        out=out,
    )
    if results.failures:
        sys.exit(f"nothing was chosen, because runs failed: {results.failures}")
    means = results.table.groupby("strategy")["mcc_within"].mean()
    lines = []
    for (strategy, option), by_value in specs.items():
        scores = {value: means[spec] for value, spec in by_value.items()}
        tried = ", ".join(f"{value}: {score:.3f}" for value, score in scores.items())
        lines.append(f"{strategy}.{option} = {max(scores, key=scores.__getitem__)}  # {tried}\n")
    (Path(__file__).parents[2] / "strategies" / "tuned.toml").write_text(HEADER + "".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
