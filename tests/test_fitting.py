"""The parts of a fit, against autograd and closed forms."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.fitting import descent
from ccrl_avalanche.fitting.memories import StoredRows
from ccrl_avalanche.fitting.objective import Objective
from ccrl_avalanche.fitting.readout import align, select
from ccrl_avalanche.fitting.refit import _weights, refit
from ccrl_avalanche.fitting.sample import Sample, Split, split
from ccrl_avalanche.fitting.solution import judge
from ccrl_avalanche.models.flow.layers import Form, build
from ccrl_avalanche.models.flow.model import Flow

FORM = Form("hinge", 1, 3)
MEANS, SCALES = torch.tensor([[0.0, 0, 0], [3, 0, 0], [-2, 0, 0]]), torch.tensor([[1.0, 1, 1], [0.1, 1, 1], [2, 1, 1]])
MIXING = torch.tensor([[1.0, 0.5, 0], [0.3, 1, 0.5], [-1, 0, 2]])


def linear_domains(rows=600):
    return [split((mean + scale * torch.randn(rows, 3)) @ MIXING) for mean, scale in zip(MEANS, SCALES, strict=True)]


def problem(domains, changing=1, starts=2):
    generator = torch.Generator().manual_seed(0)
    objective = Objective(build(FORM), Sample(domains, 3, generator), changing)
    return objective, torch.nn.functional.pad(objective.stack.fresh(starts, generator), (0, objective.sizes[1]))


def descended(objective, weights, steps=150):
    return descent.descend(objective, weights, torch.full((len(weights),), 0.7), torch.zeros(len(weights)), steps)


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("changing", [1, None])
def test_descent_reaches_the_entropy_of_linear_gaussian_domains(dense, changing, monkeypatch):
    if not dense:
        monkeypatch.setattr(descent, "MOST_DENSE_WEIGHTS", 0)
    objective, weights = problem(linear_domains(6000), changing)
    best = min(judge(objective, FORM, descended(objective, weights, 250), 3), key=lambda one: one.cost)
    volumes = MIXING.slogdet().logabsdet + objective.sample.whitening.matrix.slogdet().logabsdet
    entropy = 1.5 * math.log(math.tau * math.e) + SCALES.log().sum(1).mean() + volumes
    assert best.loss == pytest.approx(entropy.item(), abs=0.07)
    assert best.changes.sum() == 1


def test_a_start_trains_as_it_would_alone_even_beside_one_that_diverges():
    domains = linear_domains()
    (objective, weights), (again, _) = problem(domains), problem(domains)
    weights[1] = math.nan
    together = descended(objective, weights, 10)
    torch.testing.assert_close(together[0], descended(again, weights[:1], 10)[0], atol=1e-3, rtol=0)
    assert [math.isfinite(one.cost) for one in judge(objective, FORM, together, 3)] == [True, False]


def test_held_out_rows_move_the_score_and_nothing_else():
    domains = linear_domains()
    results = []
    for version in (domains, [Split(fit, 3 * held_out) for fit, held_out in domains]):
        objective, weights = problem(version)
        results.append(judge(objective, FORM, descended(objective, weights, 10), 3)[0])
    assert all(torch.equal(*(getattr(one, name) for one in results)) for name in ("weights", "location", "scale"))
    assert results[1].loss > results[0].loss + 1


def test_the_fisher_matrix_is_the_covariance_of_single_rows_gradients():
    objective, weights = problem(linear_domains()[:1], changing=0, starts=1)
    weights[:, : objective.sizes[0]] += 0.2 * torch.randn(objective.sizes[0])
    x, stack = objective.sample.draw(40, 3), objective.stack
    stack.weights.data = weights[0, : objective.sizes[0]]
    z, log_det = stack(x[:, 0].T)
    losses = ((z - z.detach().mean(0)).square() / z.detach().var(0, correction=0)).sum(1) / 2 - log_det
    gradients = torch.stack([torch.autograd.grad(loss, stack.weights, retain_graph=True)[0] for loss in losses])
    size = len(stack.weights)
    fisher = objective.fisher(weights, x)[0, :size, :size]
    torch.testing.assert_close(fisher, gradients.T.cov(correction=0), atol=1e-3, rtol=1e-3)


def test_domains_weigh_the_same_whatever_their_sizes():
    sample = Sample([split(torch.randn(rows, 2) + mean) for rows, mean in ((60, -5), (6000, 5))], 2, torch.Generator())
    assert sample.whitening.centre.abs().max() < 0.3
    torch.testing.assert_close(sample.draw(5000, 2).flatten(1).cov(), torch.eye(2), atol=0.06, rtol=0)


@given(st.integers(4, 300), st.integers(4, 300))
def test_memory_keeps_to_its_budget_and_to_each_side_of_the_split(rows, budget):
    arrived, memory = split(torch.arange(rows)[:, None]), StoredRows(budget)
    memory.add(arrived, None)
    (kept,) = memory.recall()
    assert len(torch.cat(kept).unique()) == len(torch.cat(kept)) == min(rows, budget)
    assert all(len(part) and torch.isin(part, whole).all() for part, whole in zip(kept, arrived, strict=True))


def test_a_previous_solution_is_the_same_map_under_a_new_whitening():
    model, domains = Flow(3, 3, 1), linear_domains()
    refit(model, domains[:2], warm=False, effort=0.05, brief=True)
    whitening, stack, x = Sample(domains, 3, torch.Generator()).whitening, build(model.form), domains[2].fit
    with torch.no_grad():
        stack.weights.copy_(_weights(model, whitening)[: len(stack.weights)])
    torch.testing.assert_close(stack(whitening(x).float())[0], model.transform(x)[0], atol=1e-3, rtol=1e-3)


def test_the_model_holds_the_solution_that_was_scored():
    model, domains = Flow(3, 3, 1), linear_domains()
    loss = refit(model, domains, warm=False, effort=0.3, brief=True)
    losses = [model(x, torch.full((len(x),), u)).mean().item() for u, (_, x) in enumerate(domains)]
    assert loss == pytest.approx(sum(losses) / 3, abs=0.01)


@given(st.permutations(range(4)), st.lists(st.sampled_from([-1.0, 1.0]), min_size=4, max_size=4), st.integers(0, 4))
def test_alignment_restores_order_and_sign_and_puts_newcomers_last(order, signs, known):
    domain = torch.arange(200) % 4
    old = torch.randn(200, 4) + 10 * domain[:, None]  # the means alone cannot tell these latents apart
    new = old[:, order] * torch.tensor(signs)
    assert torch.equal((new @ align(new, old[:, :known], domain).T)[:, :known], old[:, :known])


def test_the_invariant_latents_are_the_outputs_that_drive_the_columns():
    outputs = torch.randn(5000, 4)
    x = outputs @ torch.tensor([[0.01, 0, 0, 0], [1, 1, 0, 0], [0, 0.01, 0, 0], [0, 1, 1, 1]])
    readout = select(outputs, x, torch.tensor([False, True, False, False]), 2)
    torch.testing.assert_close(readout.abs(), torch.eye(4)[[1, 3]], atol=0.06, rtol=0)


@pytest.mark.parametrize("extra", ["constant", "duplicate"])
def test_a_column_that_adds_nothing_does_no_harm(extra):
    def widened(x):
        return torch.cat([x, x[:, :1] * (extra == "duplicate")], 1)

    model, domains = Flow(4, 3, 1), linear_domains()
    refit(model, [Split(*map(widened, domain)) for domain in domains], warm=False, effort=0.6, brief=True)
    x = domains[0].held_out
    assert torch.stack([model.encode(widened(x))[:, 0], (x @ MIXING.inverse())[:, 0]]).corrcoef()[0, 1].abs() > 0.95


def test_bad_rows_are_refused():
    with pytest.raises(InputError, match="at least 4 rows"):
        split(torch.zeros(3, 2))
    with pytest.raises(InputError, match="missing or infinite"):
        Sample([split(torch.full((9, 2), math.nan))], 2, torch.Generator())
