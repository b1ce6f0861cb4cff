"""The causal structure, against a generator that shares no code with it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plants import Plant
from scipy.optimize import approx_fprime, linear_sum_assignment
from scipy.stats import multivariate_normal

from ccrl_avalanche import ContinualICA
from ccrl_avalanche.evaluation.scores import rank_correlations
from ccrl_avalanche.ica.causal.graph import Likelihood
from ccrl_avalanche.ica.causal.mechanisms import Mechanisms
from ccrl_avalanche.ica.causal.targets import misfits
from ccrl_avalanche.ica.joint_diagonalisation import Domains
from ccrl_avalanche.ica.structure import causal

EDGES = np.array([[0, 0.8, 0, -0.6], [0, 0, 0.7, 0], [0, 0, 0, 0.5], [0, 0, 0, 0]])
MIXING = np.random.default_rng(0).normal(size=(4, 4))


def latents(target, seed, rows=1500, kept=0.0, shift=1.5):
    """`kept` is the share of its parents' effect that the target keeps."""
    hit = np.isin(np.arange(4), target)
    noise = np.random.default_rng(seed).normal(size=(rows, 4)) * np.where(hit, 0.6, 1) + shift * hit
    return noise @ np.linalg.inv(np.eye(4) - EDGES * np.where(hit, kept, 1))


def fitted(domains, mixer=lambda z: z @ MIXING, **options):
    labels = np.repeat(range(len(domains)), list(map(len, domains)))
    return ContinualICA(**{"effort": 0.02, "random_state": 0} | options).fit(mixer(np.vstack(domains)), domain=labels)


def paired(model, mixer=lambda z: z @ MIXING):
    """The true latents that were found, their estimates, and how well those follow them."""
    z = latents(None, 99)
    matrix = rank_correlations(z, model.transform(mixer(z))[:, : model.n_changing_])
    true, found = linear_sum_assignment(matrix, maximize=True)
    return true, found, matrix[true, found]


@pytest.mark.parametrize("shift", [1.5, 0])
def test_latents_and_effects_are_recovered_wherever_the_reference_comes(shift):
    domains = [latents(target, seed, 4000, shift=shift) for seed, target in enumerate([2, 0, None, 3, 1])]
    model = fitted(domains)
    _, found, scores = paired(model)
    assert model.structure_ == "causal" and scores.min() > 0.99
    z = np.vstack(domains)
    slopes = np.diagonal(np.cov(model.transform(z @ MIXING)[:, found].T, z.T)[:4, 4:]) / z.var(0)
    np.testing.assert_allclose(model.graph_[np.ix_(found, found)] * slopes[:, None] / slopes, EDGES, atol=0.06)
    np.testing.assert_array_equal(model.edge_probability_[np.ix_(found, found)] > 0.5, EDGES != 0)
    exact = multivariate_normal((domains[0] @ MIXING).mean(0), np.cov((domains[0] @ MIXING).T))
    assert model.score(domains[0] @ MIXING, domain=0) == pytest.approx(
        exact.logpdf(domains[0] @ MIXING).mean(), abs=0.01
    )


def test_the_graph_grows_one_domain_at_a_time_through_a_curved_mixer_and_is_stored():
    def mixer(z):
        turned = z @ np.linalg.qr(MIXING).Q
        return np.maximum(turned, 0.3 * turned) @ MIXING

    model = fitted(
        [latents(target, seed) for seed, target in enumerate([1, None, 2])], mixer, effort=0.4, structure="causal"
    )
    counts = [model.n_changing_] + [
        model.partial_fit(mixer(latents(target, 5 + target))).n_changing_ for target in (0, 3)
    ]
    _, found, scores = paired(model, mixer)
    assert counts == [2, 3, 4] and scores.min() > 0.97
    model.save("m")
    loaded, x = ContinualICA.load("m"), mixer(latents(None, 9, 20))
    np.testing.assert_array_equal(loaded.graph_[np.ix_(found, found)] != 0, EDGES != 0)
    np.testing.assert_allclose(loaded.inverse_transform(loaded.transform(x)), x, atol=1e-6)


def test_a_latent_that_was_never_or_only_softly_targeted_is_not_trusted():
    plan = [(None, 0), (0, 0), (1, 0), (2, 0.7), (2, -0.5)]
    domains = [latents(target, seed, kept=kept) for seed, (target, kept) in enumerate(plan)]
    assert fitted(domains).diagnose().trusted.sum() <= 2
    model = fitted(domains, n_changing=4, structure="causal")
    verdicts = [one.verdict for one in model.diagnose().latents]
    assert verdicts[3].startswith("never targeted") and sum("not cut off" in verdict for verdict in verdicts) == 1
    true, found, scores = paired(model)
    assert all(
        score > 0.95 and i < 2 for i, j, score in zip(true, found, scores, strict=True) if verdicts[j] == "trusted"
    )


