"""Against the real one-node cluster that tests/slurm.sh starts."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import FLAGS, PLUGINS, cli, small_run

from ccrl_avalanche.reports.results import load_results

pytestmark = pytest.mark.skipif(
    "ClusterName=test" not in (Path(os.environ["SLURM_CONF"]).read_text() if "SLURM_CONF" in os.environ else ""),
    reason="needs the cluster of tests/slurm.sh",
)


def slurm(*command):
    return subprocess.check_output(command, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def preempt():
    wait_for(lambda: Path("a.job").exists() and Path("a.job").read_text())
    job = Path("a.job").read_text()
    shown = slurm("scontrol", "show", "job", job)
    slurm("scancel", "--signal=USR2", job)  # what SLURM sends ahead of pre-emption or the time limit
    wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job))
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # or it would wait two minutes
    return shown


def test_an_array_outlives_its_command_a_preempted_job_resumes_and_a_killed_one_is_reported(monkeypatch):
    Path("a").write_text("wait")
    Path("b").write_text("kill")
    for name in ("SQUEUE_PARTITION", "SBATCH_PARTITION"):
        monkeypatch.setenv(name, "other")
    monkeypatch.setattr("ccrl_avalanche.sweeps.submission.LONGEST_PAUSE", 0.5)
    monkeypatch.setattr("ccrl_avalanche.reports.writer.write_report", lambda *_: None)
    strategies = [f"--strategy={PLUGINS}:Interrupted[cue={cue}]" for cue in "ab"]
    options = ["--slurm", "--partition=test", "--minutes=9", "--memory-gb=2", "--sbatch=comment=mine"]
    command = ["compare", *strategies, *FLAGS, "--seeds=1", *options, "--out=c"]
    with monkeypatch.context() as patch:
        patch.setattr("ccrl_avalanche.sweeps.submission.Submission._as_they_end", lambda _: sys.exit("hung up"))
        cli(*command)
    with ThreadPoolExecutor(1) as meanwhile:
        shown, result = meanwhile.submit(preempt), cli(*command)
    for part in ("ArrayTaskId=0", "TimeLimit=00:09:00", "MinMemoryNode=2G", "Comment=mine"):
        assert part in shown.result()
    results = load_results(Path("c"))
    assert "Waiting for 2 jobs" in result.output and len(list(Path("c/slurm").glob("*_submission.sh"))) == 1
    assert result.exit_code == 1 and "ran out of memory" in result.output and len(results.failures) == 1
    assert results.table["mcc"].tolist() == small_run("gem").metrics.query("metric == 'mcc'")["value"].tolist()
    assert any("Resuming after domain 1" in log.read_text() for log in Path("c/slurm").glob("*_log.*"))


def test_a_partition_that_does_not_exist_is_named():
    result = cli("compare", "--strategy=naive", *FLAGS, "--seeds=1", "--slurm", "--partition=absent", "--out=c")
    assert result.exit_code == 1 and "invalid partition" in result.output
