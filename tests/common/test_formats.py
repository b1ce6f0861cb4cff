"""What a release stored must open, unchanged, in every later one. Never write these fixtures again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, small_run

from ccrl_avalanche import ContinualICA, InputError, inspect, load_run, load_stream, pool, report, transform, update
from ccrl_avalanche.common.formats import FORMAT
from ccrl_avalanche.common.state import Stateful, load_state, save_state
from ccrl_avalanche.models.storage import load_with_models

FIXTURES = ROOT / "tests" / "fixtures"
FIRST = FIXTURES / "format1"


def every(pattern):
    found = sorted(FIXTURES.glob(f"format*/{pattern}"))
    return pytest.mark.parametrize("folder", found, ids=lambda path: str(path.relative_to(FIXTURES)))


def test_every_format_has_fixtures():
    assert sorted(path.name for path in FIXTURES.iterdir()) == [f"format{n}" for n in range(1, FORMAT + 1)]


@every("*_run")
def test_a_run_opens_and_encodes_as_it_did(folder):
    run = load_run(folder)
    test, _ = pool([domain.test for domain in load_stream(run.config["settings"]["stream"], domains=3)])
    np.testing.assert_allclose(run.encode(test.x)[:, :2], run.latents["estimated"], atol=1e-3)
    assert run.metrics.query("domain == 3").set_index("metric")["value"].to_dict() == run.result
    assert load_with_models(folder / "checkpoint.safetensors", run.model)["training"]["clock"]["train_exp_counter"] == 3


@every("*_model")
def test_a_model_maps_and_scores_rows_as_it_did_and_takes_an_update(folder):
    model, expected = ContinualICA.load(folder), np.load(folder / "expected.npz")
    rows, latents, domains = expected["rows"], expected["latents"], len(model.domains_)
    model.save("again")
    for one in (model, ContinualICA.load("again")):
        np.testing.assert_allclose(one.transform(rows), latents, atol=1e-6)
        np.testing.assert_allclose(one.inverse_transform(latents), expected["back"], rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose([one.score(rows), one.score(rows, domain=0)], [expected["score"], expected["known"]])
    assert len(one.set_params(effort=0.02).partial_fit(rows, domain="new").learner_.memory) == domains + 1


def test_the_commands_take_a_model_of_format_1():
    shutil.copytree(FIRST / "model", "model")
    transform("model", FIRST / "rows.csv", out="latents.csv")
    np.testing.assert_allclose(pd.read_csv("latents.csv"), pd.read_csv(FIRST / "latents.csv"), atol=1e-4)
    assert "shift one latent" in inspect("model").control
    assert len(update("model", FIRST / "rows.csv", label="new").domains_) == 11


@every("comparison")
@pytest.mark.parametrize("with_runs", [True, False])
def test_a_comparison_reports_as_it_did(folder, with_runs):
    shutil.copytree(folder, "c", ignore=None if with_runs else shutil.ignore_patterns("runs"))
    before = pd.read_csv("c/results.csv")
    assert not report("c").failures
    pd.testing.assert_frame_equal(pd.read_csv("c/results.csv")[before.columns], before)
    scores = re.findall(r"\d\.\d{3} \$\\pm\$ \d\.\d{3}", (folder / "table.tex").read_text())
    assert scores and all(score in Path("c/table.tex").read_text() for score in scores)
    assert ("An earlier release" in Path("c/report.html").read_text()) == (folder.parent == FIRST)


def test_an_earlier_releases_run_is_never_trained_over():
    shutil.copytree(FIRST / "vae_run", "a")
    with pytest.raises(InputError, match="earlier release"):
        small_run(out="a")


def test_every_class_that_we_store_has_a_tag_that_names_no_module():
    ours = {tag: cls for tag, cls in Stateful.classes.items() if cls.__module__.startswith("ccrl_avalanche")}
    assert {cls.__module__ for tag, cls in ours.items() if "." in tag} == {"ccrl_avalanche.ica.steps"}  # the interfaces


def test_a_later_format_is_refused(monkeypatch):
    shutil.copytree(FIXTURES / f"format{FORMAT}", "later")
    for path in (Path("later/vae_run/config.json"), Path("later/comparison/comparison.json")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    state = load_state(model := Path("later/wide_model/model.safetensors"))
    monkeypatch.setattr("ccrl_avalanche.common.state.FORMAT", FORMAT + 1)
    save_state(model, state)
    for function, name in ((load_run, "vae_run"), (report, "comparison"), (ContinualICA.load, "wide_model")):
        with pytest.raises(InputError, match="upgrade"):
            function(f"later/{name}")
