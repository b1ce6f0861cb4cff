import numpy as np
import pytest
import torch
from avalanche.benchmarks import CLScenario
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime

from ccrl_avalanche import InputError, Rows, as_benchmark, load_stream
from ccrl_avalanche.training.experiences import Batches, rows_of
from ccrl_benchmarks.families import FAMILIES
from ccrl_benchmarks.mixers import BENDS, random_mixer
from ccrl_benchmarks.synthetic import Gauss, MixedGauss, Overlap, Segments

TINY = "gauss[rows=16,test_rows=8]"


@pytest.mark.parametrize(("latents", "rows"), [(4, 10_000), (8, 5_000), (32, 5_000)])
def test_default_sizes_are_the_papers(latents, rows):
    (domain,) = load_stream("mixed_gauss", latents=latents, changing=3, domains=1)
    assert domain.train.x.shape == (rows, latents)
    assert domain.validation.changing.shape == domain.test.changing.shape == (1000, 3)
    assert len(np.unique(np.vstack([rows.x for rows in vars(domain).values()]), axis=0)) == rows + 2000


@pytest.mark.parametrize(("stream", "power"), [(Gauss, 2), (MixedGauss, 1)])
def test_the_uniform_draw_is_a_variance_in_gauss_and_a_scale_in_mixed_gauss(stream, power):
    location, scale = np.hstack([stream().distribution(u) for u in range(400)])
    assert stats.kstest(location, stats.uniform(-4, 8).cdf).pvalue > 0.01
    assert stats.kstest(scale**power, stats.uniform(0.01, 0.99).cdf).pvalue > 0.01
    assert abs(np.corrcoef(location[::2], location[1::2])[0, 1]) < 0.15


def test_overlap_and_segments_draw_from_their_own_ranges():
    location, scale = np.hstack([Overlap().distribution(u) for u in range(400)])
    assert stats.kstest(location, stats.uniform(-1, 2).cdf).pvalue > 0.01
    assert stats.kstest(scale, stats.uniform(0.3, 1.2).cdf).pvalue > 0.01
    location, scale = np.hstack([Segments().distribution(u) for u in range(200)])
    assert not location.any() and stats.kstest(scale, stats.uniform(0.01, 2.99).cdf).pvalue > 0.01
    assert [array.shape for array in vars(load_stream("segments")[0].train).values()] == [
        (1000, 5),
        (1000, 5),
        (1000, 0),
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_latents_have_the_stated_moments_and_are_uncorrelated(family):
    stream = Gauss(family=family, rows=100_000)
    rows, (location, scale) = stream.domain(3).train, stream.distribution(3)
    standard = np.hstack([(rows.changing - location) / scale, rows.invariant])
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.015)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(4), atol=0.035)


def test_the_default_mixer_is_two_leaky_orthogonal_layers():
    mix = MixedGauss(seed=3).mix
    for z in np.random.default_rng(0).normal(size=(20, 4)):
        jacobian = approx_fprime(z, lambda point: mix(point[None])[0])
        fifths = np.log(abs(np.linalg.det(jacobian))) / np.log(0.2)  # one for each negative unit
        assert fifths == pytest.approx(round(fifths), abs=1e-3)
        assert (z < 0).sum() <= round(fifths) <= (z < 0).sum() + 4


@given(st.sampled_from(list(BENDS)), st.integers(1, 5), st.integers(0, 3), st.integers(0, 99))
def test_every_mixer_has_full_rank(kind, latents, extra, seed):
    rng = np.random.default_rng(seed)
    mix = random_mixer(kind, [latents, latents + extra, latents + extra], rng)
    jacobian = approx_fprime(rng.normal(size=latents), lambda point: mix(point[None])[0]).reshape(-1, latents)
    assert np.linalg.matrix_rank(jacobian, tol=1e-4) == latents


@given(st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_a_longer_stream_begins_with_the_shorter_one(domains, seed):
    for short, long in zip(load_stream(TINY, domains=domains, seed=seed), load_stream(TINY, seed=seed), strict=False):
        np.testing.assert_array_equal(short.train.x, long.train.x)
        np.testing.assert_array_equal(short.test.changing, long.test.changing)


def test_data_and_order_are_seeded_apart():
    def marks(**seeds):
        return [domain.train.x[0, 0] for domain in load_stream(TINY, **seeds)]

    assert marks(seed=1) == marks(seed=2, data_seed=1) == marks(seed=1, init_seed=5) != marks(seed=2)
    assert marks(order_seed=1) != marks()
    assert sorted(marks(order_seed=1)) == sorted(marks())


def test_a_schedule_says_which_latents_change_and_its_last_entry_repeats():
    stream = Gauss(changing=3, schedule="100/010/011")
    locations = np.array([stream.distribution(u)[0] for u in range(6)])
    assert (np.diff(locations, axis=0) != 0).astype(int).tolist() == [[1, 0, 0], [0, 1, 0]] + [[0, 1, 1]] * 3


def test_scale_or_location_can_change_alone():
    assert Gauss(changes="scale").distribution(4)[0].tolist() == [0, 0]
    assert Gauss(changes="location").distribution(4)[1].tolist() == [1, 1]


def test_noise_is_added_to_the_same_rows():
    clean, noisy = (Gauss(observations=12, noise=noise).domain(0).train for noise in (0, 0.01))
    assert clean.x.shape[1] == 12
    assert (noisy.x - clean.x).std() == pytest.approx(0.01, rel=0.02)


def test_rows_refuse_missing_values_and_mismatched_lengths():
    with pytest.raises(InputError, match="NaN"):
        Rows(np.full((9, 2), np.nan), np.zeros((9, 1)), np.zeros((9, 1)))
    with pytest.raises(InputError, match=r"changing has shape \(8, 1\)"):
        Rows(np.zeros((9, 2)), np.zeros((8, 1)), np.zeros((9, 1)))


def test_each_domain_is_an_avalanche_experience_with_observations_and_labels_only():
    domains = load_stream(TINY, domains=3)
    benchmark = as_benchmark(domains)
    assert isinstance(benchmark, CLScenario)
    for stream, split in {"train": "train", "valid": "validation", "test": "test"}.items():
        for u, experience in enumerate(benchmark.streams[stream]):
            x, y, t = experience.dataset[5]
            assert (y, t, experience.task_labels, experience.dataset.targets[5]) == (u, u, [u], u)
            np.testing.assert_array_equal(x, getattr(domains[u], split).x[5].astype("float32"))
            quick = rows_of(experience)
            del experience.rows
            assert all(map(torch.equal, quick, rows_of(experience)))


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 3))
def test_batches_hold_every_row_once_a_pass_with_its_own_label(rows, size, passes):
    loader = Batches(torch.arange(rows)[:, None], torch.arange(rows), size, passes=passes)
    x, y, t = map(torch.cat, zip(*(batches := list(loader)), strict=True))
    assert len(batches) == len(loader)
    assert x[:, 0].tolist() == y.tolist() == t.tolist()
    assert x[:, 0].bincount().tolist() == [passes] * rows
