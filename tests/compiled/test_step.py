import copy
import threading
from types import SimpleNamespace

import pytest
import torch
from avalanche.training.plugins import LRSchedulerPlugin
from helpers import bent_vae, flat, gradient, loss_with, needs_compiler, small_run, spy, weights
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from ccrl_avalanche.compiled.releases import knows_pytorch
from ccrl_avalanche.runs.identity import folder_name, identity
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.resolution import resolve
from ccrl_avalanche.sweeps.workers import PendingRun
from ccrl_avalanche.training.gradients import batch_gradient, domain_gradients
from ccrl_avalanche.training.memory import Memory

if not knows_pytorch():
    pytest.skip("the compiled step does not know this PyTorch", allow_module_level=True)

from ccrl_avalanche.compiled.adam import LeanAdam
from ccrl_avalanche.compiled.fused import _Step
from ccrl_avalanche.compiled.kernel import Pair
from ccrl_avalanche.compiled.step import CompiledStep


@needs_compiler
def test_compiled_step_equals_autograd_for_any_batch_and_any_weights():
    eager = bent_vae(20)
    eager.domains[0].requires_grad_(False)
    compiled = copy.deepcopy(eager)
    compiled.compiler = CompiledStep()
    for rows, domains, even in [(256, 1, True), (16, 3, True), (700, 16, True), (256, 5, False), (300, 2, False)]:
        x, domain, results = torch.randn(rows, 4) / 2, 19 - torch.arange(rows) % domains * 19 // 15, []
        share = torch.full((rows, 3), 1 / rows) if even else torch.rand(rows, 3) / rows
        for model in (eager, compiled):
            torch.manual_seed(rows)
            model.zero_grad()
            ((terms := model(x, domain)) * share).sum().backward()
            by_batch = batch_gradient(model, x, domain)
            results.append((terms, [p.grad for p in model.parameters()], by_batch))
        assert_close(*results, rtol=2e-3, atol=2e-4)
    assert len(compiled.compiler.kernels) == 1
    with pytest.raises(ValueError, match="4 columns"):
        compiled(torch.zeros(5, 3), torch.zeros(5, dtype=torch.long))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_compiler)])
@pytest.mark.parametrize("counts", [[256] * 20, [0, 3, 300, 256, 0] * 5], ids=["even", "uneven"])
def test_each_remembered_domain_gets_the_gradient_of_its_own_rows_under_its_own_prior(compiled, counts):
    model, memory = bent_vae(len(counts)), Memory(None)
    model.compiler, model.noise = CompiledStep() if compiled else None, torch.sin
    memory.counts, memory.added = counts, list(range(len(counts)))
    memory.x, memory.domain = torch.randn(sum(counts), 4) / 2, torch.repeat_interleave(torch.tensor(counts))
    expected = [gradient(loss_with(model, x, domain, x.sin()), model) for x, domain in memory.by_domain()]
    assert_close(normalize(domain_gradients(model, memory)), normalize(torch.stack(expected)), rtol=0, atol=1e-3)
    assert_close(domain_gradients(model, memory).norm(dim=1), torch.stack(expected).norm(dim=1), rtol=2e-3, atol=0)


def test_a_changed_setting_never_reuses_a_kernel(monkeypatch):
    traced = []

    def trace(function, inputs, helper):
        graph = torch.fx.experimental.proxy_tensor.make_fx(lambda *tensors: function(*tensors))(*inputs)
        traced.append(graph.code)
        return SimpleNamespace(map=lambda calls: [[out.detach() for out in graph(*call)] for call in calls])

    monkeypatch.setattr("ccrl_avalanche.compiled.compiler._build", trace)
    model, x, domain = bent_vae(), torch.randn(8, 4), torch.zeros(8, dtype=torch.long)
    model.compiler = CompiledStep()
    assert model(x, domain)[:, 2].any()
    model.beta = 0.0
    assert not model(x, domain)[:, 2].any()
    assert len(set(traced)) == 2


@needs_compiler
def test_a_second_thread_does_some_of_the_work_and_changes_no_bit(monkeypatch):
    threads, call = set(), Pair._call
    monkeypatch.setattr(Pair, "_call", lambda *inputs: threads.add(threading.get_ident()) or call(*inputs))
    model, memory, results = bent_vae(12), Memory(None), []
    memory.counts, memory.added, model.noise = [256, 40, 600] * 4, list(range(12)), torch.sin
    memory.x, memory.domain = torch.randn(sum(memory.counts), 4), torch.repeat_interleave(torch.tensor(memory.counts))
    for helped in (False, True):
        model.compiler = CompiledStep(helped)
        results += [domain_gradients(model, memory) for _ in range(50)]
    assert all(torch.equal(results[0], other) for other in results)
    assert len(threads) == 2