def test_a_new_target_is_more_novel_than_a_larger_shift_of_a_known_one():
    for known in ([None, 1], [None, 1, 2]):
        model = fitted([latents(target, seed) for seed, target in enumerate(known)])
        new, repeated = latents(3, 10, 100, shift=1), latents(1, 11, 100, shift=-3)
        assert model.novelty(new @ MIXING) > 0.2 > model.novelty(repeated @ MIXING)


@pytest.mark.parametrize("plant", [Plant(4, 4, 3, 8, 400, 0), Plant(3, 3, 2, 8, 400, 0, correlation=0.8)])
def test_dense_changes_are_no_causal_graph(plant):
    rows = plant.draw(100)[0]
    model = ContinualICA(effort=0.02, random_state=0).fit(rows.x, domain=rows.domain)
    assert model.structure_ == "independent" and not model.graph_.any()


def test_two_targets_at_once_are_told_apart():
    plan = [[], [0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]]
    model = fitted(
        [latents(pair, seed, shift=np.array([1.5, -1, 2, -1.5]) * (-1) ** seed) for seed, pair in enumerate(plan)]
    )
    assert model.structure_ == "causal" and paired(model)[2].min() > 0.99


def test_nudges_that_leave_every_parent_in_place_are_not_trusted():
    plan = [None, 0, 1, 2, 3, 0, 1, 2, 3]
    model = fitted([latents(target, seed, kept=1, shift=1.5 - seed // 5 * 4) for seed, target in enumerate(plan)])
    assert model.n_changing_ == 4 and not model.diagnose().trusted.any()


@pytest.mark.parametrize("targets_found", [1, 2])
def test_too_few_single_targets_do_not_replace_the_changing_latents(targets_found, monkeypatch):
    """Three independent latents change. The search for targets may miss some, and yet fit held-out rows best."""
    search = causal.fit_mechanisms

    def incomplete(*arguments):
        found = search(*arguments)
        hit = found.mechanisms.hit & (np.arange(4) < targets_found)
        return found._replace(mechanisms=replace(found.mechanisms, hit=hit, changing=targets_found))

    monkeypatch.setattr(causal, "fit_mechanisms", incomplete)
    monkeypatch.setattr(causal, "_cost", lambda unmix, _: 0 if isinstance(unmix, Mechanisms) else 1)
    rng = np.random.default_rng(0)
    model = fitted([rng.normal(size=(1500, 4)) * (1 - 0.4 * hit) + 1.5 * hit for hit in np.eye(4, k=-1)])
    assert model.n_changing_ == 3


def test_a_graph_that_is_asked_for_where_nothing_changes_is_empty():
    model = fitted([latents(None, seed) for seed in range(4)], structure="causal")
    assert model.graph_.shape == (0, 0) and model.diagnose().verdict.startswith("Nothing")


def random_domains(rng):
    roots = rng.normal(size=(4, 3, 6))
    return Domains(rng.normal(size=(4, 3)), roots @ roots.mT / 6, np.full(4, 0.25))


@given(st.integers(0, 999))
def test_the_misfit_is_the_divergence_of_the_other_noises(seed):
    domains, hit = random_domains(np.random.default_rng(seed)), np.tile([False, True, False], (4, 1))
    normal = torch.distributions.MultivariateNormal
    rest = normal(torch.tensor(domains.means[:, ::2]), torch.tensor(domains.covariances[:, ::2, ::2]))
    expected = torch.distributions.kl_divergence(rest, normal(torch.zeros(2).double(), torch.eye(2).double()))
    np.testing.assert_allclose(misfits(domains.means, domains.covariances, hit), expected)


@given(st.integers(0, 999))
def test_the_likelihoods_gradient_is_that_of_its_value(seed):
    rng = np.random.default_rng(seed)
    free = np.array([~np.eye(3, dtype=bool), np.triu(np.ones((3, 3), bool), 1)])
    loss, flat = Likelihood(random_domains(rng), np.eye(4, 3, dtype=bool), free), rng.normal(0, 0.2, 9)
    np.testing.assert_allclose(loss(flat)[1], approx_fprime(flat, lambda point: loss(point)[0]), atol=1e-4)
