import numpy as np
import pytest
from helpers import assembled, small_run, trained
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ccrl_avalanche import InputError, Selection
from ccrl_avalanche.data.selection import Herding, KCentre, Random, select

X = np.random.default_rng(0).normal(size=(600, 3))


@given(st.sampled_from([Random, Herding, KCentre]), st.integers(1, 30), st.integers(0, 40), st.booleans())
def test_a_rule_gives_different_rows_within_its_budget_even_among_duplicates(rule, rows, count, duplicates):
    chosen = select(rule(), X[:rows] * (not duplicates), count)
    assert len(set(chosen)) == len(chosen) == min(rows, count)


@pytest.mark.parametrize("rule", [Herding, KCentre])
def test_units_do_not_count_and_a_smaller_budget_keeps_the_first_rows(rule):
    assert select(rule(), X * [1, 1024, 2**-10], 10).tolist() == select(rule(), X, 30)[:10].tolist()


def test_herding_is_nearer_to_the_domain_and_k_centre_covers_it_better_than_any_of_20_random_draws():
    kernel, distances = np.exp(-cdist(X, X, "sqeuclidean") / 6), cdist(X, X)
    draws = np.arange(600).reshape(20, 30)

    def discrepancy(rows):
        return kernel[np.ix_(rows, rows)].mean() - 2 * kernel[rows].mean() + kernel.mean()

    def radius(rows):
        return distances[rows].min(0).max()

    assert discrepancy(select(Herding(), X, 30)) < min(map(discrepancy, draws)) / 2
    assert radius(select(KCentre(), X, 30)) < min(map(radius, draws))


class Largest(Selection):
    def choose(self, x, count):
        return np.argsort(-x[:, 0])[:count]


class Greedy(Selection):
    def choose(self, x, count):
        return np.arange(count + 1)


@pytest.mark.parametrize("strategy", ["gem", "agem", "replay", "der", "gdumb"])
def test_a_users_rule_serves_every_strategy_with_a_memory(strategy):
    made = trained(strategy, selection=Largest, domains=1, epochs=1)
    np.testing.assert_allclose(
        made.plugins[0].memory.x[:, 0], np.sort(made.plan.domains[0].train.x[:, 0])[:-25:-1], 1e-6
    )


def test_it_serves_the_rows_that_the_learner_fits():
    made = trained("refit[effort=0.01]", model="flow", selection=Largest, domains=1)
    kept = made.plugins[0].learner.memory["0"]
    assert len(kept) == 24 and kept.fit[:, 0].min() > np.quantile(made.plan.domains[0].train.x[:, 0], 0.7)


def test_it_is_part_of_a_runs_identity_only_where_rows_are_kept():
    folders = [
        {small_run(name, selection=s, domains=1).folder for s in ("random", "KCentre")} for name in ("naive", "gem")
    ]
    assert list(map(len, folders)) == [1, 2]


def test_a_rule_over_its_budget_or_with_no_effect_is_refused():
    with pytest.raises(InputError, match="24 different positions"):
        trained("replay", selection=Greedy)
    with pytest.raises(InputError, match="no effect"):
        assembled("avalanche.training.plugins:ReplayPlugin", selection="herding")
