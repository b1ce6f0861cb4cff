"""An ordinary PyTorch model works under every strategy, or is refused before training."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assembled, small_run, trained
from torch import nn

from ccrl_avalanche import InputError, LatentModel, load_run
from ccrl_avalanche.runs.registry import registered
from ccrl_avalanche.training.gradients import fisher_diagonal, output_sensitivity

GRADIENT = sorted(registered("strategy").keys() - {"refit"})


class Ordinary(LatentModel):
    """Batch normalisation, dropout, a tied layer, a frozen one and an unused one."""

    def __init__(self, observations: int, latents: int, changing: int):
        super().__init__(observations, latents, changing)
        tied, self.unused = nn.Linear(4, 4), nn.Linear(2, 2)
        self.inner = nn.Sequential(
            tied, nn.BatchNorm1d(4), nn.Dropout(0.1), tied, nn.Linear(4, 4).requires_grad_(False)
        )

    def encode(self, x):
        return self.inner(x)

    def loss_terms(self, x, own, index, noise):
        return (self.encode(x) + own[index] - x).square()

    def sample(self, domain):
        return torch.randn(len(domain), 4)


@pytest.mark.parametrize("strategy", [name + "[rows=8]" * (name in ("ewc", "mas")) for name in GRADIENT])
def test_it_trains_even_on_batches_and_memories_of_one_row_and_is_stored(strategy):
    run = small_run(strategy, "gauss[rows=65,test_rows=16]", model=Ordinary, memory=1, domains=2, epochs=1)
    assert np.isfinite(load_run(run.folder, Ordinary).encode(np.ones((1, 4)))).all()


@pytest.mark.parametrize("model", ["gin", "ivae", "tcl"])
@pytest.mark.parametrize("strategy", GRADIENT)
def test_so_does_each_neural_peer(strategy, model):
    if (strategy, model) == ("generative_replay", "tcl"):
        with pytest.raises(InputError, match="has no sample"):
            assembled(strategy, model=model)
        return
    made = trained(strategy + "[passes=1]" * (strategy == "gdumb"), model=model, epochs=1)
    x = torch.randn(5, 4)
    after, before = (one.template.model.eval().encode(x) for one in (made, assembled(strategy, model=model)))
    assert after.isfinite().all() and not torch.equal(after, before)


def test_measuring_importance_changes_no_running_statistic_and_no_mode():
    model, x = Ordinary(4, 4, 2), torch.randn(6, 4)
    model.inner[2].eval()
    fisher_diagonal(model, x, torch.zeros(6, dtype=torch.long)), output_sensitivity(model, x)
    assert not model.inner[1].running_mean.any() and model.inner[1].training and not model.inner[2].training


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"loss_terms": lambda self, x, *_: self.encode(x).sum(1)}, r"must give \(rows, terms\).*gave \(7,\)"),
        ({"loss_terms": lambda self, x, *_: self.encode(x).mean()}, r"gave \(\)"),
        ({"loss_terms": lambda self, x, *_: self.encode(x).T}, r"gave \(4, 7\)"),
        ({"loss_terms": lambda self, x, *_: (x, x)}, "gave a tuple"),
        ({"loss_terms": lambda self, x, *_: x}, "no trainable parameter"),
        ({"loss_terms": lambda self, x, *_: self.unused(x)}, "fails on a first batch: RuntimeError"),
        ({"loss_terms": lambda self, x, *_: self.inner(x), "encode": lambda self, x: x[:, 0]}, "encode must give"),
        ({"traceable": True}, "must name as many"),
        ({"traceable": True, "terms": tuple("abcd")}, "unset traceable"),
        ({"recipe": {"epoch": 3}}, "Did you mean epochs"),
    ],
)
def test_a_faulty_model_is_refused_before_anything_is_written(changes, cause):
    with pytest.raises(InputError, match=cause):
        small_run(model=type("Faulty", (Ordinary,), changes), out="run")
    assert not Path("run").exists()
