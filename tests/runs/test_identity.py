"""What makes two runs the same, and what does not."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL, STREAM, sites, small_run

from ccrl_avalanche import InputError, run
from ccrl_avalanche.runs import source
from ccrl_avalanche.runs.identity import folder_name, identity, request_digest
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.resolution import resolve

REFIT = {"strategy": "refit", "model": "flow"}
REPORTING = """
from ccrl_avalanche import Strategy
{top}
class Idea(Strategy):
    def metrics(self):
        {inside}
        return {{"strength": STRENGTH}}
"""


def plan(**settings):
    return RunPlan(**{"strategy": "gem", "stream": STREAM} | SMALL | settings)


def name(**settings):
    resolution = resolve(plan(**settings))
    return folder_name(resolution, identity(resolution))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"strategy": "GEM", "model": "VAE", "stream": STREAM.replace("mixed", "Mixed")}),
        ({}, {"strategy": "ccrl_strategies.gem:GEM", "model": "ccrl_avalanche.models.vae:VAE"}),
        ({}, {"strategy": "gem[ margin = 0.0 ]", "model": "vae[beta=1e-1,hidden=32]"}),
        ({}, {"stream": "mixed_gauss[test_rows=40,noise=0,rows=160]"}),
        ({}, {"strategy": "gem[memory=24]", "memory": 99}),
        ({}, {"model_changing": 2, "model_latents": 4, "latents": 4, "threads": 1}),
        ({}, {"seed": 5, "data_seed": 0, "init_seed": 0}),
        ({}, {"compile": "off", "score_at": [2, 1]}),
        ({"score_at": [1]}, {"score_at": [3, 1, 1]}),
        ({"strategy": "naive"}, {"strategy": "naive", "memory": 99}),
        (REFIT, REFIT | {"epochs": 900, "batch_size": 3, "learning_rate": 1, "reset_optimizer": True}),
        (REFIT | {"strategy": "joint"}, REFIT | {"strategy": "joint", "epochs": 900, "memory": 9}),
    ],
)
def test_other_spellings_and_unused_settings_name_the_same_run(first, second):
    assert name(**first) == name(**second)


def test_whatever_can_change_a_number_changes_the_name(monkeypatch):
    changes = [
        {},
        *({key: 1} for key in ("epochs", "memory", "batch_size", "learning_rate", "seed", "data_seed", "init_seed")),
        *({key: 2} for key in ("domains", "threads", "latents", "model_latents")),
        *({key: 3} for key in ("changing", "model_changing", "score_domains", "order_seed")),
        {"reset_optimizer": True},
        {"score_at": [1]},
        {"model": "vae[beta=1]"},
        {"strategy": "gem[margin=1]"},
        {"strategy": ["gem", "ewc"]},
        {"strategy": ["ewc", "gem"]},
        {"strategy": "joint"},
        {"strategy": "joint", "epochs": 1},
        REFIT,
        REFIT | {"memory": 9},
        REFIT | {"model_latents": "auto"},
    ]
    names = [name(**change) for change in changes]
    monkeypatch.setattr("ccrl_avalanche.runs.identity.versions", lambda: {"torch": "99"})
    assert len({*names, name()}) == len(changes) + 1


def test_files_count_by_their_exact_numbers_and_not_by_their_paths():
    frame = sites(rows=100)[0].round(3)
    x, settings = frame[list("abcd")], {"domain": "site", "epochs": 1, "progress": False, "plots": False}
    frame.to_csv("a.csv")
    first = run("naive", data="a.csv", **settings)
    assert run("naive", data=["./a.csv"], columns="a,b,c,d", **settings).folder == first.folder
    (x * 1000 + 273).assign(site=frame["site"]).to_csv("a.csv")
    second = run("naive", data="a.csv", **settings)
    np.testing.assert_allclose(second.encode(x * 1000 + 273), first.encode(x), atol=1e-3)
    names = set()
    for tiny in (0, 1):
        pd.DataFrame(x.to_numpy() + 1e10 + tiny).to_csv("a.csv", index=False, header=list("abcd"))
        names.add(name(stream="files", data="a.csv", columns="a,b,c,d", domains=1))
    assert len(names) == 2


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def strength(strategy):
    return small_run(strategy, domains=1, epochs=1)["strength"]


@pytest.mark.parametrize(
    ("strategy", "plugin", "helper", "top", "inside"),
    [
        ("idea.py:Idea", "idea.py", "near.py", "from near import STRENGTH", ""),
        ("idea.py:Idea", "idea.py", "late.py", "", "from late import STRENGTH"),
        ("idea.py:Idea", "idea.py", "far.py", "from between import STRENGTH", ""),
        ("a/idea.py:Idea", "a/idea.py", "shelf/tool.py", "from shelf import tool; STRENGTH = tool.STRENGTH", ""),
        ("pack.idea:Idea", "pack/idea.py", "pack/tool.py", "from . import tool; STRENGTH = tool.STRENGTH", ""),
        ("dyn.idea:Idea", "dyn/idea.py", "dyn/x.py", "STRENGTH = __import__('dyn.x').x.STRENGTH", ""),
    ],
)
def test_an_edited_helper_runs_as_edited_in_the_same_process(strategy, plugin, helper, top, inside, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write(plugin, REPORTING.format(top=top, inside=inside))
    write("between.py", "from far import STRENGTH")
    found = []
    for value in (1, 2, 1):
        write(helper, f"STRENGTH = {value}")
        found.append(strength(strategy))
    assert found == [1, 2, 1] and len(list(Path("runs").iterdir())) == 2


def test_a_helper_that_the_user_imported_before_editing_it_runs_as_edited(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write("idea.py", REPORTING.format(top="from early import STRENGTH", inside=""))
    write("early.py", "STRENGTH = 1")
    assert __import__("early").STRENGTH == 1
    write("early.py", "STRENGTH = 2")
    assert strength("idea.py:Idea") == 2


def test_plugins_in_two_folders_each_get_their_own_helper():
    for value in (1, 2):
        write(f"f{value}/idea.py", REPORTING.format(top="from twin import STRENGTH", inside=""))
        write(f"f{value}/twin.py", f"STRENGTH = {value}")
    assert [strength(f"f{value}/idea.py:Idea") for value in (1, 2, 1)] == [1, 2, 1]


def test_classes_from_one_factory_and_helpers_that_swap_their_code_are_told_apart():
    write(
        "made.py",
        "import one, two\nfrom ccrl_avalanche import Strategy\nA, B = (type('S', (Strategy,), {}) for _ in 'AB')",
    )
    names = []
    for first, second in ("12", "21"):
        write("one.py", f"VALUE = {first}")
        write("two.py", f"VALUE = {second}")
        names += [name(strategy="made.py:A"), name(strategy="./made.py:B")]
    assert len(set(names)) == 4 and name(strategy="made.py:B") == names[-1]


def test_a_module_is_imported_again_when_another_plugin_has_already_renewed_its_helper(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for plugin in ("left", "right"):
        write(f"{plugin}.py", REPORTING.format(top="from middle import STRENGTH", inside=""))
    for value in (1, 2):
        write("middle.py", f"STRENGTH = {value}")
        assert strength("left:Idea") == strength("right:Idea") == value


def test_comments_and_unimported_neighbours_do_not_count_but_a_packages_settings_do(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    code = REPORTING.format(top="", inside="")
    write("own/__init__.py", "")
    write("own/idea.py", code)
    first, request = name(strategy="own.idea:Idea"), request_digest([plan(strategy="own.idea:Idea")])
    write("own/idea.py", f'"""Explained."""\n# at length\n{code}')
    write("own/plots.py", "SIZE = 9")
    assert name(strategy="own.idea:Idea") == first
    write("own/tuned.toml", "strength = 3")
    assert name(strategy="own.idea:Idea") != first and request_digest([plan(strategy="own.idea:Idea")]) != request


def test_the_core_counts_for_all_that_a_run_imports_and_not_for_reports():
    script = (
        f"import sys, ccrl_avalanche as c; c.run('refit[effort=0.01]', '{STREAM}', 'flow', domains=1)\n"
        "print(*(m.__file__ for n, m in sys.modules.items() if n.startswith('ccrl_avalanche')), sep='\\n')"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert set(map(Path, imported)) <= set(source.core_files())
    assert ROOT / "ccrl_avalanche/reports/writer.py" not in source.core_files()


def test_a_core_that_was_edited_after_its_import_is_refused(monkeypatch):
    write("core/step.py", "")
    monkeypatch.setattr(source, "CORE", Path("core"))
    with pytest.raises(InputError, match="start Python again"):
        source.core_digest.__wrapped__()
    os.utime("core/step.py", (0, 0))
    assert source.core_digest.__wrapped__() == source.digest_of([("step.py", Path("core/step.py"))])
