"""The tidy table as problems, each with the methods that were tried on its data."""

import textwrap
from dataclasses import dataclass, replace
from itertools import combinations

import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.reports.results import SETTINGS
from ccrl_avalanche.reports.statistics import Estimate, holm
from ccrl_avalanche.runs.settings import FILES, Settings

DATA = ["stream", "latents", "changing", "domains", "score_domains", "data_seed", "order_seed", *FILES]
"""Methods are compared, seed by seed, only where these agree."""
SCORES = ("mcc_within", "mcc")


@dataclass(frozen=True)
class Method:
    name: str
    is_bound: bool
    rows: pd.DataFrame

    def final(self, figure: str) -> pd.Series:
        """By seed, after the last domain."""
        last = self.rows[self.rows["domain"] == self.rows["domain"].max()].set_index("seed")
        return last[figure] if figure in last else pd.Series(index=last.index, dtype=float)

    def estimate(self, figure: str) -> Estimate:
        return Estimate.of(self.final(figure))

    def gain(self, score: str) -> Estimate:
        """Over the floor of the same seeds."""
        return Estimate.of(self.final(score) - self.final(f"floor_{score}"))

    def curve(self, figure: str) -> dict[int, Estimate]:
        return {int(domain): Estimate.of(values) for domain, values in self.rows.groupby("domain")[figure]}

    @property
    def label(self) -> str:
        return f"{self.name} (bound)" if self.is_bound else self.name


@dataclass(frozen=True)
class Difference:
    ahead: Method
    behind: Method
    estimate: Estimate
    clear: bool


@dataclass(frozen=True)
class Problem:
    name: str
    changing: int
    ranked_by: str
    methods: list[Method]
    """The best first."""
    everything: Method
    """One row for each seed and domain count, for figures that depend on the data alone."""

    @property
    def has_truth(self) -> bool:
        return self.ranked_by != "loss"

    def differences(self) -> list[Difference]:
        pairs = list(combinations(self.methods, 2))
        estimates = [Estimate.of(a.final(self.ranked_by) - b.final(self.ranked_by)) for a, b in pairs]
        verdicts = holm([estimate.p for estimate in estimates])
        found = []
        for (a, b), estimate, clear in zip(pairs, estimates, verdicts, strict=True):
            if estimate.mean * (1 if self.has_truth else -1) < 0:  # on the seeds that both finished, b leads
                a, b, estimate = b, a, replace(estimate, mean=-estimate.mean)
            found.append(Difference(a, b, estimate, clear))
        return found


def problems(table: pd.DataFrame, latent: int | None = None) -> list[Problem]:
    """With `latent`, the scores are those of that true latent alone."""
    if latent is not None and len(table):
        if f"mcc_latent_{latent}" not in table:
            raise InputError(f"no run has a changing latent {latent}")
        scores = [f"{prefix}{score}" for prefix in ("", "floor_") for score in SCORES]
        table = table.assign(**{score: table[f"{score}_latent_{latent}"] for score in scores})
        table = table.drop(columns=table.filter(regex="^(all_latents|label_only)_").columns)
    found = []
    for _, rows in table.groupby(DATA, sort=False):
        if "mcc" in rows and rows["mcc"].notna().any():
            found.append(_problem(rows, "mcc_within", []))
        else:  # losses of different models are on different scales
            model = ["model", "model_changing"]
            found += [_problem(same, "loss", model) for _, same in rows.groupby(model, sort=False)]
    return found


def _problem(rows: pd.DataFrame, ranked_by: str, also_named: list[str]) -> Problem:
    first = rows.iloc[0]
    source = textwrap.shorten(first["data"], 90, placeholder=" …") if first["data"] else first["stream"]
    latents = f"{first['changing']} of {first['latents']} latents change, " if ranked_by != "loss" else ""
    others = [
        f"{key}={first[key]}" for key in [*DATA[4:], *also_named] if first[key] and key not in ("data", "columns")
    ]
    name = ", ".join([f"{source}: {latents}{first['domains']} domains", *others])
    varying = [key for key in SETTINGS if key not in (*DATA, "strategy") and _varies(rows[key])]
    methods = []
    for _, own in rows.groupby(["strategy", *varying], sort=False):
        # Runs that differ only in when they were scored are one run, and must count once.
        own, head = own.drop_duplicates(["seed", "domain"]), own.iloc[0]
        parts = [head[key] if key == "model" else f"{key}={head[key]}" for key in varying if head[key]]
        methods.append(Method(", ".join([head["strategy"], *parts]), head["reads"] == "everything", own))
    methods.sort(key=lambda method: method.estimate(ranked_by).mean, reverse=ranked_by != "loss")
    everything = Method("", False, rows.drop_duplicates(["seed", "domain"]))
    return Problem(name, int(first["changing"]), ranked_by, methods, everything)


def _varies(setting: pd.Series) -> bool:
    """An empty cell is a value where the setting may be left out. Elsewhere it marks a run that did not use it."""
    may_be_left_out = Settings.model_fields[str(setting.name)].default is None
    return (setting if may_be_left_out else setting[setting != ""]).nunique() > 1
