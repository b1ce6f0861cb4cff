import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, assembled, flat, gradient, small_run
from torch.testing import assert_close

from ccrl_avalanche.runs.registry import registered

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
PAIRS = [(s, m) for s in registered("strategy") for m in ("vae", "flow") if (s, m) != ("refit", "vae")]
PAIRS += [("ewc", "gin"), ("gem", "ivae"), ("replay", "tcl"), ("joint", "fastica"), ("gdumb", "nss")]


def test_no_tensor_is_left_on_the_wrong_device():
    done = subprocess.run([sys.executable, ROOT / "tests" / "mock_device.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = [float(line.split()[-1]) for line in done.stdout.splitlines()]
    assert len(scores) >= len(PAIRS) and all(0 < score <= 1 for score in scores)


@needs_gpu
@pytest.mark.parametrize(("strategy", "model"), PAIRS)
def test_every_strategy_and_model_runs_and_its_result_opens_on_the_cpu(strategy, model):
    run = small_run(strategy, model=model, device="cuda")
    assert 0 < run["mcc_within"] <= 1 and run["floor_mcc"] == small_run()["floor_mcc"]
    assert np.isfinite(run.encode(np.zeros((3, 4)))).all()


@needs_gpu
def test_the_loss_and_its_gradient_equal_the_cpus():
    model, results = assembled("naive").template.model, []
    model.grow(1)
    inputs = torch.randn(64, 4), torch.randn(1, 2, 23), torch.zeros(64, dtype=torch.long), torch.randn(64, 4)
    for device in ("cpu", "cuda"):
        terms = model.to(device).loss_terms(*(tensor.to(device) for tensor in inputs))
        results.append(flat([terms, gradient(terms.mean(), model)]).cpu())
    assert_close(*results, rtol=1e-3, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize(
    ("strategy", "model"), [("replay", "conv_vae"), ("gem", "conv_vae"), ("refit[effort=0.3]", "flow")]
)
def test_images_are_learned_and_the_result_opens_on_the_cpu(strategy, model):
    run = small_run(strategy, stream="sprites[pixels=16,rows=200,test_rows=50]", model=model, device="cuda")
    assert 0 < run["mcc_within"] <= 1 and ("autoencoder_error" in run) == (model == "flow")
    assert np.isfinite(run.encode(np.zeros((3, 768)))).all()
