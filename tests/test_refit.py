"""`refit` from end to end."""

import numpy as np
import pytest
import torch
from helpers import learner, scores, small_run

from ccrl_avalanche import run
from ccrl_avalanche.data.stream import pool
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.evaluation.scores import recovery
from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.fitting.refit import refit
from ccrl_avalanche.fitting.sample import split
from ccrl_avalanche.models.flow.model import Flow
from ccrl_benchmarks.synthetic import MixedGauss

QUIET = {"progress": False, "plots": False, "seed": 100}


def test_it_counts_the_changing_latents_as_they_begin_and_keeps_each_in_its_place():
    stream = "gauss[rows=1000,schedule=00/10/10/11]"
    made = learner("refit", stream, model="flow", model_changing="auto", domains=6, memory=256, seed=100)
    model, counts, encoded = made.trainer.model, [], []
    rows, domain = pool([one.test for one in made.job.domains])
    for _ in range(6):
        made.learn_next()
        counts.append(model.changing)
        encoded.append(model.encode(torch.tensor(rows.x)).detach().numpy())
    assert counts[:4] + counts[5:] == [0, 0, 1, 1, 2]
    early = domain < 3
    assert all(np.corrcoef(later[early, 0], encoded[2][early, 0])[0, 1] > 0.9 for later in encoded[3:])
    assert recovery(encoded[-1][:, :2], rows.changing, domain).within.mean() > 0.9


def test_it_identifies_the_latents_from_256_rows_a_domain():
    result = run("refit", "mixed_gauss[rows=1000]", "flow[depth=2]", domains=6, **QUIET)
    assert result["mcc"] > 0.99 and result["mcc_within"] > 0.97 > result["floor_mcc_within"] + 0.2
    assert (result["stored_rows"], result["stage"]) == (6 * 256, Stage.COMPONENT_WISE)


def test_a_generated_memory_holds_no_rows():
    result = run(
        "refit[memory=generated,effort=0.7]", "mixed_gauss[rows=2000]", "flow[layers=hinge,depth=3]", domains=5, **QUIET
    )
    assert result["stored_rows"] == 0 and result["mcc_within"] > 0.9


@pytest.mark.parametrize(("mixer", "kind"), [("leaky", "hinge"), ("coupling", "coupling")])
def test_the_likelihood_picks_the_layers_that_suit_the_data(mixer, kind):
    stream, model = MixedGauss(seed=102, mixer=mixer, rows=512), Flow(4, 4, 2, depth=3)
    refit(model, [split(torch.tensor(stream.domain(u).train.x)) for u in range(7)], warm=False)
    assert model.form.kind == kind


def test_the_units_of_the_columns_do_not_matter():
    stream, latents = MixedGauss(seed=100, rows=256, depth=1), []
    for scale, shift in ((1.0, 0.0), (torch.tensor([1e-4, 1, 1e3, 1e6]), 1e3)):
        torch.manual_seed(0)
        model, rows = Flow(4, 4, 2), [torch.tensor(stream.domain(u).train.x) * scale + shift for u in range(6)]
        refit(model, [split(x) for x in rows], warm=False, brief=True)
        latents.append(model.encode(torch.cat(rows))[:, :2].detach().numpy())
    assert recovery(*latents, np.arange(6).repeat(256)).within.min() > 0.98


def test_a_seed_gives_the_same_numbers_whatever_the_epochs():
    first, second = (small_run("refit[effort=0.03]", model="flow", epochs=epochs) for epochs in (1, 2))
    assert scores(first) == scores(second)


@pytest.mark.parametrize(
    ("strategy", "settings", "reason"),
    [
        ("refit", {}, "use model flow"),
        ("refit", {"model": "flow", "memory": 3}, "memory"),
        ("gem", {"model": "flow", "model_changing": "auto"}, "only refit and joint"),
        (["refit", "gem"], {"model": "flow"}, "no effect"),
    ],
)
def test_what_cannot_work_is_refused_before_training(strategy, settings, reason):
    with pytest.raises(InputError, match=reason):
        learner(strategy, **settings)
