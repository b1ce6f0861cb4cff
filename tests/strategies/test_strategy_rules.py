"""Each strategy against its rule, computed again with plain autograd."""

import copy

import pytest
import torch
from helpers import assembled, flat, gradient, loss_with, shared, spy, trained, weights, without_noise
from hypothesis import given
from hypothesis import strategies as st

from ccrl_avalanche import Memory
from ccrl_avalanche.runs.registry import registered

NEUTRAL = {
    "agem": "memory=0",
    "der": "ratio=0,strength=0",
    "ewc": "strength=0",
    "gem": "memory=0",
    "generative_replay": "ratio=0",
    "lwf": "strength=0",
    "mas": "strength=0",
    "replay": "ratio=0",
    "si": "strength=0",
}


def watch(spec, domains=3, settings=None, **callbacks):
    """Train without noise. Each callback gets the template and the plugin."""
    bound = {name: lambda template, call=call: call(template, template.plugins[0]) for name, call in callbacks.items()}
    made = without_noise(assembled([spec, spy(**bound)], domains=domains, **settings or {}))
    for _ in range(domains):
        made.learn_next()
    return made


def own_loss(template):
    return loss_with(template.model, template.mb_x, template.mb_task_id, torch.zeros(len(template.mb_x), 4))


def assert_adds(template, extra):
    """The gradient handed to the optimiser is that of the batch's loss plus `extra`."""
    expected = gradient(own_loss(template) + extra, template.model)
    assert (flat(p.grad for p in shared(template.model)) - expected).norm() < 1e-4 * expected.norm()


def rows(x):
    return set(map(tuple, x.tolist()))


def train_rows(template, domain):
    return rows(template.experience.origin_stream[domain].rows[0])


def outputs(model, x):
    mean = model.encoder(x)[:, :4]
    return torch.cat([mean, model.decoder(mean)], 1)


def record_draws(monkeypatch):
    draws, draw = [], Memory.draw
    monkeypatch.setattr(Memory, "draw", lambda self, count: draws.append(draw(self, count)) or draws[-1])
    return draws


@pytest.mark.parametrize("name", sorted(registered("strategy").keys() - {"naive", "refit"}))
def test_every_strategy_changes_training_at_its_defaults(name):
    assert not torch.allclose(weights(name, epochs=12), weights("naive", epochs=12), atol=1e-4)


@pytest.mark.parametrize("name", NEUTRAL)
def test_a_neutral_setting_equals_naive(name):
    assert torch.equal(weights(f"{name}[{NEUTRAL[name]}]"), weights("naive"))


def test_agem_projects_on_the_gradient_of_a_batch_from_memory(monkeypatch):
    draws, overlaps = record_draws(monkeypatch), []

    def check(template, plugin):
        if draws:
            x, domain = plugin.memory.x[draws[-1]], plugin.memory.domain[draws[-1]]
            reference = gradient(loss_with(template.model, x, domain, torch.zeros(30, 4)), template.model)
            overlaps.append(gradient(own_loss(template), template.model) @ reference)
            step = -overlaps[-1].clamp(max=0) / (reference @ reference) * reference
            assert_adds(template, step @ torch.cat(shared(template.model)))

    watch("agem[batch=30]", settings={"epochs": 8}, before_update=check)
    assert min(overlaps) < 0 < max(overlaps)


def row_fisher(model, x, domain):
    losses = (loss_with(model, x[i, None], domain[i, None], torch.zeros(1, 4)) for i in range(len(x)))
    return torch.stack([gradient(loss, model) for loss in losses]).square().mean(0)


def row_sensitivity(model, x, domain):
    return torch.stack([gradient(outputs(model, row[None]).norm() ** 2, model) for row in x]).abs().mean(0)


@pytest.mark.parametrize(
    ("spec", "measure", "decay"),
    [
        ("ewc[strength=3]", row_fisher, None),
        ("ewc[strength=3,mode=online,decay=0.5]", row_fisher, 0.5),
        ("mas[strength=3]", row_sensitivity, 1),
    ],
)
def test_ewc_and_mas_penalise_by_importance_measured_row_by_row(spec, measure, decay):
    anchors = []

    def remember(template, plugin):
        importance = measure(template.model, *template.experience.rows)
        if decay is not None and anchors:
            importance = importance + decay * anchors.pop()[0]
        anchors.append((importance, flat(shared(template.model))))

    def check(template, plugin):
        now = torch.cat(shared(template.model))
        assert_adds(template, sum(3 * (importance * (now - then) ** 2).sum() for importance, then in anchors))

    watch(spec, after_training_exp=remember, before_update=check)
    assert len(anchors) == (3 if decay is None else 1)


def test_si_credits_each_parameter_with_the_fall_in_the_unpenalised_loss():
    path, state = [], {"importance": 0, "anchor": 0}

    def check(template, plugin):
        now = torch.cat(shared(template.model))
        assert_adds(template, (50 * state["importance"] * (now - state["anchor"]) ** 2).sum())
        path.append((now.detach(), gradient(own_loss(template), template.model)))

    def consolidate(template, plugin):
        places = torch.stack([place for place, _ in path] + [flat(shared(template.model))])
        earned = -(torch.stack([slope for _, slope in path]) * places.diff(dim=0)).sum(0)
        state["importance"] += earned.relu() / ((places[-1] - places[0]) ** 2 + 0.01)
        state["anchor"] = places[-1]
        path.clear()

    watch("si[strength=50,damping=0.01]", before_update=check, after_training_exp=consolidate)
    assert state["importance"].max() > 0


