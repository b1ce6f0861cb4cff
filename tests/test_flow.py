"""The flow's layers, prior and likelihood, against autograd, nflows and closed forms."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nflows.distributions import StandardNormal
from nflows.flows import Flow as ReferenceFlow
from scipy import stats

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.models.flow.layers import Form, build
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.models.flow.prior import from_normal, surprise

forms = st.builds(Form, st.sampled_from(["hinge", "coupling"]), st.integers(1, 4), st.integers(2, 5))
seeds = st.integers(0, 1000)


def bent(form, seed):
    torch.manual_seed(seed)
    stack = build(form).double().requires_grad_(False)
    stack.weights += 0.15 * torch.randn_like(stack.weights)
    return stack, torch.randn(7, form.width, dtype=torch.float64)


def shaken(model, domains=2):
    model.grow(domains)
    model.requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.12 * torch.randn_like(parameter)
    return model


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
def test_a_batch_of_starts_and_copies_for_each_row_give_what_each_start_does(form, seed):
    (first, x), (second, _) = bent(form, seed), bent(form, seed + 1)
    weights = torch.stack([first.weights, second.weights])[..., None]
    expected = torch.stack([first(x)[0].T, second(x)[0].T])
    for copies in (weights, weights.expand(-1, -1, len(x))):
        torch.testing.assert_close(first.run(first.split(copies), x.T)[0], expected)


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
    torch.testing.assert_close(surprise(u, shape), slope.log() - torch.tensor(stats.norm.logpdf(noise.detach())))


def test_shapes_reach_heavy_bounded_and_skewed_latents():
    def draws(log_tail, skew):
        return from_normal(torch.randn(100_000), torch.tensor([0, 0, log_tail, skew]))

    assert stats.kurtosis(draws(-0.7, 0)) > 3
    assert stats.kurtosis(draws(1.5, 0)) < -0.7
    assert stats.skew(draws(0, -1)) > 1


def test_with_standard_priors_the_likelihood_is_that_of_an_nflows_flow():
    model, x = Flow(3, 3, 1), torch.randn(20, 3)
    model.stack.weights.data += 0.2 * torch.randn_like(model.stack.weights)
    expected = -ReferenceFlow(model.stack, StandardNormal([3])).log_prob(x)
    torch.testing.assert_close(model(x, torch.zeros(20, dtype=torch.long))[:, 0], expected)


@pytest.mark.parametrize("form", [Form("hinge", 2, 2), Form("coupling", 2, 2), Form("hinge", 2, 1)])
def test_a_domains_density_sums_to_one_and_has_the_mean_of_its_samples(form):
    model = Flow(2, 1, 1)
    model.reform(form)
    shaken(model).whitener *= 2
    axis = torch.linspace(-12, 12, 400)
    grid = torch.cartesian_prod(axis, axis)
    mass = (-model(grid, torch.ones(len(grid), dtype=torch.long))[:, 0]).exp() * (axis[1] - axis[0]) ** 2
    assert math.isclose(mass.sum(), 1, abs_tol=0.005)
    torch.testing.assert_close(
        model.sample(torch.ones(50_000, dtype=torch.long)).mean(0), mass @ grid, atol=0.02, rtol=0
    )


def test_a_saved_flow_brings_its_own_layers_and_count():
    saved, loaded, x = Flow(5, 3, 2), Flow(5, 3, "auto"), torch.randn(9, 5)
    saved.reform(Form("coupling", 3, 4))
    loaded.restore(shaken(saved).state_dict())
    assert (loaded.form, loaded.changing) == (saved.form, 2)
    assert torch.equal(loaded(x, torch.arange(9) % 2), saved(x, torch.arange(9) % 2))


def test_more_latents_than_columns_are_refused():
    with pytest.raises(InputError, match="4 latents in 3 columns"):
        Flow(3, 4, 1)
