"""The flow's likelihood, against nflows and integration."""

import math

import numpy as np
import pytest
import torch
from nflows.distributions import StandardNormal
from nflows.flows import Flow as ReferenceFlow

from ccrl_avalanche import InputError
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.models.flow import Flow


def shaken(model, domains=2):
    model.grow(domains)
    model.remember(torch.randn(50, 2), torch.arange(50) % 2)
    model.requires_grad_(False).eval().prepare(1.5 * torch.randn(50, 2) + 1)
    for parameter in model.parameters():
        parameter += 0.12 * torch.randn_like(parameter)
    return model


def test_with_standard_priors_the_likelihood_is_that_of_an_nflows_flow():
    model, x = Flow(3, 3, 1).eval(), torch.randn(20, 3)
    model.remembered = True
    model.stack.weights.data += 0.2 * torch.randn_like(model.stack.weights)
    expected = -ReferenceFlow(model.stack, StandardNormal([3])).log_prob(x)
    torch.testing.assert_close(model(x, torch.zeros(20, dtype=torch.long))[:, 0], expected)


def adopting(layers="hinge", latents=2):
    rng, model = np.random.default_rng(0), Flow(2, "auto", "auto")
    domains = [(str(u), np.tanh(rng.normal(u, 0.4, (200, 2))) @ [[2, 1], [0, 1]]) for u in range(2)]
    options = Options(latents=latents, changing=1, layers=layers, depth=1, effort=0.03)
    model.adopt(Learner(0).learn(domains, options).representation)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: shaken(Flow(2, 1, 1, "hinge", 2)),
        lambda: shaken(Flow(2, 2, 1, "coupling", 2)),
        adopting,
        lambda: adopting("coupling"),
        lambda: adopting(latents=1),
    ],
)
def test_a_domains_density_sums_to_one_and_has_the_mean_of_its_samples(make):
    model, axis = make(), torch.linspace(-12, 12, 600)
    grid = torch.cartesian_prod(axis, axis)
    mass = (-model(grid, torch.ones(len(grid), dtype=torch.long))[:, 0]).exp() * (axis[1] - axis[0]) ** 2
    assert math.isclose(mass.sum(), 1, abs_tol=0.005)
    drawn = model.sample(torch.ones(50_000, dtype=torch.long))
    torch.testing.assert_close(drawn.mean(0), mass @ grid, atol=0.02, rtol=0)


def test_a_domain_that_the_learner_has_not_seen_is_an_even_mixture_of_the_others():
    model, x = adopting(), torch.rand(9, 2)
    first, second, unseen = (-model(x, torch.full((9,), u)) for u in (0, 1, 5))
    torch.testing.assert_close(unseen, torch.logaddexp(first, second) - math.log(2))


def test_a_saved_flow_brings_its_own_layers_and_counts():
    saved, loaded, x = adopting(latents=1), Flow(2, "auto", "auto"), torch.randn(9, 2)
    loaded.restore(saved.state_dict())
    assert (loaded.latents, loaded.changing) == (1, 1)
    assert torch.equal(loaded(x, torch.arange(9) % 2), saved(x, torch.arange(9) % 2))
    assert torch.equal(loaded.encode(x), saved.encode(x))


def test_more_latents_than_columns_are_refused():
    with pytest.raises(InputError, match="4 latents in 3 columns"):
        Flow(3, 4, 1)
