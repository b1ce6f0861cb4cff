"""Score the defaults of `fit` on the light tunnel, and fill the table of docs/light-tunnel.md.

python benchmarks/studies/tunnel.py FOLDER
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from pages import markdown, replace_block

from ccrl_avalanche.data.stream import pool
from ccrl_avalanche.evaluation.scores import score
from ccrl_avalanche.ica.estimator import ContinualICA
from ccrl_benchmarks.light_tunnel import LATENTS, LightTunnel

SEEDS, CHANGING = range(5), 5


def main(folder: str) -> None:
    stream, rng = LightTunnel(folder), np.random.default_rng(0)
    domains = [stream.domain(index) for index in range(stream.domains)]
    fit, labels = pool([rows for domain in domains for rows in (domain.train, domain.validation)])
    labels //= 2
    test, test_labels = pool([domain.test for domain in domains])
    found = defaultdict(list)

    def record(name: str, latents: np.ndarray) -> None:
        found[name].append(score(latents, test.changing, test_labels))

    order, scale, shift = rng.permutation(9), rng.choice([-1, 1], 9) * 10 ** rng.uniform(-4, 4, 9), rng.normal(0, 99, 9)
    for seed in SEEDS:
        model = ContinualICA(CHANGING, random_state=seed).fit(fit.x, domain=labels)
        record("`fit`", model.transform(test.x)[:, :CHANGING])
        flow = replace(model.encoder_, shifts=None, linear=False)
        record("its flow alone", flow.encode(model.basis_(test.x))[:, :CHANGING])
    other = ContinualICA(CHANGING, random_state=0).fit((fit.x * scale + shift)[:, order], domain=labels)
    record(
        "`fit`, columns rescaled, shifted and reordered",
        other.transform((test.x * scale + shift)[:, order])[:, :CHANGING],
    )
    updated = ContinualICA(CHANGING, random_state=0)
    for index in range(stream.domains):
        updated.partial_fit(fit.x[labels == index], domain=index)
    record("one `update` a file", updated.transform(test.x)[:, :CHANGING])
    record("raw sensors (the floor)", test.x)

    table = [["estimate", "seeds", "`mcc` (least)", "`mcc_within` (least)", f"`mcc_within` of {', '.join(LATENTS)}"]]
    for name, runs in found.items():
        both = [f"{np.mean([r[s] for r in runs]):.3f} ({min(r[s] for r in runs):.3f})" for s in ("mcc", "mcc_within")]
        each = [f"{np.mean([r[f'mcc_within_latent_{i + 1}'] for r in runs]):.2f}" for i in range(CHANGING)]
        table.append([name, str(len(runs)), *both, ", ".join(each)])
    table.append(["the domain's mean alone", "1", f"{found['`fit`'][0]['label_only_mcc']:.3f}", "0", ""])
    replace_block("light-tunnel.md", "tunnel", markdown(table))


if __name__ == "__main__":
    main(*sys.argv[1:])
