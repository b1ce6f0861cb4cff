"""Pairing, DCI, MIG, transfer and cautions, against closed forms and brute force."""

from itertools import permutations

import numpy as np
import pytest
from helpers import small_run
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata, spearmanr
from sklearn.metrics import mutual_info_score

from ccrl_avalanche import load_stream, pool, score
from ccrl_avalanche.evaluation.cautions import cautions
from ccrl_avalanche.evaluation.disentanglement import dci, mig
from ccrl_avalanche.evaluation.scores import recovery
from ccrl_avalanche.evaluation.transfer import transfer

Z = np.random.default_rng(0).normal(size=(4000, 2))
BLEND = Z @ [[1, 1], [1, -1]]


@given(st.integers(0, 1000))
def test_mcc_within_is_that_of_the_best_of_all_pairings(seed):
    rng, domain = np.random.default_rng(seed), np.arange(90) % 3
    true = rng.normal(size=(90, 2)) + 3 * rng.normal(size=(3, 2))[domain]
    estimated = true @ rng.normal(size=(2, 4)) + rng.normal(size=(90, 4))
    each = np.mean([abs(spearmanr(true[domain == u], estimated[domain == u])[0][:2, 2:]) for u in range(3)], axis=0)
    best = max(each[[0, 1], pair].mean() for pair in permutations(range(4), 2))
    assert recovery(estimated, true, domain).within.mean() == pytest.approx(best)


@pytest.mark.parametrize("curve", [lambda z: z**3, np.exp])
def test_spare_columns_cost_a_perfect_curved_estimate_nothing_within_domains(curve):
    rows, domain = pool([one.test for one in load_stream("overlap[rows=8,test_rows=200]", seed=100)])
    estimate = np.c_[curve(2 * rows.changing), rows.changing + 0.4 * rows.invariant]
    scores = score(estimate, rows.changing, domain)
    assert scores["mcc_within"] == pytest.approx(1)
    assert scores["mcc"] == pytest.approx(score(estimate[:, 2:], rows.changing, domain)["mcc"])  # the paper's pairs


def test_dci_tells_a_perfect_code_from_a_blend_and_from_a_doubled_one():
    perfect, blend, doubled = (list(dci(code, Z).values()) for code in (-(Z[:, ::-1] ** 3), BLEND, np.c_[Z, -Z]))
    assert perfect == pytest.approx([1, 1, 1], abs=0.03)
    assert blend == pytest.approx([0, 0, 1], abs=0.07)
    assert doubled == pytest.approx([1, 0.5, 1], abs=0.08)  # two of four estimates share each latent: 1 − log 2 / log 4


def test_mig_is_scikit_learns_mutual_information_gap():
    estimated, true = (rankdata(z, axis=0) for z in (Z @ [[1, 0.2, 0], [0.5, 1, 1]], Z))
    bins = [(ranks.T - 1) // 200 for ranks in (estimated, true)]
    information = np.sort([[mutual_info_score(z, e) for e in bins[0]] for z in bins[1]])
    assert mig(estimated, true) == pytest.approx(np.mean(information[:, -1] - information[:, -2]) / np.log(20))
    assert mig(true, true) == pytest.approx(1, abs=0.02) and mig(rankdata(BLEND, axis=0), true) < 0.02


def test_transfer_by_hand():
    matrix = np.array([[0.5, 0.9, 0.1], [0.8, 0.6, 0.3], [0.4, 0.7, 1.0]])
    expected = {"forgetting": (0.4 - 0.1) / 2, "backward_transfer": (-0.1 + 0.1) / 2, "forward_transfer": 0.35}
    assert transfer(matrix, np.array([0, 0.2, 0.3])) == pytest.approx(expected)
    matrix[0] = np.nan
    assert transfer(matrix, np.zeros(3)) == {} == transfer(matrix[:1, :1], np.zeros(1))


def test_a_runs_matrix_has_every_domain_and_agrees_with_its_scores():
    run = small_run("replay", plots=True)
    matrix, scores = run.matrix.to_numpy(), run.metrics.query("metric == 'mcc_within'")["value"]
    assert [matrix[t, : t + 1].mean() for t in range(3)] == pytest.approx(scores.tolist())
    assert run["mcc_within_backward_transfer"] == pytest.approx((matrix[2] - matrix.diagonal())[:2].mean())
    ahead = small_run("replay", domains=1, score_domains=3)
    assert ahead.matrix.shape == (1, 3) and (run.folder / "matrix.png").exists()


def test_a_domain_still_to_come_is_scored_under_the_pairing_of_those_seen():
    found = recovery(Z[:, ::-1], Z, np.zeros(len(Z), int))
    assert found.elsewhere(Z[:, ::-1], Z) == pytest.approx(1) and found.elsewhere(Z, Z) < 0.05


def test_correlated_truths_and_few_rows_are_said(caplog):
    domain = np.arange(len(Z)) % 2
    assert cautions(score(Z, Z, domain)) == []
    assert "Inside domains" in cautions(score(Z, Z @ [[1, 0.8], [0, 0.6]], domain))[0] in caplog.text
    assert "Pooled over domains" in cautions(score(Z, Z + 5 * domain[:, None], domain))[0]
    few = score(Z[:, 0], Z[:, 1], np.arange(len(Z)) % 200)
    assert few["chance_mcc_within"] == pytest.approx(few["mcc_within"], abs=0.02) and "few" in cautions(few)[0]