def test_replay_adds_remembered_rows_under_their_own_labels():
    replayed = set()

    def check(template, plugin):
        now, x, domain = template.clock.train_exp_counter, template.mb_x, template.mb_task_id
        assert (domain < now).sum() == (2 * (domain == now).sum() if now else 0)
        assert all(rows(x[domain == u]) <= train_rows(template, u) for u in range(now + 1))
        replayed.update(rows(x[domain < now]))
        assert_adds(template, 0)

    watch("replay[ratio=2]", before_update=check)
    assert len(replayed) == 2 * 24


def test_der_pulls_remembered_rows_towards_the_outputs_that_they_had(monkeypatch):
    draws, then = record_draws(monkeypatch), []

    def check(template, plugin):
        if then:
            x, domain = plugin.memory.x[draws[-1]], plugin.memory.domain[draws[-1]]
            targets = torch.cat([outputs(then[u], row[None]) for row, u in zip(x, domain, strict=True)])
            assert_adds(template, 2 * ((outputs(template.model, x) - targets) ** 2).sum() / len(x))

    keep = lambda template, plugin: then.append(copy.deepcopy(template.model))  # noqa: E731
    watch("der[strength=2,budget=total]", before_update=check, after_training_exp=keep)
    assert torch.equal(weights("der[strength=0,ratio=1]"), weights("replay[ratio=1]"))


def test_lwf_pulls_current_rows_towards_the_previous_models_outputs():
    then = []

    def check(template, plugin):
        now = outputs(template.model, template.mb_x)
        assert_adds(template, 2 * ((now - outputs(then[-1], template.mb_x)) ** 2).sum() / len(now) if then else 0)

    keep = lambda template, plugin: then.append(copy.deepcopy(template.model))  # noqa: E731
    watch("lwf[strength=2]", before_update=check, after_training_exp=keep)
    assert len(then) == 3


def test_generative_replay_draws_each_earlier_domain_from_the_previous_model():
    then, batches = [], []

    def part_priors(template, plugin):  # so that a wrong label would show
        template.model.domains[-1].data[:, 8:16] = torch.linspace(-3, 3, 8) * (-1) ** len(then)

    def collect(template, plugin):
        if len(then) == 2:
            batches.append((template.mb_x, template.mb_task_id))

    keep = lambda template, plugin: then.append(copy.deepcopy(template.model))  # noqa: E731
    watch(
        "generative_replay[ratio=20]", before_training_exp=part_priors, before_update=collect, after_training_exp=keep
    )
    x, domain = map(torch.cat, zip(*batches, strict=True))
    expected = [then[1].sample(torch.full((20_000,), u)).detach() for u in (0, 1)]
    assert (domain < 2).sum() == 20 * (domain == 2).sum()
    gap = (expected[0].mean(0) - expected[1].mean(0)).norm()
    assert all((x[domain == u].mean(0) - expected[u].mean(0)).norm() < gap / 10 for u in (0, 1))


@pytest.mark.parametrize(
    ("spec", "kept", "passes", "restarts"),
    [("cumulative", 160, 1, False), ("joint", 160, 1, True), ("gdumb[passes=3]", 24, 3, True)],
)
def test_cumulative_joint_and_gdumb_train_on_the_right_rows_from_the_right_start(spec, kept, passes, restarts):
    starts, ends = [], []

    def check(template, plugin):
        model, seen = template.model, template.clock.train_exp_counter + 1
        x, _, domain = map(torch.cat, zip(*template.dataloader, strict=True))
        assert domain.bincount().tolist() == [kept * passes] * seen and len(rows(x)) == kept * seen
        assert all(rows(x[domain == u]) <= train_rows(template, u) for u in range(seen))
        starts.append(flat(shared(model)))
        assert torch.equal(starts[-1], starts[0] if restarts or not ends else ends[-1])
        if restarts:
            assert not template.optimizer.state
            assert all(own.requires_grad and torch.equal(own, model.new_domain()) for own in model.domains)

    watch(spec, before_training_exp=check, after_training_exp=lambda t, _: ends.append(flat(shared(t.model))))


@given(st.integers(0, 50), st.integers(1, 6))
def test_a_total_budget_is_filled_and_split_evenly(total, domains):
    made, memory = assembled("naive", domains=domains), Memory(total, shared=True)
    for experience in made.benchmark.train_stream:
        made.template.experience = experience
        memory.add(made.template)
        assert len(memory) == total and max(memory.counts) - min(memory.counts) <= 1
    assert all(rows(x) <= train_rows(made.template, int(domain[0])) for x, domain in memory.by_domain())


@pytest.mark.parametrize("spec", ["replay", "cumulative", "avalanche.training.plugins:EWCPlugin[ewc_lambda=1]"])
def test_a_finished_domains_spline_never_moves(spec):
    finished = []
    made = trained([spec, spy(after_training_exp=lambda template: finished.append(flat(template.model.domains[-1:])))])
    assert torch.equal(flat(made.template.model.domains), torch.cat(finished))
    assert not torch.equal(finished[0], flat([made.template.model.new_domain()]))


def test_adams_state_carries_over_unless_reset():
    def steps(**settings):
        template = trained("naive", **settings).template
        return template.optimizer.state[template.model.encoder.flat]["step"]

    assert (steps(), steps(reset_optimizer=True)) == (18, 6)
