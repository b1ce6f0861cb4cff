import logging
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COMMAND, FLAGS, PLUGINS, cli, scores, small_run
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ccrl_avalanche import InputError, load_run
from ccrl_avalanche.common.state import UnsavableError, load_state, save_state


def assert_same_run(first, second):
    a, b = load_run(first), load_run(second)
    assert Path(first, "model.safetensors").read_bytes() == Path(second, "model.safetensors").read_bytes()
    assert scores(a) == scores(b)
    tables = [run.metrics[~run.metrics["metric"].str.endswith("seconds")] for run in (a, b)]
    assert tables[0].equals(tables[1])
    logs = [EventAccumulator(f"{folder}/tensorboard").Reload() for folder in (first, second)]
    for tag in ("mcc", "Loss_Epoch/train_phase/train_stream/Task001"):
        assert [(e.step, e.value) for e in logs[0].Scalars(tag)] == [(e.step, e.value) for e in logs[1].Scalars(tag)]


@pytest.mark.parametrize(
    ("plugin", "notice"), [("Interrupted", "Resuming after domain 1"), ("Unsavable", "Starting again")]
)
def test_after_ctrl_c_the_same_command_ends_as_an_unbroken_run(plugin, notice):
    command = ["run", "--strategy", f"{PLUGINS}:{plugin}[cue=cue]", *FLAGS, "--out"]
    Path("cue").write_text("interrupt")
    assert cli(*command, "broken").exit_code == 130
    assert notice in cli(*command, "broken").stderr
    small_run("gem", out="whole")
    assert_same_run("broken", "whole")


def test_after_kill_9_the_same_command_ends_as_an_unbroken_run():
    command = ["run", "--strategy", f"{PLUGINS}:Interrupted[cue=cue]", *FLAGS, "--out", "broken"]
    Path("cue").write_text("kill")
    assert subprocess.run([COMMAND, *command], capture_output=True).returncode == -9
    assert "Resuming after domain 1" in cli(*command).stderr
    small_run("gem", out="whole")
    assert_same_run("broken", "whole")


def test_a_disk_that_fills_at_any_write_loses_nothing(monkeypatch, caplog):
    caplog.set_level(logging.ERROR)
    sync, writes = os.fsync, []
    monkeypatch.setattr(os, "fsync", lambda file: writes.append(sync(file)))
    small_run("si", out="whole")
    assert len(writes) >= 9
    for failing in range(len(writes)):
        countdown = iter(range(failing))

        def full(file, countdown=countdown):
            if next(countdown, None) is None:
                raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space left"):
            small_run("si", out=f"broken{failing}")
        monkeypatch.setattr(os, "fsync", sync)
        small_run("si", out=f"broken{failing}")
        assert_same_run(f"broken{failing}", "whole")


def test_the_checkpoint_is_private_and_a_damaged_one_is_named():
    small_run("replay", out="a")
    assert Path("a/checkpoint.safetensors").stat().st_mode & 0o077 == 0
    Path("a/result.json").unlink()
    Path("a/checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged"):
        small_run("replay", out="a")


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
KEYS = st.integers() | st.sampled_from(["dict", "tensor", "tuple", "model"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner)))
def test_plain_state_comes_back_equal_and_of_the_same_type(value):
    save_state(Path("state"), value)
    assert repr(load_state(Path("state"))) == repr(value)


def test_arrays_and_generators_come_back_and_aliases_are_refused():
    state = [
        torch.arange(6).view(2, 3).T,
        np.float32(0.1),
        np.eye(2),
        np.random.default_rng(3),
        torch.Generator().manual_seed(3),
    ]
    save_state(Path("state"), state)
    tensor, scalar, array, numpy_generator, torch_generator = load_state(Path("state"))
    assert torch.equal(tensor, state[0]) and repr((scalar, array)) == repr(tuple(state[1:3]))
    assert numpy_generator.random() == state[3].random()
    assert torch.rand(1, generator=torch_generator) == torch.rand(1, generator=state[4])
    for aliased in ([tensor, tensor[0]], [state[1:2]] * 2):
        with pytest.raises(UnsavableError, match="shares its data"):
            save_state(Path("state"), aliased)
