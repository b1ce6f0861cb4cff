import inspect
import random
from itertools import product

import pytest
import torch
from helpers import cli, small_run

from ccrl_avalanche import InputError, Memory, Strategy, check
from ccrl_avalanche.runs.registry import registered
from ccrl_avalanche.training.memory import extend_batch
from ccrl_avalanche.training.metrics import OURS

PEERS = [("replay", "gin"), ("ewc", "ivae"), ("gem", "tcl"), ("gdumb", "fastica"), ("joint", "nss")]


@pytest.mark.parametrize(("strategy", "model"), [*product(registered("strategy"), ["vae", "flow"]), *PEERS])
def test_every_registered_strategy_and_model_keeps_the_contract(strategy, model):
    try:
        findings = check({"joint": "joint[effort=0.01]", "refit": "refit[effort=0.1]"}.get(strategy, strategy), model)
    except InputError as refusal:
        assert (strategy, model) == ("refit", "vae"), refusal
        return
    assert len(findings) == 9
    assert [f for f in findings if f.outcome != "passed" and f.rule != "changes training"] == []


@pytest.mark.parametrize("name", ["mcc_within", "floor_mcc", "seed", "memory", "domain", "strategy.x", "loss_domain_2"])
def test_a_figure_under_a_name_that_is_taken_fails_the_check_and_the_run(name):
    plugin = type("Boasts", (Strategy,), {"metrics": lambda self: {name: 1.0}})
    assert check(plugin)[-1].outcome == "failed"
    with pytest.raises(InputError, match="taken"):
        small_run(plugin)


def test_every_figure_of_a_run_is_a_taken_name():
    assert [name for name in small_run() if not OURS.fullmatch(name)] == []


class Hoards(Strategy):
    def __init__(self):
        self.kept = []

    def after_training_exp(self, strategy, **kwargs):
        self.kept.append(self.disguise(strategy.experience.rows[0]))

    def disguise(self, x):
        return x[:5].T.double().numpy()


class HoardsInDisguise(Hoards):
    def disguise(self, x):
        return x * 2


class Overspends(Strategy):
    reads = "memory"

    def __init__(self, memory=8):
        self.memory = Memory(memory + 1)

    def after_training_exp(self, strategy, **kwargs):
        self.memory.add(strategy)


def peeks(stream, position):
    class Peeks(Strategy):
        def before_training_iteration(self, strategy, **kwargs):
            frame = inspect.currentframe()  # an experience leads to no other stream
            while frame.f_code.co_name != "learn_next":
                frame = frame.f_back
            x = frame.f_locals["self"].benchmark.streams[stream][position].rows[0][:8]
            extend_batch(strategy, x, strategy.mb_task_id[:8])

    return Peeks


class Unseeded(Strategy):
    def before_backward(self, strategy, **kwargs):
        strategy.loss = strategy.loss * random.SystemRandom().uniform(0.5, 2)


class ClaimsToRestart(Strategy):
    restarts = True


class HidesState(Strategy):
    def before_backward(self, strategy, **kwargs):
        strategy.steps = getattr(strategy, "steps", 0) + 1
        strategy.loss = strategy.loss / strategy.steps


class Crashes(Strategy):
    def after_update(self, strategy, **kwargs):
        torch.zeros(2) + torch.zeros(3)


@pytest.mark.parametrize(
    ("cheat", "rule", "reason"),
    [
        (Hoards, "stores no more", "holds 5 rows, and may hold 0"),
        (HoardsInDisguise, "stores no more", "another form"),
        (Overspends, "stores no more", "holds 33 rows, and may hold 32"),
        (peeks("train", 0), "reads no other rows", "erase"),
        (peeks("train", 2), "reads no other rows", "erase"),
        (peeks("valid", 0), "reads no other rows", "erase"),
        (peeks("test", 0), "never sees", "test rows"),
        (Unseeded, "gives the same weights", "Two runs differ"),
        (ClaimsToRestart, "restarts", "depend on those"),
        (HidesState, "resumes", "attributes"),
        (Crashes, "trains", "test_contract.py, line"),
    ],
)
def test_the_contract_catches_each_breach_and_only_that(cheat, rule, reason):
    (failure,) = [finding for finding in check(cheat) if finding.outcome == "failed"]
    assert failure.rule.startswith(rule) and reason in failure.reason


def test_the_command_explains_a_failure_and_exits_non_zero():
    result = cli("check", f"{__file__}:Overspends")
    assert result.exit_code == 1 and "failed  stores no more than it declares" in result.output
    assert cli("check", "naive").exit_code == 0
