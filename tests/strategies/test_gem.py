import numpy as np
import pytest
import torch
from helpers import assembled, flat, gradient, loss_with, needs_compiler, shared, spy, without_noise
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, nnls
from torch.nn.functional import normalize
from torch.testing import assert_close

from ccrl_avalanche import TrainingError
from ccrl_strategies.gem import GEM, project


def direct(current, earlier):
    """Moreau's decomposition: take away the projection on the polar cone, found by non-negative least squares."""
    rows, length = normalize(earlier.double(), eps=1e-300).numpy(), current.double().norm().item()
    unit = current.double().numpy() / length
    return torch.from_numpy((unit + rows.T @ nnls(rows.T, -unit)[0]) * length)


def assert_solves_equation_7(projected, current, earlier, tolerance=1e-5):
    length = current.double().norm()
    assert (normalize(earlier.double(), eps=1e-300) @ projected.double() >= -tolerance * length).all()
    assert (projected.double() - direct(current, earlier)).norm() <= tolerance * length


def test_projection_equals_the_primal_problem_solved_as_written():
    current, earlier = torch.randn(12).double(), torch.randn(6, 12).double()
    v, b = current.numpy(), earlier.numpy()
    constraint = {"type": "ineq", "fun": lambda w: b @ w}
    solution = minimize(lambda w: np.sum((v - w) ** 2), v, method="SLSQP", constraints=constraint, tol=1e-14).x
    assert (b @ v).min() < 0
    np.testing.assert_allclose(project(current, earlier), solution, atol=1e-6)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 9999),
    exponents=st.lists(st.integers(-30, 30), min_size=2, max_size=12),
    width=st.sampled_from([3, 50]),
    twist=st.sampled_from([1.0, -1.0, 0.0, None]),
)
def test_projection_survives_duplicate_opposite_zero_tiny_and_huge_gradients(seed, exponents, width, twist):
    torch.manual_seed(seed)
    vectors = torch.randn(len(exponents), width) * 10 ** torch.tensor(exponents).float()[:, None]
    current, earlier = vectors[0], vectors[1:]
    if twist is not None:
        earlier = torch.cat([earlier, twist * earlier[:2]])
    assert_solves_equation_7(project(current, earlier), current, earlier, 1e-4)


def test_margin_bounds_the_dual_variables():
    current, earlier = torch.tensor([-1.0, 1.0, 1.0]), torch.tensor([[4.0, 0, 0], [0, 3.0, 0]])
    assert_close(project(current, earlier, margin=0.1), current + torch.tensor([0.25, 0.1]) @ earlier)


@pytest.mark.parametrize("compile", ["off", pytest.param("on", marks=needs_compiler)])
def test_the_optimiser_gets_the_solution_of_equation_7_at_every_step(compile):
    gem, projections = GEM(24), []

    def inspect(template):
        model, handed = template.model, flat(p.grad for p in shared(template.model))
        batches = [*gem.memory.by_domain(), (template.mb_x, template.mb_task_id)]
        losses = [loss_with(model, x, domain, torch.zeros(len(x), 4)) for x, domain in batches]
        *earlier, current = [gradient(loss, model) for loss in losses]
        assert [int(domain[0]) for _, domain in batches] == list(range(template.clock.train_exp_counter + 1))
        if earlier:
            assert_solves_equation_7(handed, current, torch.stack(earlier), 1e-3)
            projections.append(bool((torch.stack(earlier) @ current < 0).any()))
        own = model.domains[-1]
        assert_close(own.grad, torch.autograd.grad(losses[-1], own)[0], atol=1e-4, rtol=1e-2)

    made = without_noise(assembled([gem, spy(before_update=inspect)], domains=4, epochs=6, compile=compile))
    for _ in range(4):
        made.learn_next()
    assert sum(projections) > 10


@pytest.mark.parametrize("strategy", ["gem", "agem"])
def test_a_non_finite_memory_gradient_stops_the_run(strategy):
    made = assembled(strategy)
    made.learn_next()
    made.plugins[0].memory.x[:] = torch.nan
    with pytest.raises(TrainingError, match="not finite at domain 2, step 1"):
        made.learn_next()
