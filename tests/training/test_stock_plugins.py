import pytest
import torch
from avalanche.training.plugins import EarlyStoppingPlugin, LRSchedulerPlugin
from helpers import assembled, small_run, spy, trained, weights
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR

from ccrl_avalanche import InputError, check

STOCK = "avalanche.training.plugins:"


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        ("ReplayPlugin[mem_size=51]", 51),
        ("GEMPlugin[patterns_per_experience=20,memory_strength=0.5]", 60),
        ("AGEMPlugin[patterns_per_experience=20,sample_size=20]", 60),
        ("EWCPlugin[ewc_lambda=0.5,mode=online,decay_factor=0.9]", 0),
        ("GDumbPlugin[mem_size=60]", 60),
    ],
)
def test_stock_plugins_pass_through_change_training_and_keep_the_contract(spec, rows):
    result, naive = small_run(STOCK + spec, epochs=6), small_run(epochs=6)
    assert result["stored_rows"] == rows and result["loss"] != naive["loss"]
    assert [finding for finding in check(STOCK + spec) if finding.outcome == "failed"] == []


def test_the_model_that_gdumb_puts_in_place_is_the_one_trained_scored_and_saved():
    last = []
    result = small_run([STOCK + "GDumbPlugin[mem_size=60]", spy(after_training=lambda t: last.append(t.model))])
    assert torch.equal(result.model.encoder.flat, last[-1].encoder.flat)
    assert all(not torch.equal(own, result.model.new_domain()) for own in result.model.domains)


def test_a_scheduler_drives_the_runs_optimiser():
    rates = []
    record = spy(before_training_epoch=lambda template: rates.append(template.optimizer.param_groups[0]["lr"]))
    trained([lambda optimizer: LRSchedulerPlugin(StepLR(optimizer, 1, 0.5)), record], domains=2, epochs=3)
    assert rates == pytest.approx([0.002, 0.001, 0.0005] * 2)


def test_a_plateau_scheduler_gets_the_validation_loss():
    def plateau(optimizer):
        return LRSchedulerPlugin(ReduceLROnPlateau(optimizer, "max", patience=0), metric="val_loss", reset_lr=False)

    assert trained(plateau, domains=1, epochs=4).template.optimizer.param_groups[0]["lr"] < 0.002


def test_early_stopping_fires_and_sees_only_the_current_validation_rows():
    seen = set()
    record = spy(
        before_eval_exp=lambda t: seen.add(
            (t.experience.origin_stream.name, t.experience.task_label - t.clock.train_exp_counter)
        )
    )
    made = trained([STOCK + "EarlyStoppingPlugin[patience=1,margin=1000.0]", record], epochs=20)
    assert made.template.clock.train_iterations == 3 * 3
    assert seen == {("valid", 0)}


def test_validating_does_not_change_training():
    assert torch.equal(weights(STOCK + "EarlyStoppingPlugin[patience=99]", epochs=3), weights("naive", epochs=3))


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (STOCK + "SynapticIntelligencePlugin[si_lambda=1]", "use si"),
        (STOCK + "MASPlugin", "use mas"),
        (STOCK + "MIRPlugin", "replay"),
        (STOCK + "LFLPlugin", "lwf"),
        (STOCK + "LwFPlugin", "use lwf"),
        (STOCK + "GenerativeReplayPlugin", "use generative_replay"),
        (STOCK + "GSS_greedyPlugin", "replay"),
        (STOCK + "CoPEPlugin", "not been shown to be right"),
        ("avalanche.training:JointTraining", "use joint"),
        ("pathlib:Path", "not an Avalanche plugin"),
        (["joint", STOCK + "ReplayPlugin"], "cannot be composed"),
        (EarlyStoppingPlugin(3, "valid"), "must watch the validation loss"),
        (STOCK + "EarlyStoppingPlugin[patience=3,val_stream_name=test]", "must watch the validation loss"),
        (LRSchedulerPlugin(StepLR(torch.optim.SGD([torch.zeros(1)]), 1)), "another optimiser"),
    ],
)
def test_plugins_that_would_be_idle_wrong_or_crash_are_refused(strategy, cause):
    with pytest.raises(InputError, match=cause):
        assembled(strategy)


def test_composed_plugins_both_act():
    both = weights(["ewc", "replay"])
    assert not torch.equal(both, weights("ewc")) and not torch.equal(both, weights("replay"))
