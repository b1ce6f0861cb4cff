"""Every kind of layer, and the prior, against autograd and closed forms."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ccrl_avalanche.ica.flow.forms import KINDS, Form, build
from ccrl_avalanche.ica.flow.prior import from_normal, neg_log_prob

forms = st.builds(Form, st.sampled_from(list(KINDS)), st.integers(1, 4), st.integers(2, 5))
seeds = st.integers(0, 1000)


def bent(form, seed):
    torch.manual_seed(seed)
    stack = build(form).double().requires_grad_(False)
    stack.weights += 0.15 * torch.randn_like(stack.weights)
    return stack, torch.randn(7, form.width, dtype=torch.float64)


@given(forms, seeds)
def test_the_log_determinant_is_the_jacobians(form, seed):
    stack, x = bent(form, seed)
    jacobians = torch.autograd.functional.jacobian(lambda x: stack(x)[0].sum(0), x).transpose(0, 1)
    torch.testing.assert_close(stack(x)[1], jacobians.slogdet().logabsdet)


@given(forms, seeds)
def test_the_inverse_undoes_the_map(form, seed):
    stack, x = bent(form, seed)
    z, log_det = stack(x)
    torch.testing.assert_close(stack.inverse(z), (x, -log_det))


@given(forms, seeds)
def test_a_batch_of_starts_gives_what_each_start_does(form, seed):
    (first, x), (second, _) = bent(form, seed), bent(form, seed + 1)
    weights = torch.stack([first.weights, second.weights])[..., None]
    expected = torch.stack([first(x)[0].T, second(x)[0].T])
    torch.testing.assert_close(first.run(first.split(weights), x.T)[0], expected)


@given(forms, seeds, st.lists(st.integers(0, 4), max_size=3))
def test_new_layers_leave_the_map_as_it_was(form, seed, places):
    stack, x = bent(form, seed)
    plan = list(range(form.depth))
    for place in places:
        plan.insert(place, None)
    deeper = build(form._replace(depth=len(plan))).double().requires_grad_(False)
    deeper.weights.copy_(stack.rebuilt(stack.weights, plan, None))
    torch.testing.assert_close(deeper(x), stack(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dropped", [0, 1, 2])
def test_dropping_a_straight_layer_changes_the_map_by_a_shift_at_most(dropped):
    stack, x = bent(Form("hinge", 3, 3), 0)
    stack.split(stack.weights[None])["angle"][0, dropped] = 0
    shallower = build(Form("hinge", 2, 3)).double().requires_grad_(False)
    shallower.weights.copy_(stack.rebuilt(stack.weights, [i for i in range(3) if i != dropped], None))
    assert (shallower(x)[0] - stack(x)[0]).std(0).max() < 1e-9


@given(st.lists(st.floats(-0.5, 0.5), min_size=4, max_size=4))
def test_every_shape_is_the_density_of_its_draws(values):
    shape = torch.tensor(values, dtype=torch.float64)
    noise = torch.linspace(-4, 4, 9, dtype=torch.float64, requires_grad=True)
    u = from_normal(noise, shape)
    (slope,) = torch.autograd.grad(u.sum(), noise)
    torch.testing.assert_close(neg_log_prob(u, shape), slope.log() - torch.tensor(stats.norm.logpdf(noise.detach())))


def test_shapes_reach_heavy_bounded_and_skewed_latents():
    def draws(log_tail, skew):
        return from_normal(torch.randn(100_000), torch.tensor([0, 0, log_tail, skew]))

    assert stats.kurtosis(draws(-0.7, 0)) > 3
    assert stats.kurtosis(draws(1.5, 0)) < -0.7
    assert stats.skew(draws(0, -1)) > 1
