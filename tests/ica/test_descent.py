"""The parts of a fit, against autograd and closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccrl_avalanche.ica.flow import descent, schedule
from ccrl_avalanche.ica.flow.forms import KINDS, Form, build
from ccrl_avalanche.ica.flow.joint import RIDGE, JointObjective
from ccrl_avalanche.ica.flow.objective import Objective, distortion
from ccrl_avalanche.ica.flow.prior import neg_log_prob
from ccrl_avalanche.ica.flow.sample import Sample
from ccrl_avalanche.ica.flow.selection import evaluate
from ccrl_avalanche.ica.rows import Split, split
from ccrl_avalanche.ica.settings import OBJECTIVE

FORM = Form("hinge", 1, 3)
MEANS, SCALES = torch.tensor([[0.0, 0, 0], [3, 0, 0], [-2, 0, 0]]), torch.tensor([[1.0, 1, 1], [0.1, 1, 1], [2, 1, 1]])
MIXING = torch.tensor([[1.0, 0.5, 0], [0.3, 1, 0.5], [-1, 0, 2]])


def linear_domains(rows=600):
    pairs = zip(MEANS, SCALES, strict=True)
    return [split(((mean + scale * torch.randn(rows, 3)) @ MIXING).double().numpy()) for mean, scale in pairs]


def problem(domains, changing=1, starts=2):
    generator = torch.Generator().manual_seed(0)
    objective = Objective(build(FORM), Sample(domains, np.zeros(3), generator), changing)
    return objective, torch.nn.functional.pad(objective.stack.fresh(starts, generator), (0, objective.sizes[1]))


def descended(objective, weights, steps=150):
    return descent.descend(objective, weights, torch.full((len(weights),), 0.7), torch.zeros(len(weights)), steps)


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("changing", [1, None])
def test_descent_reaches_the_entropy_of_linear_gaussian_domains(dense, changing, monkeypatch):
    if not dense:
        monkeypatch.setattr(descent, "DESCENT", replace(descent.DESCENT, most_dense_weights=0))
    objective, weights = problem(linear_domains(6000), changing)
    best = min(evaluate(objective, FORM, descended(objective, weights, 250), 3), key=lambda one: one.cost)
    volumes = MIXING.slogdet().logabsdet
    entropy = 1.5 * math.log(math.tau * math.e) + SCALES.log().sum(1).mean() + volumes
    assert best.loss == pytest.approx(entropy.item(), abs=0.07)
    assert best.changes.sum() == 1


def stated_loss(objective, weights, rows, regularisation):
    """As the docstrings of `objective.py` and `joint.py` define it."""
    blocks, shape = objective.unpack(weights[..., None])
    z, log_det, matrix_log_dets = objective.stack.run(blocks, rows.x.flatten(1))
    z = z.unflatten(2, rows.x.shape[1:])
    centred = z - (mean := z.mean(3, keepdim=True))
    if isinstance(objective, JointObjective):
        covariance = torch.einsum("sidr,sjdr->sdij", centred, centred) / z.shape[3]
        prior = (covariance * (1 + (RIDGE + rows.floor.max()) * torch.eye(z.shape[1]))).logdet().mean(1) / 2
    else:
        variance = centred.square().mean(3, keepdim=True)
        variance = variance + rows.floor * variance.mean(2, keepdim=True)
        inside = variance.log().mean((2, 3)) / 2
        change, cost = (
            (variance.mean((2, 3)) + mean.var((2, 3), correction=0)).log() / 2 - inside,
            OBJECTIVE.change_cost,
        )
        paid = cost * (1 - (-change / cost).exp()) if objective.changing is None else change[:, objective.changing :]
        prior = (neg_log_prob((centred / variance.sqrt()).flatten(2), shape).mean(2) + inside).sum(1) + paid.sum(1)
    curvature = OBJECTIVE.curvature_weight * objective.stack.curvature(blocks).sum(1)
    penalty = regularisation * (distortion(blocks["matrix"], matrix_log_dets) + curvature)
    return (
        prior
        - log_det.mean(1)
        - matrix_log_dets.sum(1)
        + penalty
        + OBJECTIVE.shape_decay * shape.square().sum((0, 2, 3))
    )


@given(
    st.sampled_from(list(KINDS)),
    st.integers(1, 3),
    st.integers(2, 5),
    st.sampled_from([(Objective, None), (Objective, 0), (Objective, 2), (JointObjective, None)]),
    st.integers(0, 1000),
)
def test_the_gradient_is_autograds(kind, depth, width, prior, seed):
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    domains = [split(rng.normal(0.3 * u, 1 + 0.2 * u, (rows, width))) for u, rows in enumerate((12, 40, 90))]
    stack = build(Form(kind, depth, width))
    objective = prior[0](stack, Sample(domains, np.zeros(width), generator), prior[1])
    weights = torch.nn.functional.pad(stack.fresh(2, generator), (0, objective.sizes[1]))
    weights += 0.15 * torch.randn(weights.shape, generator=generator)
    rows, regularisation = objective.batch(), torch.tensor([0.1, 1.0])
    found = objective.gradient(weights, rows, regularisation)
    (exact,) = torch.autograd.grad(
        stated_loss(objective, weights.requires_grad_(), rows, regularisation).sum(), weights
    )
    torch.testing.assert_close(found, exact, atol=2e-3 * exact.abs().max().item(), rtol=0)


def test_a_step_takes_a_bounded_number_of_domains_and_each_gets_its_turn():
    domains = [split(np.full((8 + u, 1), float(u))) for u in range(40)]
    sample = Sample(domains, np.zeros(1), torch.Generator().manual_seed(0))
    draws = [Objective(build(Form("hinge", 1, 1)), sample, None).batch() for _ in range(30)]
    assert {one.x.shape[1] for one in draws} == {descent.DESCENT.most_batch_domains}
    assert len(torch.cat([one.x for one in draws]).unique()) == 40
    assert all(torch.equal(one.floor, sample.floor[one.x[0, :, 0].long()]) for one in draws)


def test_a_start_trains_as_it_would_alone_even_beside_one_that_diverges():
    domains = linear_domains()
    (objective, weights), (again, _) = problem(domains), problem(domains)
    weights[1] = math.nan
    together = descended(objective, weights, 10)
    torch.testing.assert_close(together[0], descended(again, weights[:1], 10)[0], atol=1e-3, rtol=0)
    assert [math.isfinite(one.cost) for one in evaluate(objective, FORM, together, 3)] == [True, False]


def test_held_out_rows_move_the_score_and_nothing_else():
    domains = linear_domains()
    results = []
    for version in (domains, [Split(one.fit, 3 * one.held_out) for one in domains]):
        objective, weights = problem(version)
        results.append(evaluate(objective, FORM, descended(objective, weights, 10), 3)[0])
    assert all(torch.equal(*(getattr(one, name) for one in results)) for name in ("weights", "location", "scale"))
    assert results[1].loss > results[0].loss + 1


def test_the_fisher_matrix_is_the_covariance_of_single_rows_gradients():
    objective, weights = problem(linear_domains()[:1], changing=0, starts=1)
    weights[:, : objective.sizes[0]] += 0.2 * torch.randn(objective.sizes[0])
    rows, stack = objective.sample.draw(40, 3), objective.stack
    stack.weights.data = weights[0, : objective.sizes[0]]
    z, log_det = stack(rows.x[:, 0].T)
    losses = ((z - z.detach().mean(0)).square() / z.detach().var(0, correction=0)).sum(1) / 2 - log_det
    gradients = torch.stack([torch.autograd.grad(loss, stack.weights, retain_graph=True)[0] for loss in losses])
    size = len(stack.weights)
    fisher = objective.fisher(weights, rows)[0, :size, :size]
    torch.testing.assert_close(fisher, gradients.T.cov(correction=0), atol=1e-3, rtol=1e-3)


def test_a_batch_draws_evenly_from_domains_of_any_size():
    domains = [split(np.full((rows, 1), mean)) for rows, mean in ((60, -5.0), (6000, 5.0))]
    assert Sample(domains, np.zeros(1), torch.Generator()).draw(50, 1).x.mean(2).tolist() == [[-5, 5]]


def test_every_challenger_gets_its_turn_and_a_large_flow_only_when_the_domains_have_doubled():
    def firsts(size, last):
        return {domains: row[0] for domains in range(1, last + 1) if (row := schedule.challengers(domains, size)[1])}

    assert firsts(100, 6) == {3: "deeper", 4: "other family", 5: "shallower", 6: "deeper"}
    assert firsts(5000, 40) == {4: "deeper", 8: "other family", 16: "shallower", 32: "deeper"}
