"""Judge the paper's claims from benchmarks/results, and redraw the manual's tables and figure.

python benchmarks/studies/reproduce.py

The rules for a verdict are `greater` and `within`, applied to 95% intervals over seeds.
"""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from pages import PICTURES, RESULTS, markdown, replace_block

from ccrl_avalanche.reports.figures import draw_curves, with_legend
from ccrl_avalanche.reports.problems import problems
from ccrl_avalanche.reports.results import load_results
from ccrl_avalanche.reports.statistics import Estimate
from ccrl_avalanche.reports.style import styles

TOLERANCE = 0.05
YES, NO, OPEN = "reproduced", "not reproduced", "undecided"
TABLE_1 = {
    2: {3: 0.782, 5: 0.868, 7: 0.890, 9: 0.880},
    3: {3: 0.781, 5: 0.835, 7: 0.836, 9: 0.834},
    4: {3: 0.830, 5: 0.861, 7: 0.838, 9: 0.868},
}


def greater(difference: Estimate) -> str:
    return YES if difference.low > 0 else NO if difference.high < 0 else OPEN


def within(difference: Estimate) -> str:
    if difference.low >= -TOLERANCE and difference.high <= TOLERANCE:
        return YES
    return NO if difference.low > TOLERANCE or difference.high < -TOLERANCE else OPEN


def load(name: str) -> pd.DataFrame:
    results = load_results(RESULTS / name)
    if results.failures:
        raise SystemExit(f"{name} has runs with no result")
    return results.table


def by_seed(table: pd.DataFrame, figure: str = "mcc", **where: Any) -> pd.Series:
    """A seed is the unit: its rows that match are averaged first. A list matches any of its values."""
    for column, wanted in where.items():
        table = table[table[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    return table.groupby("seed")[figure].mean()


def pair(table: pd.DataFrame, prefix: str = "", suffix: str = "", **where: Any) -> str:
    """Mean mcc / mcc_within."""
    means = (by_seed(table, f"{prefix}{score}{suffix}", **where).mean() for score in ("mcc", "mcc_within"))
    return " / ".join(f"{mean:.3f}" for mean in means)


def figure4() -> list[list[list[str]]]:
    table, flow = load("figure4"), load("figure4-flow")
    beats, comparable = [], []
    for (stream, latents), rows in table.groupby(["stream", "latents"]):
        counts = sorted(set(rows[rows["strategy"] == "joint"]["domain"]))
        naive, gem, joint = (by_seed(rows, strategy=name, domain=counts) for name in ("naive", "gem", "joint"))
        shown = {name: pair(rows, strategy=name, domain=counts) for name in ("naive", "gem", "joint")}
        beside = [pair(rows, "floor_", domain=counts), pair(flow, stream=stream, latents=latents, domain=counts)]
        name = f"`{stream}`, {latents} latents"
        gain, gap = Estimate.of(gem - naive), Estimate.of(gem - joint)
        beats.append([name, shown["gem"], shown["naive"], f"{gain:+.3f}", *beside, greater(gain)])
        comparable.append([name, shown["gem"], shown["joint"], f"{gap:+.3f}", *beside, within(gap)])
    return [
        [["data", "GEM", rival, f"GEM − {rival}, `mcc`", "floor", "flow", "verdict"], *rows]
        for rival, rows in (("naive", beats), ("joint", comparable))
    ]


def figure5a() -> list[list[str]]:
    table, flow = load("figure5a"), load("figure5a-flow")
    rows = [["claim", "GEM before", "GEM after", "change in `mcc`", "floor", "flow before", "flow after", "verdict"]]
    for claim, before, after, rule in (
        ("rises from 1 domain to 9", 1, 9, greater),
        ("level from 9 to 15", 9, 15, within),
    ):
        change = Estimate.of(by_seed(table, domain=after) - by_seed(table, domain=before))
        ours, theirs = ([pair(source, domain=count) for count in (before, after)] for source in (table, flow))
        rows.append([claim, *ours, f"{change:+.3f}", pair(table, "floor_"), *theirs, rule(change)])
    return rows


def figure5b() -> list[list[str]]:
    table, flow = load("figure5b"), load("figure5b-flow")
    one: dict[str, Any] = {"suffix": "_latent_1", "domain": 3}
    gem, joint = (by_seed(table, "mcc_latent_1", strategy=name, domain=3) for name in ("gem", "joint"))
    lead = Estimate.of(gem - joint)
    ours = [pair(table, strategy=name, **one) for name in ("gem", "joint")]
    beside = [pair(table, "floor_", **one), pair(flow, **one)]
    header = ["paper: GEM, joint", "GEM", "joint", "GEM − joint, `mcc`", "floor", "flow", "verdict"]
    return [header, ["0.785, 0.68", *ours, f"{lead:+.3f}", *beside, greater(lead)]]


def table1() -> tuple[list[list[str]], list[list[str]]]:
    table, flow = (load(name).replace({"model_changing": {"": "2"}}) for name in ("table1", "table1-flow"))
    values = [["assumed n_s", "T", "paper", "GEM `mcc`", "GEM `mcc_within`", "floor", "flow", "verdict"]]
    for assumed, published in TABLE_1.items():
        for count, number in published.items():
            where: dict[str, Any] = {"model_changing": str(assumed), "domain": count}
            ours, inside = (by_seed(table, score, **where) for score in ("mcc", "mcc_within"))
            cells = [Estimate.of(ours), Estimate.of(inside), pair(table, "floor_", **where), pair(flow, **where)]
            values.append([*map(str, (assumed, count, f"{number:.3f}", *cells)), within(Estimate.of(ours - number))])
    falls = [["assumed n_s", "paper's fall", "GEM's fall in `mcc`", "flow's fall in `mcc`", "verdict"]]
    for assumed in (3, 4):
        fall, flow_fall = (
            Estimate.of(
                by_seed(t, model_changing="2", domain=[3, 5, 7, 9])
                - by_seed(t, model_changing=str(assumed), domain=[3, 5, 7, 9])
            )
            for t in (table, flow)
        )
        paper = (sum(TABLE_1[2].values()) - sum(TABLE_1[assumed].values())) / 4
        falls.append([str(assumed), f"{paper:+.3f}", f"{fall:+.3f}", f"{flow_fall:+.3f}", greater(fall)])
    return values, falls


def draw(path: Path) -> None:
    found = problems(pd.concat([load("figure4"), load("figure4-flow")]))
    figure = Figure((12, 5.6), layout="constrained")
    looks = styles(sorted(method.name for method in found[0].methods))
    for column, problem in zip(figure.subplots(2, len(found), sharey="row", sharex="col").T, found, strict=True):
        for axes, score in zip(column, ("mcc", "mcc_within"), strict=True):
            draw_curves(axes, problem, score, looks)
            axes.label_outer()
        column[0].set_title(problem.name.rpartition(",")[0], fontsize="medium")
    with_legend(figure, found[0], looks).savefig(path, dpi=110)


def main() -> None:
    tables = dict(zip(("beats-naive", "near-joint"), figure4(), strict=True))
    tables |= dict(zip(("table1", "table1-fall"), table1(), strict=True))
    for name, table in (tables | {"figure5a": figure5a(), "figure5b": figure5b()}).items():
        replace_block("results/reproduction.md", name, markdown(table))
    draw(PICTURES / "figure4.png")


if __name__ == "__main__":
    main()
