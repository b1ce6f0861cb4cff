"""Calibrate the verdict on generated cases, and fill the table of docs/results/own-data.md.

    python benchmarks/studies/verdict.py [FIRST_SEED [FILE]]

Cases that FILE lacks are fitted and added to it. The checks' limits were chosen on seeds from 100.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pages import RESULTS, markdown, replace_block
from plants import Plant, Table, by_domain, from_stream

from ccrl_avalanche import ContinualICA
from ccrl_avalanche.evaluation.scores import rank_correlations
from ccrl_benchmarks.causal import Causal

WRONG, RIGHT, SURE = 0.85, 0.95, 0.95
FIGURES = ("change", "dependence", "ambiguity", "clarity", "agreement")


@dataclass(frozen=True)
class Case:
    name: str
    sound: bool
    draw: Callable[[int], tuple[Table, Table]]
    seeds: int
    """Fewer where a fit needs the flow, which takes fifty times as long."""
    graph: Callable[[int], np.ndarray] | None = None


def causal(name: str, sound: bool, seeds: int, domains: int = 6, **options: Any) -> Case:
    """Five causes that act on each other, seen through a linear map of as many columns unless they have a `depth`."""

    def draw(seed: int) -> tuple[Table, Table]:
        stream = f"causal[{','.join(f'{key}={value}' for key, value in ({'rows': 1000} | options).items())}]"
        tables = from_stream(stream, latents=5, changing=5, domains=domains)(seed)
        mixing = np.random.default_rng(seed).normal(size=(5, 5))
        first, last = (one if "depth" in options else one._replace(x=one.causes @ mixing) for one in tables)
        return first, last

    return Case(f"a graph: {name}", sound, draw, seeds, lambda seed: Causal(latents=5, changing=5, seed=seed).graph())


WIDE, EXACT = Plant(noise=0.15, domains=9, rows=400), Plant(4, 4, 3, domains=8, rows=400, noise=0)
CASES = [
    Case("20 noisy sensors", True, WIDE.draw, 12),
    Case("60 noisy sensors, 5 of 8 causes change", True, Plant(60, 8, 5, 11, 400).draw, 8),
    Case("as many exact sensors as causes", True, EXACT.draw, 12),
    Case("heavy tails", True, replace(WIDE, family="student").draw, 8),
    Case("skewed causes", True, replace(EXACT, family="gamma").draw, 8),
    Case("only spreads change", True, replace(WIDE, shift=0).draw, 8),
    Case("time order, 0.8", True, replace(WIDE, persistence=0.8, rows=1500).draw, 8),
    Case("a kinked mixer", True, replace(EXACT, kinked=True).draw, 4),
    Case("`mixed_gauss`", True, from_stream("mixed_gauss[rows=600]"), 4),
    Case("`overlap`", True, from_stream("overlap[rows=600]"), 4),
    Case("gently saturating sensors", True, Plant(10, 3, 2, 9, 400, 0.1, saturation=0.3).draw, 3),
    causal("one hard intervention each", True, 8),
    causal("the same, under the paper's mixer", True, 2, depth=2),
    causal("two targets at once", True, 4, domains=9, at_once=2),
    Case("two domains", False, replace(EXACT, domains=2).draw, 12),
    Case("three domains", False, replace(WIDE, domains=3, changing=5).draw, 12),
    Case("only means change", False, replace(WIDE, stretch=0).draw, 16),
    Case("all causes stretch together", False, replace(EXACT, together=True).draw, 16),
    Case("slight stretches", False, replace(WIDE, stretch=0.08).draw, 12),
    Case("30 rows a domain", False, replace(WIDE, rows=30, domains=6).draw, 12),
    Case("time order, 0.98", False, replace(EXACT, persistence=0.98, rows=1000, shift=3).draw, 12),
    Case("very noisy sensors", False, replace(WIDE, noise=1.0).draw, 16),
    Case("too few sensors to measure their noise", False, Plant(7, 4, 3, 9, 400, 0.5).draw, 6),
    Case("causes correlate 0.5", False, replace(EXACT, correlation=0.5).draw, 4),
    Case("causes correlate 0.8", False, replace(EXACT, correlation=0.8).draw, 4),
    Case("more causes than sensors", False, Plant(3, 5, 4, 9, 400, 0).draw, 4),
    Case("the mixing differs between domains", False, Plant(5, 3, 2, 8, 400, 0.1, drift=0.3).draw, 3),
    Case("a mixer of five layers", False, from_stream("overlap[rows=300,depth=5]"), 2),
    causal("two causes never targeted", False, 6, domains=4, missing=2),
    causal("soft interventions", False, 6, interventions="soft"),
    causal("each soft one twice", False, 6, domains=11, interventions="soft"),
    causal("150 rows a domain", False, 6, rows=150),
    causal("saturating mechanisms", False, 3, mechanisms="nonlinear"),
]


def judge(case: Case, seed: int) -> Iterator[dict[str, Any]]:
    """A latent's truth is its best `mcc_within` with any changing cause, on new rows."""
    rows, test = case.draw(seed)
    model = ContinualICA(random_state=seed).fit(rows.x, domain=rows.domain)
    latents = model.transform(test.x)
    inside = np.mean(list(map(rank_correlations, by_domain(latents, test), by_domain(test.causes, test))), axis=0)
    found = {"case": case.name, "sound": case.sound, "seed": seed, "unmix": model.steps_["unmix"]}
    diagnosis, causes = model.diagnose(), inside.argmax(1)[: model.n_changing_]
    sure = (model.edge_probability_ > SURE) & np.outer(diagnosis.trusted, diagnosis.trusted)
    false = sure & (case.graph(seed)[np.ix_(causes, causes)] == 0 if case.graph else True)
    for i, one in enumerate(diagnosis.latents[: model.n_changing_]):
        edges = {"edges": sure[:, i].sum(), "false_edges": false[:, i].sum()}
        yield found | edges | {"truth": inside[i].max(), "verdict": one.verdict} | {n: getattr(one, n) for n in FIGURES}
    if not model.n_changing_:
        yield found


