"""SLURM as different sites run it, with scripts that stand in for its commands."""

import os
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from helpers import SMALL, STREAM

from ccrl_avalanche import InputError, Slurm, compare
from ccrl_avalanche.runs.folder import CHECKPOINT
from ccrl_avalanche.sweeps.job import Requeued
from ccrl_avalanche.sweeps.roster import roster
from ccrl_avalanche.sweeps.workers import PendingRun

COMMANDS = {
    "sbatch": """
        if grep -qf refused "$1"; then echo "sbatch: error: no $(cat refused) here" >&2; exit 1; fi
        job=$(($(ls jobs | wc -l) + 1)); { cat "$1"; env | grep ^SBATCH_; } > jobs/$job
        echo "Submitted batch job $job"
    """,
    # The jobs are in a hidden partition, and any of squeue's variables filters them out.
    "squeue": """
        env | grep -q ^SQUEUE_ && exit
        case "$*" in *--all* | *--jobs*) cat queue ;; esac
    """,
    "scontrol": "cat config",
    "scancel": 'echo "$@" >> cancelled',
    "srun": "",
}


class HangUp(Exception):
    pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Its `pauses` say what happens at each pause of the command. When they run out, the connection drops."""
    for folder in ("bin", "jobs"):
        Path(folder).mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    for name in ("refused", "queue", "config", "cancelled"):
        Path(name).touch()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def sleep(_):
        if not clock.pauses:
            raise HangUp
        clock.pauses.pop(0)()

    clock = SimpleNamespace(sleep=sleep, pauses=[])
    monkeypatch.setattr("ccrl_avalanche.sweeps.submission.time", clock)
    return clock


def finishing(runs=2, at_once=None, **options):
    tasks = [PendingRun({}, Path(f"run{number}")) for number in range(runs)]
    return Slurm(**options).finish(tasks, Path("logs"), 1, at_once)


def submitted(*arguments, **options):
    with pytest.raises(HangUp):
        list(finishing(*arguments, **options))
    return scripts()


def scripts():
    """The options of each script so far, and any variables that sbatch saw."""
    files = sorted(Path("jobs").iterdir(), key=lambda file: int(file.name))
    return [dict(re.findall(r"^(?:#SBATCH --|SBATCH_)([\w-]+)=(.*)", file.read_text(), re.M)) for file in files]


def queue(text):
    return lambda: Path("queue").write_text(text)


@pytest.mark.parametrize(
    ("options", "variable", "expected"),
    [
        ({}, None, {"mem": "4G"}),
        ({"memory_gb": 0}, None, {}),
        ({"sbatch": {"mem-per-cpu": "2G", "wckey": "lab"}}, None, {"mem-per-cpu": "2G", "wckey": "lab"}),
        ({}, "SBATCH_MEM_PER_CPU", {"MEM_PER_CPU": "1G"}),
        ({"memory_gb": 2}, "SBATCH_MEM_PER_CPU", {"mem": "2048M"}),
    ],
)
def test_memory_is_asked_for_in_one_way_and_no_key_is_made_up(options, variable, expected, monkeypatch):
    if variable:
        monkeypatch.setenv(variable, "1G")
    (script,) = submitted(**options)
    assert {name: value for name, value in script.items() if re.match("mem|wckey", name, re.I)} == expected


def test_where_mem_is_forbidden_only_our_own_default_is_dropped():
    Path("refused").write_text("--mem")
    with pytest.raises(InputError, match="no --mem here"):
        list(finishing(memory_gb=2))
    assert ["mem" in script for script in submitted()] == [False]


@pytest.mark.parametrize(
    ("config", "at_once", "expected"),
    [
        ("MaxArraySize = 3", None, [("0-2%3", None), ("0-1%2", None)]),
        ("MaxArraySize = 3", 2, [("0-2%2", None), ("0-1%2", "afterany:1")]),
        (
            "MaxArraySize = 9\nSchedulerParameters = max_array_tasks=2",
            3,
            [("0-1%2", None), ("0-1%1", None), (None, "afterany:1")],
        ),
        ("MaxArraySize = 0", 4, [(None, None)] * 4 + [(None, "afterany:1")]),
    ],
)
def test_arrays_fit_the_site_and_jobs_caps_them_all_together(config, at_once, expected):
    Path("config").write_text(config)
    assert [(script.get("array"), script.get("dependency")) for script in submitted(5, at_once)] == expected


def test_a_repeated_command_waits_for_live_jobs_and_submits_only_the_rest(monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    submitted(4)
    Path("queue").write_text("1_0 RUNNING\n1_1 SUSPENDED\n1_2 FAILED\n")
    _, again = submitted(4, 2)
    assert (again["array"], again["dependency"], Path("cancelled").read_text()) == ("0-1%2", "afterany:1", "")


def test_nothing_is_submitted_twice_while_squeue_is_down():
    submitted()
    Path("queue").unlink()
    with pytest.raises(InputError, match="squeue does not answer"):
        list(finishing())
    assert len(scripts()) == 1


def test_a_job_is_lost_only_when_seen_to_have_ended_twice_running(site):
    requeued = [queue("1_0 PREEMPTED\n1_1 RUNNING"), queue("1_0 PENDING\n1_1 RUNNING")]
    site.pauses += [*requeued, Path("queue").unlink, str, queue("1_0 RUNNING\n1_1 OUT_OF_MEMORY"), str, queue(""), str]
    (_, first), (_, second) = finishing()
    assert "1_1 ended as OUT_OF_MEMORY" in first and "1_0 failed" in second and not site.pauses


def test_ctrl_c_cancels_the_jobs_and_they_are_not_waited_for_again(site):
    def interrupt():
        raise KeyboardInterrupt

    site.pauses.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(finishing())
    Path("queue").write_text("1_0 COMPLETING\n1_1 COMPLETING")
    assert Path("cancelled").read_text() == "1_0 1_1\n" and len(submitted()) == 2


def submit_comparison(slurm, **settings):
    with pytest.raises(HangUp):
        compare(strategy="naive", stream=STREAM, seeds=1, slurm=slurm, out="c", **SMALL | settings)
    return scripts()[-1], Path("c/comparison.json").read_text()


@pytest.mark.parametrize(
    ("options", "settings", "gres"),
    [({"gpus": 1}, {}, "gpu:1"), ({}, {"device": "cuda"}, "gpu:1"), ({"sbatch": {"gres": "gpu:a:1"}}, {}, "gpu:a:1")],
)
def test_a_gpu_is_reserved_and_used_though_the_login_node_has_none(options, settings, gres, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    script, manifest = submit_comparison(Slurm(**options), **settings)
    assert script["gres"] == gres and '"device": "cuda"' in manifest


def test_a_gpu_that_no_run_would_use_is_refused():
    with pytest.raises(InputError, match="every run has device=cpu"):
        submit_comparison(Slurm(gpus=1), device="cpu")


def test_nodes_with_and_without_a_compiler_agree_on_a_runs_name(monkeypatch):
    runs = [{"strategy": "naive", "stream": STREAM, "epochs": 100}]
    with_compiler = roster(runs)
    monkeypatch.setenv("CXX", "absent")
    assert roster(runs) == with_compiler
    assert '"compile": "on"' in submit_comparison(Slurm(), compile="on")[1]


@pytest.mark.parametrize(
    ("times", "saved", "requeued"),
    [
        ("59:00 1:00:00", "new", True),
        ("59:00 1:00:00", "old", False),
        ("23:58:30 1-00:00:00", "old", False),
        ("10:00 1:00:00", "old", True),
        ("10:00 UNLIMITED", "old", True),
    ],
)
def test_only_a_run_that_used_all_its_time_and_saved_nothing_is_not_requeued(times, saved, requeued, monkeypatch):
    def warned(task):
        Path(CHECKPOINT).write_text(saved)
        return "requeued" if job.checkpoint().function is job else None

    monkeypatch.setattr(PendingRun, "__call__", warned)
    monkeypatch.setattr("submitit.JobEnvironment", lambda: SimpleNamespace(job_id="1"))
    monkeypatch.setattr("ccrl_avalanche.sweeps.job.logging", Mock())
    Path("queue").write_text(times)
    Path(CHECKPOINT).write_text("old")
    job = Requeued(PendingRun({}, Path()))
    assert job().endswith("requeued" if requeued else "raise --minutes")
