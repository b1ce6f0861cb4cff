import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr, spearmanr
from sklearn.neural_network import MLPRegressor

from ccrl_avalanche import InputError, load_stream, pool, score
from ccrl_avalanche.evaluation.regression import halves, predict_curve

ROWS, DOMAIN = pool([domain.test for domain in load_stream("mixed_gauss[rows=8,test_rows=400]", seed=100)])
TRUE = ROWS.changing
NOISE = np.random.default_rng(0).normal(size=TRUE.shape)
OF_THE_DATA = ("label_only_mcc", "truth_correlation", "truth_correlation_within", "chance_mcc_within")
WARPS = [lambda z: z**3, np.exp, lambda z: -np.arcsinh(z), lambda z: 1e-9 * z + 5, lambda z: 1e200 * z]


@given(st.permutations([0, 1]), st.sampled_from(WARPS), st.sampled_from(WARPS))
def test_permuted_and_monotonically_warped_estimates_score_one(order, first, second):
    scores = score(np.column_stack([first(TRUE[:, 0]), second(TRUE[:, 1])])[:, order], TRUE, DOMAIN)
    assert scores["mcc"] == pytest.approx(1, abs=2e-3)
    assert scores["mcc_within"] == pytest.approx(1) and scores["spearman_mcc"] == pytest.approx(1)


@pytest.mark.parametrize("degrees", [15, 30, 45])
def test_a_rotation_scores_its_cosine_and_keeps_the_subspace(degrees):
    z, angle = np.random.default_rng(1).normal(size=(20_000, 2)), np.radians(degrees)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    scores = score(z @ rotation, z, np.arange(len(z)) % 2)
    assert (scores["mcc"], scores["pearson_mcc"]) == pytest.approx((np.cos(angle),) * 2, abs=0.01)
    assert scores["mcc_within"] == pytest.approx(6 / np.pi * np.arcsin(np.cos(angle) / 2), abs=0.01)
    assert scores["block_r2"] > 0.999


@pytest.mark.parametrize("estimate", [np.full(TRUE.shape, 0.1), np.empty((len(TRUE), 0))])
def test_a_constant_or_missing_estimate_scores_exactly_zero(estimate):
    scores = score(estimate, TRUE, DOMAIN, true_invariant=ROWS.invariant)
    assert {value for name, value in scores.items() if name not in OF_THE_DATA} == {0}


def test_pure_noise_scores_near_zero():
    scores = score(NOISE, TRUE, DOMAIN, true_invariant=ROWS.invariant)
    assert max(value for name, value in scores.items() if name not in OF_THE_DATA) < 0.06


def test_spare_estimates_cost_nothing_and_an_unmatched_latent_scores_zero():
    assert score(np.hstack([NOISE, TRUE]), TRUE, DOMAIN)["mcc"] == pytest.approx(1)
    fewer = score(TRUE[:, 1], TRUE, DOMAIN)
    assert [fewer[k] for k in ("mcc", "mcc_within", "mcc_latent_1", "mcc_latent_2")] == pytest.approx([0.5, 0.5, 0, 1])


def test_knowing_only_the_domain_scores_a_high_mcc_and_nothing_within():
    means = np.array([TRUE[u == DOMAIN].mean(0) for u in range(9)])[DOMAIN]
    scores = score(means + 1e-6 * NOISE, TRUE, DOMAIN)
    between = np.mean(means.std(0) / TRUE.std(0))
    assert between > 0.9 and scores["mcc_within"] < 0.06
    assert (scores["mcc"], scores["label_only_mcc"]) == pytest.approx((between, between), abs=0.005)


def test_the_floor_and_all_latents_score_their_own_columns():
    scores = score(NOISE, TRUE, DOMAIN, observed=ROWS.x, estimated_invariant=TRUE)
    floor = score(ROWS.x, TRUE, DOMAIN)
    assert (scores["floor_mcc"], scores["floor_mcc_within"]) == (floor["mcc"], floor["mcc_within"])
    assert scores["all_latents_mcc_within"] == pytest.approx(1)


def test_correlations_equal_scipys_with_ties_and_text_labels():
    estimate = np.round(TRUE + NOISE, 1)
    scores = score(estimate, TRUE, np.array(list("ihgfedcba"))[DOMAIN])
    inside = [abs(spearmanr(estimate[u == DOMAIN, i], TRUE[u == DOMAIN, i])[0]) for u in range(9) for i in range(2)]
    assert scores["mcc_within"] == pytest.approx(np.mean(inside))
    assert scores["pearson_mcc"] == pytest.approx(pearsonr(estimate, TRUE)[0].mean())


def test_leakage_is_the_share_of_the_estimate_that_invariant_latents_explain():
    changing, invariant = np.random.default_rng(2).normal(size=(2, 8000, 1))
    domain = np.arange(8000) % 2
    shifted = changing + 50 * domain[:, None]
    for mixed_in, share in [(0 * invariant, 0), (invariant, 0.5), (np.abs(invariant) / np.sqrt(1 - 2 / np.pi), 0.5)]:
        leakage = score(shifted + mixed_in, shifted, domain, true_invariant=invariant)["leakage"]
        assert leakage == pytest.approx(share, abs=0.03)


CURVES = {
    "raw column": ROWS.x[:, 0],
    "noisy": TRUE[:, 0] + 2 * NOISE[:, 0],
    "mixture": np.tanh(TRUE[:, 0] / 3) + 0.3 * TRUE[:, 1],
    "turning back": np.abs(TRUE[:, 0] - 1) + 0.3 * NOISE[:, 0],
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", CURVES)
def test_the_regressor_is_within_a_hundredth_of_a_converged_mlp(name):
    x, y, (fit, held) = (CURVES[name] - CURVES[name].mean()) / CURVES[name].std(), TRUE[:, 0], halves(len(TRUE))
    mlp = MLPRegressor(hidden_layer_sizes=(32, 32), solver="lbfgs", max_iter=1000, tol=1e-7, random_state=0)
    mlp.fit(x[fit, None], y[fit])
    ours, theirs = predict_curve(x[fit], y[fit], x[held]), mlp.predict(x[held, None])
    assert pearsonr(ours, y[held])[0] == pytest.approx(pearsonr(theirs, y[held])[0], abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((TRUE[1:], TRUE, DOMAIN), "estimated has shape"),
        ((TRUE * np.nan, TRUE, DOMAIN), "estimated holds NaN"),
        ((TRUE, TRUE, np.arange(len(TRUE))), "has 1 rows"),
        ((TRUE, TRUE[:, :0], DOMAIN), "nothing to score"),
    ],
)
def test_bad_arrays_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        score(*arguments)
