"""What import-linter cannot see: private names, names of plugins, and what a process really loads."""

import ast
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, SMALL, STREAM, sites, small_run
from sklearn.base import BaseEstimator

from ccrl_avalanche.runs.registry import registered

CORE = ROOT / "ccrl_avalanche"
SOURCE = [*CORE.rglob("*.py"), *(ROOT / "strategies").glob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
OWNERS = (torch, torch.zeros(1), torch.nn.Module(), torch.optim.Adam([torch.zeros(1)]), BaseEstimator())
PRIVATE = {name for owner in OWNERS for name in dir(owner) if name.startswith("_") and not name.endswith("__")}


def private_uses(code):
    found, nodes = [], list(ast.walk(ast.parse(code)))
    own_methods = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in PRIVATE - own_methods:
            found.append(node.attr)
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
            found += [p for p in paths if p.startswith(("torch", "sklearn")) and ("._" in p or "experimental" in p)]
    return found


def test_only_the_compiled_folder_uses_private_parts_of_pytorch_and_none_uses_scikit_learns():
    uses = {file: found for file in SOURCE if (found := private_uses(file.read_text()))}
    assert {file.parent for file in uses} == {CORE / "compiled"}, uses
    assert not any("sklearn" in name for names in uses.values() for name in names)


def test_no_file_compares_anything_with_the_name_or_class_of_another_files_strategy_or_model():
    homes = {}
    for name, target in (*registered("strategy").items(), *registered("model").items()):
        module, _, cls = target.partition(":")
        homes |= dict.fromkeys([name, cls], module.rpartition(".")[2])
    for file in SOURCE:
        for node in ast.walk(ast.parse(file.read_text())):
            asks_type = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass")
            if asks_type or isinstance(node, ast.Compare | ast.MatchValue | ast.MatchClass):
                words = [getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "value")]
                assert all(homes.get(word, file.stem) == file.stem for word in words), (file, node.lineno)


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_the_commands_for_users_data_never_import_avalanche():
    sites(domains=3, rows=60)[0].to_csv("a.csv")
    sites(domains=1, rows=60, seed=101)[0].to_csv("b.csv")
    commands = ["fit a.csv --domain site --changing 1 --effort 0.01 --out m", "update m b.csv"]
    commands += ["transform m a.csv --out z.csv", "inspect m"]
    script = (
        "import sys; from ccrl_avalanche.cli.main import main\n"
        f"for line in {commands}: main(line.split(), standalone_mode=False)\n"
        "print('torch' in sys.modules, 'avalanche' in sys.modules)"
    )
    assert python(script) == "True False"


def test_a_run_needs_no_compiled_folder_and_gives_the_same_numbers_without_it():
    settings = SMALL | {"domains": 2, "epochs": 34}  # enough steps for auto to compile
    script = (
        "import sys; sys.modules['ccrl_avalanche.compiled'] = None; import ccrl_avalanche as c\n"
        f"run = c.run('gem', '{STREAM}', plots=False, **{settings}); print(run.config['compiled'], run['loss'])"
    )
    compiled, loss = python(script).split()
    assert (compiled, float(loss)) == (
        "False",
        pytest.approx(small_run("gem", compile="off", **settings)["loss"], abs=0),
    )
