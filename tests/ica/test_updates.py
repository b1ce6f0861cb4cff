"""Updating, replacing, renaming, removing and undoing, on a stored model."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli

from ccrl_avalanche import ContinualICA, InputError, fit, remove_domain, rename_domain, undo, update
from ccrl_avalanche.common.state import load_state

ROWS = np.random.default_rng(0).normal(size=(8, 60, 3)) + np.arange(8)[:, None, None]
QUICK = {"latents": 2, "changing": 1, "effort": 0.005}


def write(name, x):
    Path(name).parent.mkdir(exist_ok=True)
    (pd.DataFrame.to_parquet if name.endswith(".parquet") else pd.DataFrame.to_csv)(
        pd.DataFrame(x, columns=list("pqr")), name, index=False
    )
    return name


def stored():
    return b"".join(file.read_bytes() for file in sorted(Path("m").glob("*.safetensors")))


def state():
    model = ContinualICA.load("m")
    return model.domains_, model.transform(pd.DataFrame(ROWS[0], columns=list("pqr"))).tolist()


@pytest.fixture
def model():
    return fit(write("a.csv", ROWS[0, :40]), write("b.parquet", ROWS[1]), write("c.csv", ROWS[2]), out="m", **QUICK)


def test_a_files_folder_and_rows_decide_its_domain(model):
    files = [
        write("a.csv", ROWS[0, 10:45]),  # rolled on
        write("later/a.csv", ROWS[0, 30:50]),  # elsewhere, but it overlaps
        write("b.csv", ROWS[3]),  # the same name in the same folder
        write("south/c.csv", ROWS[4]),  # another site's
    ]
    assert update("m", *files).domains_ == {"a": 50, "b": 120, "c": 60, "south/c.csv": 60}
    rename_domain("m", "south/c.csv", "south")
    files = write("south/c.csv", ROWS[5]), write("west/c.csv", ROWS[6]), write("all.csv", np.r_[ROWS[4], ROWS[7]])
    assert update("m", *files).domains_ == {"a": 50, "b": 120, "c": 60, "south": 120, "west/c.csv": 60, "all": 60}


def test_a_corrected_export_replaces_its_domain_only_when_asked(model):
    before, fixed = stored(), ROWS[2].copy()
    fixed[[7, 30], 1] = 0
    for command, cause in [
        (f"update m {write('fixed/c.csv', fixed)}", "corrected export of domain c: it has other values in 2 "),
        (f"update m {write('c2.csv', fixed)}", "c2.csv looks like a corrected export of domain c"),
        ("update m c2.csv --replace", "nothing to replace"),
        ("update m b.parquet --replace --label c", "other domains have all the rows"),
        (f"update m {write('few.csv', ROWS[3, :3])} --replace --label c", "few.csv: the domain c has 3 rows"),
        ("fit c.csv c2.csv --out n", "give only one"),
        ("rename m a b", "already a domain b"),
        ("remove m d", "unknown domain"),
        ("remove m a b c", "at least one domain"),
        ("undo m", "nothing to undo"),
    ]:
        result = cli(*command.split())
        assert result.exit_code == 1 and cause in result.output.splitlines()[-1], command
    assert stored() == before
    assert cli("update", "m", "fixed/c.csv", "--replace").exit_code == 0
    assert update("m", "c2.csv").domains_ == {"a": 40, "b": 60, "c": 60}
    assert update("m", "c.csv", force=True).domains_["c"] == 62


def test_the_estimators_refusal_names_the_file_and_force_reaches_it(model, monkeypatch):
    def refuse(self, x, domain, replace, force):
        raise InputError(f"in the domain e the column q is stuck, force={force}")

    monkeypatch.setattr(ContinualICA, "partial_fit", refuse)
    output = cli("update", "m", write("d.csv", ROWS[3]), write("e.csv", ROWS[4]), "--force").output
    assert output == "Error: e.csv: in the domain e the column q is stuck, force=True\n"


def test_undo_goes_back_one_step_exactly(model):
    before = state()
    updated = update("m", write("d.parquet", ROWS[3])).domains_, state()[1]
    assert cli("undo", "m").exit_code == 0
    assert state() == before and not any(value.tobytes() in stored() for value in ROWS[3].flat)
    with pytest.raises(InputError, match="nothing to undo"):
        undo("m")
    update("m", "d.parquet")
    assert cli("rename", "m", "d", "e").exit_code == 0 and list(state()[0]) == list("abce")
    undo("m")
    assert state() == updated


def test_a_removed_domain_leaves_no_trace_and_may_come_again(model):
    traces = [model.sources_["seen"]["b"]["prints"][0].tobytes(), b"b.parquet"]
    update("m", write("d.csv", ROWS[3]))
    assert all(trace in stored() and trace not in Path("m/model.safetensors").read_bytes() for trace in traces)
    assert cli("remove", "m", "b").exit_code == 0
    assert not any(trace in stored() for trace in [*traces, *(value.tobytes() for value in ROWS[1].flat)])
    with pytest.raises(InputError, match="nothing to undo"):
        undo("m")
    assert update("m", "b.parquet").domains_ == {"a": 40, "c": 60, "d": 60, "b": 60}


def rationed(function, allowed):
    return lambda *arguments: (next(allowed), function(*arguments))[1]


@pytest.mark.parametrize("change", [lambda: rename_domain("m", "c", "d"), lambda: undo("m")])
def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(model, change, monkeypatch):
    rename_domain("m", "a", "z")
    before, outcomes = state(), []
    shutil.copytree("m", "start")
    for steps in itertools.count():
        shutil.rmtree("m")
        shutil.copytree("start", "m")
        allowed = iter(range(steps))  # once these run out nothing more happens on the disk, as after a kill
        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "unlink"):
                patch.setattr(os, name, rationed(getattr(os, name), allowed))
            try:
                change()
                break
            except (StopIteration, RuntimeError):
                pass
        outcomes.append(state())
    after = state()
    assert before in outcomes and after in outcomes and all(one in (before, after) for one in outcomes)


def test_the_next_change_clears_what_a_killed_removal_left(model):
    left = {file: file.read_bytes() for file in Path("m").glob("memory-*")}
    remove_domain("m", "b")
    for file, content in left.items():
        file.write_bytes(content)
    with pytest.raises(InputError, match="unknown domain"):
        remove_domain("m", "b")
    assert not any(map(Path.exists, left))


def test_a_model_of_format_1_keeps_its_digests_through_a_change_and_its_undoing():
    shutil.copytree(ROOT / "tests" / "fixtures" / "format1" / "model", "m")
    digests = load_state(Path("m/model.safetensors"))["fitted"]["sources_"]["seen"]
    assert "first" in rename_domain("m", "site 0", "first").sources_["seen"]
    assert undo("m").sources_["seen"] == {label: {"digests": (digest,)} for digest, label in digests.items()}
