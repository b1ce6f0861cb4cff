import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import sites
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ccrl_avalanche import ContinualICA, InputError, load_stream, pool, score
from ccrl_avalanche.factors import encoder
from ccrl_avalanche.factors.basis import Basis, count_latents
from ccrl_avalanche.factors.domains import remembered
from ccrl_avalanche.fitting.sample import Split
from ccrl_avalanche.training.checkpoint import load_state

FRAME, TRUE = sites()
X, SITE = FRAME[list("abcd")], FRAME["site"]


def quick(*args, **options):
    return ContinualICA(*args, **{"effort": 0.02, "random_state": 0} | options)


@pytest.fixture(scope="module")
def fitted():
    return ContinualICA(random_state=0).fit(X, domain=SITE)


@parametrize_with_checks([quick(1, effort=0.005)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_fit_finds_the_changing_latents_and_puts_them_first(fitted):
    assert fitted.get_feature_names_out().tolist() == ["changing_1", "changing_2", "invariant_1", "invariant_2"]
    assert score(fitted.transform(X)[:, :2], TRUE, SITE)["mcc_within"] > 0.95


def test_partial_fit_gets_there_on_its_memory_alone():
    model = ContinualICA(2, memory=128, effort=0.5, random_state=0)
    for site, rows in X.groupby(SITE):
        model.partial_fit(rows, domain=site)
    assert [sum(map(len, rows)) for rows in model.memory_.values()] == [128] * 5
    assert score(model.transform(X)[:, :2], TRUE, SITE)["mcc_within"] > 0.93


def test_fit_trains_once_however_many_domains(monkeypatch):
    calls, refit = [], encoder.refit
    monkeypatch.setattr(encoder, "refit", lambda *args, **kwargs: calls.append(refit(*args, **kwargs)))
    quick(2).fit(X, domain=SITE)
    assert len(calls) == 1


def test_inverse_transform_undoes_transform_with_constant_and_repeated_columns_too(fitted, caplog):
    np.testing.assert_allclose((fitted.inverse_transform(fitted.transform(X)) - X) / X.std(), 0, atol=1e-4)
    wider = X.assign(flat=3.0, twin=1 - 2 * X["b"])
    model = quick(2).fit(wider, domain=SITE)
    assert "flat is not used: it is constant" in caplog.text and "twin is not used: it repeats b" in caplog.text
    np.testing.assert_allclose(model.inverse_transform(model.transform(wider)), wider, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(model.transform(wider), quick(2).fit(X, domain=SITE).transform(X))


def test_score_is_a_log_likelihood_in_the_users_units(fitted):
    scaled = X / X.std()  # the data are Gaussian in each site
    exact = [multivariate_normal(rows.mean(), rows.cov()).logpdf(rows).mean() for _, rows in scaled.groupby(SITE)]
    assert fitted.score(X, domain=SITE) == pytest.approx(np.mean(exact) - np.log(X.std()).sum(), abs=0.15)
    assert 0 < fitted.score(X, domain=SITE) - fitted.score(X) <= np.log(5)
    with pytest.raises(InputError, match="has not been seen"):
        fitted.score(X, domain="elsewhere")


def test_units_signs_and_order_of_the_columns_change_nothing():
    other = (X * [1e6, -3, 1e-4, 1] + [7, 0, 0, 1e3])[list("cadb")]
    first, second = (quick(2, effort=0.1).fit_transform(x, domain=SITE) for x in (X, other))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_it_works_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), quick(2, effort=0.3), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(X, TRUE, continualica__domain=SITE).score(X, TRUE) > 0.95
    assert pipeline[-1].feature_names_in_[0] == "changing_1"


def test_more_rows_join_their_domain_and_a_failure_changes_nothing():
    model = quick(1).fit(X[:600], domain=np.repeat([1, 2], 300))
    model.partial_fit(X[600:603], domain="2").partial_fit(X[603:650], domain=1.0).partial_fit(X[650:700])
    before = model.transform(X)
    with pytest.raises(InputError, match="the domain tiny has 3 rows"):
        model.partial_fit(X[:3], domain="tiny")
    with pytest.raises(InputError, match="9 latents"):
        model.set_params(n_changing=9).fit(X, domain=SITE)
    assert model.domains_ == {"1": 347, "2": 303, "batch 3": 50}
    np.testing.assert_array_equal(model.transform(X), before)


def test_a_column_that_wakes_up_is_taken_in():
    model = quick(1).fit(X[:600].assign(d=0.0), domain=SITE[:600])
    assert (model.n_latents_, model.partial_fit(X[600:900], domain="new").n_latents_) == (3, 4)


@given(st.integers(8, 60), st.integers(0, 80), st.floats(0.01, 0.99))
def test_memory_keeps_its_budget_its_sides_and_its_proportions(budget, rows, share):
    old, new = (
        Split(torch.zeros(100, 1), torch.ones(100, 1)),
        Split(torch.full((rows, 1), 2.0), torch.full((rows, 1), 3.0)),
    )
    kept = remembered(old, new, share, budget)
    assert len(kept.fit) + len(kept.held_out) == budget and not (kept.fit % 2).any() and (kept.held_out % 2).all()
    assert (kept.fit == 2).sum() == min(rows, round(share * len(kept.fit)))


@pytest.mark.parametrize(
    ("options", "latents"),
    [("", 4), ("observations=12,widen=last,noise=0.01", 4), ("observations=50,widen=last,noise=0.001", 4)],
)
def test_the_number_of_latents_is_read_from_the_spectrum(options, latents):
    for seed in range(100, 105):
        x = pool([d.train for d in load_stream(f"mixed_gauss[rows=200,test_rows=8,{options}]", seed=seed)])[0].x
        assert count_latents(Basis(x)(x)) == latents


def arrays_in(value):
    if isinstance(value, dict | list | tuple):
        return [a for item in (value.values() if isinstance(value, dict) else value) for a in arrays_in(item)]
    return (
        [np.asarray(value).ravel()]
        if isinstance(value, np.ndarray | torch.Tensor)
        else arrays_in(vars(value))
        if hasattr(value, "__dict__")
        else []
    )


def test_rows_are_only_in_the_private_file_and_transform_needs_none(fitted):
    fitted.save("model")
    fitted.save("shared", memory=False)
    (memory,) = Path("model").glob("memory-*")
    assert memory.stat().st_mode & 0o077 == 0 and not list(Path("shared").glob("memory*"))
    assert np.isin(np.concatenate(arrays_in(load_state(memory))), X).all()
    assert not np.isin(np.concatenate(arrays_in(load_state(Path("model/model.safetensors")))), X).any()
    exported = ContinualICA.load("shared")
    np.testing.assert_array_equal(exported.transform(X), fitted.transform(X))
    with pytest.raises(InputError, match="without its memory"):
        exported.partial_fit(X, domain="new")
    with pytest.raises(InputError, match="already holds a model"):
        fitted.save("shared")


def test_a_loaded_model_goes_on_exactly_as_the_one_that_was_saved():
    model = quick(2).fit(X[:900], domain=SITE[:900])
    model.save("model")
    results = [one.partial_fit(X[900:], domain=SITE[900:]).transform(X) for one in (model, ContinualICA.load("model"))]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_save_that_stops_at_any_write_leaves_the_previous_model_whole(failing, monkeypatch):
    model = quick(2).fit(X[:900], domain=SITE[:900])
    model.save("model")
    before, writes = model.transform(X), iter(range(failing))
    model.partial_fit(X[900:], domain=SITE[900:])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, "fsync", lambda file: next(writes))
        model.save("model", overwrite=True)
    loaded = ContinualICA.load("model")
    assert len(loaded.memory_) == 3
    np.testing.assert_array_equal(loaded.transform(X), before)
    model.save("model", overwrite=True)
    assert len(list(Path("model").glob("memory*"))) == 1


def test_bad_labels_are_refused():
    with pytest.raises(InputError, match="one for each of the 1500 rows"):
        quick().fit(X, domain=SITE[1:])
    with pytest.raises(InputError, match="row 7 has no domain"):
        quick().fit(X, domain=SITE.mask(pd.Series(SITE.index == 7)))
