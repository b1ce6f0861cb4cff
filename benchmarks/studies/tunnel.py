"""Score the learner's defaults on the light tunnel, and fill the tables of docs/results/light-tunnel.md.

python benchmarks/studies/tunnel.py FOLDER
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pages import RESULTS, markdown, replace_block

from ccrl_avalanche import ContinualICA, Domain, pool, run, score
from ccrl_benchmarks.light_tunnel import DOMAINS, LATENTS, LightTunnel

SEEDS, CHANGING = range(2), len(LATENTS)
ALL = "all eleven"
CUTS = {ALL: "", "the reference and `mid`": "strong", "the reference and `strong`": "mid"}
"""Each cut of the files, with the kind that it leaves out."""


def fits(domains: Sequence[Domain]) -> Iterator[tuple[str, dict[str, Any]]]:
    fit, labels = pool([rows for domain in domains for rows in (domain.train, domain.validation)])
    test, test_labels = pool([domain.test for domain in domains])
    for seed in SEEDS:
        model = ContinualICA(CHANGING, random_state=seed).fit(fit.x, domain=labels // 2)
        yield "`fit`", score(model.transform(test.x)[:, :CHANGING], test.changing, test_labels)
        if model.structure_ != "independent":
            unmixed = model.learner_.representation.before("structure").encode(test.x)
            yield "`fit` without sparse shifts", score(unmixed[:, :CHANGING], test.changing, test_labels)
    yield "the raw sensors (the floor)", score(test.x, test.changing, test_labels)


def measure(folder: str) -> Iterator[dict[str, Any]]:
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            result = run("refit", f"light_tunnel[folder={folder}]", "flow", seed=seed, out=out, plots=False)
        yield {"files": ALL, "estimate": "a run of `refit`", **result}
    stream = LightTunnel(folder)
    for cut, left_out in CUTS.items():
        domains = [stream.domain(u) for u, name in enumerate(DOMAINS) if name.rpartition("_")[2] != left_out]
        yield from ({"files": cut, "estimate": estimate, **scores} for estimate, scores in fits(domains))


def main(folder: str) -> None:
    each = [f"mcc_within_latent_{i + 1}" for i in range(CHANGING)]
    found = pd.DataFrame(measure(folder))[["files", "estimate", "mcc", "mcc_within", *each]]
    found.round(4).to_csv(RESULTS / "tunnel.csv", index=False)
    scores = [["files", "estimate", "seeds", "`mcc`", "`mcc_within`", "worst seed's `mcc_within`"]]
    latents = [["estimate", *LATENTS]]
    for (cut, estimate), runs in found.groupby(["files", "estimate"], sort=False):
        figures = np.r_[runs[["mcc", "mcc_within"]].mean(), runs["mcc_within"].min()]
        scores.append([cut, estimate, str(len(runs)), *(f"{value:.3f}" for value in figures)])
        if cut == ALL:
            latents.append([estimate, *(f"{value:.2f}" for value in runs[each].mean())])
    replace_block("results/light-tunnel.md", "tunnel", markdown(scores))
    replace_block("results/light-tunnel.md", "latents", markdown(latents))


if __name__ == "__main__":
    main(*sys.argv[1:])