@needs_compiler
def test_only_a_lone_run_with_no_thread_count_takes_a_second_core(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr("ccrl_avalanche.runs.runner.has_second_core", lambda: True)
    monkeypatch.setattr("ccrl_avalanche.compiled.step.CompiledStep", lambda helped, _: asked.append(helped))
    values = {"strategy": "naive", "stream": "gauss[rows=32,test_rows=32]", "domains": 1, "epochs": 1, "compile": "on"}
    small_run(out="lone", **values)
    small_run(out="limited", threads=1, **values)
    run = resolve(RunPlan(**values))
    assert PendingRun(values, tmp_path / folder_name(run, identity(run)))() is None
    assert asked == [True, False, False]


KERNELS = {}


@pytest.fixture
def traced_once(monkeypatch):
    """Runs share their kernels. Each would otherwise trace the model for seconds, only to find it in the cache."""
    start = CompiledStep.__init__

    def sharing(self, *arguments):
        start(self, *arguments)
        self.kernels = KERNELS

    monkeypatch.setattr(CompiledStep, "__init__", sharing)


def scheduler(optimizer):
    return LRSchedulerPlugin(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))


@needs_compiler
@pytest.mark.parametrize("strategy", ["naive", "gem", "replay", "joint", "generative_replay", scheduler])
def test_a_step_without_autograd_changes_no_bit(strategy, traced_once, monkeypatch):
    settings = {"compile": "on", "batch_size": 47}  # in float32, 47 × (1 / 47) is not 1
    with monkeypatch.context() as patch:
        patch.setattr(_Step, "apply", None)
        direct = weights(strategy, **settings)
    monkeypatch.setattr(CompiledStep, "is_plain", lambda self, template: False)
    assert torch.equal(direct, weights(strategy, **settings))


def add_a_penalty(template):
    template.loss = template.loss + template.model.encoder.flat.square().sum()


def second_pass(template):
    template.mb_output = template.forward()
    template.loss = template.criterion()
    template.backward()


@torch.no_grad()
def clear_then_look(template):
    template.model.encoder.flat.grad.zero_()
    template.forward()


MEDDLING = {
    "second_pass": ("after_backward", second_pass),
    "look": ("after_backward", clear_then_look),
    "before_forward": ("before_forward", add_a_penalty),
    "before_backward": ("before_backward", add_a_penalty),
    "output": ("after_forward", lambda t: setattr(t, "mb_output", t.mb_output[:, :1])),
    "gradient_hook": ("before_training", lambda t: t.model.encoder.flat.register_hook(torch.zeros_like)),
    "late_hook": (
        "before_training",
        lambda t: t.model.encoder.flat.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None)),
    ),
    "module_hook": ("before_training", lambda t: t.model.register_forward_hook(lambda _, __, terms: terms[:, :1])),
    "reduction": ("before_training", lambda t: setattr(t._criterion, "reduction", "sum")),
    "criterion": ("before_training", lambda t: setattr(t, "_criterion", lambda terms, _: terms[:, 0].mean())),
    "criterion_hook": ("before_training", lambda t: t._criterion.register_forward_hook(lambda _, __, loss: -loss)),
    "wrapped_forward": ("before_training", lambda t: setattr(t, "forward", lambda plain=t.forward: plain()[:, :1])),
    "method": ("before_training", lambda t: setattr(t, "criterion", lambda: t.mb_output[:, 0].mean())),
}


@needs_compiler
@pytest.mark.parametrize("way", MEDDLING)
def test_whatever_a_plugin_does_to_the_loss_reaches_the_weights(way, traced_once, monkeypatch):
    def train(*callbacks):
        return weights(spy(**dict(callbacks)), compile="on", domains=1)

    meddled = train(MEDDLING[way])
    monkeypatch.setattr(CompiledStep, "is_plain", lambda self, template: False)
    assert torch.equal(meddled, train(MEDDLING[way]))
    assert not torch.equal(meddled, train())


@given(seed=st.integers(0, 999), flags=st.tuples(*[st.booleans()] * 3), decay=st.sampled_from([0, 0.1]))
def test_lean_adam_equals_pytorchs(seed, flags, decay):
    options = dict(zip(["amsgrad", "maximize", "decoupled_weight_decay"], flags, strict=True), weight_decay=decay)
    results = []
    for make in (LeanAdam, lambda *arguments: torch.optim.Adam(*arguments, fused=True)):
        torch.manual_seed(seed)
        parameters = [torch.randn(size, requires_grad=True) for size in (3, 40, 1)]
        optimizer = make(parameters, 0.01)
        optimizer.param_groups[0].update(options)
        for _ in range(8):
            optimizer.zero_grad(set_to_none=seed % 2 == 0)
            for parameter in parameters:
                if torch.rand(()) < 0.6:
                    (parameter * torch.randn_like(parameter)).sum().backward()
            optimizer.step()
        results.append((flat(parameters), optimizer.state_dict()["state"]))
    assert_close(*results, rtol=0, atol=0)