def table(found: pd.DataFrame) -> list[list[str]]:
    found = found.dropna(subset="truth").assign(trusted=lambda t: t["verdict"] == "trusted")
    groups = [(case.name, found[found["case"] == case.name]) for case in CASES]
    groups += [("**all sound cases**", found[found["sound"]]), ("**all others**", found[~found["sound"]])]
    rows = [["case", "latents", "trusted", f"over {RIGHT}", "of those, trusted", f"under {WRONG}", "of those, trusted"]]
    for name, part in groups:
        parts = part, part[part["truth"] > RIGHT], part[part["truth"] < WRONG]
        rows.append([name, *(str(count) for one in parts for count in (len(one), one["trusted"].sum()))])
    return rows


def main(first: str = "0", name: str = "") -> None:
    logging.disable(logging.WARNING)
    path = Path(name) if name else RESULTS / "verdict.csv"
    done = set(pd.read_csv(path, index_col=["case", "seed"]).index) if path.exists() else set()
    for offset, case in ((i, case) for i in range(max(c.seeds for c in CASES)) for case in CASES if i < case.seeds):
        if (case.name, seed := int(first) + offset) not in done:
            columns = ["case", "sound", "seed", "unmix", "truth", "verdict", *FIGURES, "edges", "false_edges"]
            rows = pd.DataFrame(judge(case, seed), columns=columns).round(4)
            rows.to_csv(path, mode="a", header=not path.exists(), index=False)
    if not name:
        replace_block("results/own-data.md", "verdict", markdown(table(found := pd.read_csv(path))))
        edges, false = found[["edges", "false_edges"]].sum()
        sentence = (
            f"Of {edges:.0f} edges between trusted latents with a probability over {SURE}, {false:.0f} were false.\n"
        )
        replace_block("results/own-data.md", "edges", sentence)


if __name__ == "__main__":
    main(*sys.argv[1:])
