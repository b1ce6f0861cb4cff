"""What format 1 stored must open, unchanged, in every later release. Never write these fixtures again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from ccrl_avalanche import ContinualICA, InputError, load_run, load_stream, pool, transform, update
from ccrl_avalanche.training.checkpoint import load_state, save_state

FIXTURES = ROOT / "tests" / "fixtures" / "format1"


@pytest.mark.parametrize("name", ["vae_run", "flow_run", "replay_flow_run", "generated_run"])
def test_a_run_opens_and_encodes_as_it_did(name):
    run = load_run(FIXTURES / name)
    test, _ = pool([domain.test for domain in load_stream(run.config["settings"]["stream"], domains=3)])
    np.testing.assert_allclose(run.encode(test.x)[:, :2], run.latents["estimated"], atol=1e-3)
    assert run.metrics.query("domain == 3").set_index("metric")["value"].to_dict() == run.result


def test_a_model_transforms_as_it_did_and_can_be_updated():
    shutil.copytree(FIXTURES / "model", "model")
    transform("model", FIXTURES / "rows.csv", out="latents.csv")
    np.testing.assert_allclose(pd.read_csv("latents.csv"), pd.read_csv(FIXTURES / "latents.csv"), atol=1e-4)
    assert len(update("model", FIXTURES / "rows.csv", label="new").domains_) == 11


@pytest.mark.parametrize("name", ["coupling_model", "shifts_model"])
def test_every_kind_of_model_maps_and_scores_rows_as_it_did(name):
    model, expected = ContinualICA.load(FIXTURES / name), np.load(FIXTURES / name / "expected.npz")
    rows, latents = expected["rows"], expected["latents"]
    np.testing.assert_allclose(model.transform(rows), latents, atol=1e-6)
    np.testing.assert_allclose(model.inverse_transform(latents), expected["back"], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose([model.score(rows), model.score(rows, domain=0)], [expected["score"], expected["known"]])


def test_a_later_format_is_refused():
    shutil.copytree(FIXTURES, "later")
    config, model = Path("later/vae_run/config.json"), Path("later/model/model.safetensors")
    config.write_text(config.read_text().replace('"format": 1', '"format": 99'))
    save_state(model, load_state(model) | {"format": 99})
    with pytest.raises(InputError, match="upgrade"):
        load_run("later/vae_run")
    with pytest.raises(InputError, match="upgrade"):
        ContinualICA.load("later/model")
