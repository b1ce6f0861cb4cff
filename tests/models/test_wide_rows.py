from functools import cache

import numpy as np
import pytest
import torch
from helpers import IMAGES, assembled, flat, small_run, trained, weights
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from ccrl_avalanche import InputError, load_run, load_stream
from ccrl_avalanche.models.conv_vae import ConvVAE, as_maps
from ccrl_avalanche.models.flow import Flow
from ccrl_avalanche.models.linear import principal_axes
from ccrl_avalanche.runs.registry import registered

TINY = {"stream": IMAGES, "model": "conv_vae[filters=1,hidden=4]", "domains": 2, "batch_size": 8, "memory": 8}
WIDE = "sprites[rows=8,test_rows=8]"


@cache
def tiny_weights(strategy):
    return weights(strategy, epochs=1, **TINY)


@given(st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(1, 4)))
def test_an_image_of_any_shape_keeps_its_pixels_in_place(shape):
    model, images = ConvVAE(int(np.prod(shape)), 3, 2, shape, filters=1, hidden=2), torch.rand(2, *shape)
    assert torch.equal(as_maps(images.flatten(1), shape)[1, -1], images[1, :, :, -1])
    last = model.decoder.layers[-1].requires_grad_(False)
    last.weight.zero_(), last.bias.copy_(torch.arange(shape[2]))
    decoded = model.outputs(images.flatten(1))[:, 3:].reshape(images.shape)
    assert torch.equal(decoded, last.bias.expand(images.shape))


def test_conv_vaes_loss_ignores_the_images_brightness_and_contrast():
    model, x, noise = ConvVAE(48, 3, 2, (4, 4, 3)), torch.rand(9, 48), torch.randn(9, 3)
    terms = []
    for images in (x, 0.5 + x / 20):
        model.prepare(images)
        terms.append(model.loss_terms(images, *model.own_parameters(torch.zeros(9, dtype=torch.long)), noise))
    torch.testing.assert_close(*terms, rtol=1e-3, atol=1e-5)


def test_conv_vae_learns_to_draw_new_images_better_than_their_mean():
    stream = "sprites[pixels=16,rows=160,test_rows=32]"
    made = trained("naive", stream=stream, model="conv_vae[filters=8]", domains=1, epochs=10, batch_size=16, seed=100)
    x = torch.tensor(made.plan.domains[0].test.x)
    assert (made.template.model.outputs(x)[:, 4:] - x).square().mean() < 0.8 * x.var(0).mean()


@pytest.mark.parametrize("strategy", sorted(registered("strategy").keys() - {"naive", "refit"}))
def test_every_gradient_strategy_changes_how_conv_vae_trains(strategy):
    changed = tiny_weights(strategy)
    assert changed.isfinite().all() and not torch.equal(changed, tiny_weights("naive"))


def test_a_stored_conv_vae_encodes_as_it_did():
    run = load_run(small_run(out="run", **TINY).folder)
    x = np.vstack([domain.test.x for domain in load_stream(IMAGES, domains=2)])
    np.testing.assert_allclose(run.encode(x)[:, :3], run.latents["estimated"], rtol=1e-5)


@pytest.mark.parametrize(
    ("strategy", "model", "stream", "reason"),
    [
        ("naive", "conv_vae", "gauss[rows=8,test_rows=8]", "convolutions need images"),
        ("refit", "conv_vae", IMAGES, "use model flow"),
        ("joint", "gin", WIDE, "3,072 columns"),
        ("replay", "flow", WIDE, "3,072 columns.*such as refit"),
    ],
)
def test_what_cannot_run_is_refused_before_training(strategy, model, stream, reason):
    with pytest.raises(InputError, match=reason):
        assembled(strategy, stream, model=model, domains=1)


@pytest.mark.parametrize("strategy", ["refit", "joint"])
def test_the_learners_flow_grows_only_in_step_with_the_columns(strategy):
    model = assembled(strategy, "sprites[pixels=64,rows=8,test_rows=8]", model="flow", domains=1).template.model
    assert len(flat(model.parameters())) < 3 * 12_288


def test_a_wide_flow_that_was_stored_with_its_whole_stack_still_opens(monkeypatch):
    old, x = Flow(6, 4, 2), torch.randn(5, 6)
    monkeypatch.setattr("ccrl_avalanche.models.invertible.WIDEST", 5)
    (new := Flow(6, 4, 2)).restore(old.state_dict())
    assert torch.equal(new.encode(x), old.encode(x))


def test_the_principal_axes_of_wide_rows_are_those_of_a_full_decomposition():
    x = load_stream("sprites[rows=100,test_rows=8]", domains=1, seed=100)[0].train.x.astype(float)
    _, lengths, directions = np.linalg.svd(x - x.mean(0), full_matrices=False)
    variances, axes = principal_axes(x - x.mean(0), 4)
    np.testing.assert_allclose(variances, lengths[:4] ** 2 / 100, rtol=1e-6)
    assert subspace_angles(axes, directions[:4].T).max() < 1e-3
