"""Judge the paper's claims from benchmarks/results, and redraw the manual's tables and figure.

python benchmarks/studies/reproduce.py

The rules for a verdict are `greater` and `within`, applied to 95% intervals over seeds.
"""

from collections.abc import Iterator
from itertools import product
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


def each_model(suite: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Seeds from an earlier release add their `mcc`, but not their `mcc_within`, which had other pairs."""
    table = load(suite)
    if (RESULTS / f"{suite}-first-seeds").exists():
        first = load(f"{suite}-first-seeds")
        first = first[~first["seed"].isin(table["seed"])]  # a seed that was run again counts once
        table = pd.concat([first.drop(columns=list(first.filter(like="mcc_within"))), table], ignore_index=True)
    yield "VAE", table
    yield "flow", load(f"{suite}-flow")


def figure4() -> list[list[list[str]]]:
    beats, comparable = [], []
    for model, table in each_model("figure4"):
        for (stream, latents), rows in table.groupby(["stream", "latents"]):
            counts = sorted(set(rows[rows["strategy"] == "joint"]["domain"]))
            naive, gem, joint = (by_seed(rows, strategy=name, domain=counts) for name in ("naive", "gem", "joint"))
            shown = {name: pair(rows, strategy=name, domain=counts) for name in ("naive", "gem", "joint")}
            about, floor = [model, f"`{stream}`, {latents} latents", shown["gem"]], pair(rows, "floor_", domain=counts)
            gain, gap = Estimate.of(gem - naive), Estimate.of(gem - joint)
            beats.append([*about, shown["naive"], f"{gain:+.3f}", floor, greater(gain)])
            comparable.append([*about, shown["joint"], f"{gap:+.3f}", floor, within(gap)])
    return [
        [["model", "data", "GEM", rival, f"GEM − {rival}, `mcc`", "floor", "verdict"], *rows]
        for rival, rows in (("naive", beats), ("joint", comparable))
    ]


def figure5a() -> list[list[str]]:
    rows = [["model", "claim", "GEM before", "GEM after", "change in `mcc`", "floor", "verdict"]]
    for model, table in each_model("figure5a"):
        for claim, before, after, rule in (
            ("rises from 1 domain to 9", 1, 9, greater),
            ("level from 9 to 15", 9, 15, within),
        ):
            change = Estimate.of(by_seed(table, domain=after) - by_seed(table, domain=before))
            scores = (pair(table, domain=count) for count in (before, after))
            rows.append([model, claim, *scores, f"{change:+.3f}", pair(table, "floor_"), rule(change)])
    return rows


def figure5b() -> list[list[str]]:
    rows = [["model", "GEM", "joint", "GEM − joint, `mcc`", "floor", "verdict"]]
    one: dict[str, Any] = {"suffix": "_latent_1", "domain": 3}
    for model, table in each_model("figure5b"):
        gem, joint = (by_seed(table, "mcc_latent_1", strategy=name, domain=3) for name in ("gem", "joint"))
        lead, scores = Estimate.of(gem - joint), (pair(table, strategy=name, **one) for name in ("gem", "joint"))
        rows.append([model, *scores, f"{lead:+.3f}", pair(table, "floor_", **one), greater(lead)])
    return rows


def table1() -> tuple[list[list[str]], list[list[str]]]:
    """The published values are the VAE's, so the flow is shown beside them with no verdict."""
    tables = {model: table.replace({"model_changing": {"": "2"}}) for model, table in each_model("table1")}
    vae, flow = tables.values()
    values = [["assumed n_s", "T", "paper", "VAE `mcc`", "VAE `mcc_within`", "floor", "flow", "verdict"]]
    for assumed, published in TABLE_1.items():
        for count, number in published.items():
            where: dict[str, Any] = {"model_changing": str(assumed), "domain": count}
            ours, inside = (by_seed(vae, score, **where) for score in ("mcc", "mcc_within"))
            cells = [Estimate.of(ours), Estimate.of(inside), pair(vae, "floor_", **where), pair(flow, **where)]
            values.append([*map(str, (assumed, count, f"{number:.3f}", *cells)), within(Estimate.of(ours - number))])
    falls = [["model", "assumed n_s", "paper's fall", "GEM's fall in `mcc`", "verdict"]]
    for (model, table), assumed in product(tables.items(), (3, 4)):
        right, wrong = (by_seed(table, model_changing=str(n), domain=[3, 5, 7, 9]) for n in (2, assumed))
        paper, fall = (sum(TABLE_1[2].values()) - sum(TABLE_1[assumed].values())) / 4, Estimate.of(right - wrong)
        falls.append([model, str(assumed), f"{paper:+.3f}", f"{fall:+.3f}", greater(fall)])
    return values, falls


def draw(path: Path) -> None:
    figure = Figure((12, 10.5), layout="constrained")
    halves = figure.add_gridspec(2, 1)
    for place, (model, suite) in enumerate((("VAE", "figure4"), ("flow", "figure4-flow"))):
        part = figure.add_subfigure(halves[place])
        found = sorted(problems(load(suite)), key=lambda problem: problem.name)
        part.suptitle(f"The {model}", fontweight="bold")
        looks = styles(sorted(method.name for method in found[0].methods))
        for column, problem in zip(part.subplots(2, len(found), sharey="row", sharex="col").T, found, strict=True):
            for axes, score in zip(column, ("mcc", "mcc_within"), strict=True):
                draw_curves(axes, problem, score, looks)
                axes.label_outer()
            column[0].set_title(problem.name.rpartition(",")[0], fontsize="medium")
    with_legend(figure, found[0], looks).savefig(path, dpi=100)


def main() -> None:
    tables = dict(zip(("beats-naive", "near-joint"), figure4(), strict=True))
    tables |= dict(zip(("table1", "table1-fall"), table1(), strict=True))
    for name, table in (tables | {"figure5a": figure5a(), "figure5b": figure5b()}).items():
        replace_block("results/reproduction.md", name, markdown(table))
    draw(PICTURES / "figure4.png")


if __name__ == "__main__":
    main()
