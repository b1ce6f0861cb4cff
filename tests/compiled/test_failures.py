"""Compiling never fails a default run."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import PLUGINS, assembled, needs_compiler, scores, small_run, spy, weights

from ccrl_avalanche import InputError
from ccrl_avalanche.compiled.cache import cached

TINY = {"domains": 2, "epochs": 1}


@pytest.fixture(autouse=True)
def every_run_is_worth_compiling(monkeypatch):
    monkeypatch.setattr("ccrl_avalanche.runs.compiling.STEPS_WORTH_COMPILING", 0)


@pytest.fixture
def plain_kernels(monkeypatch):
    """Kernels that call their function as it is, which saves the seconds of tracing it."""

    def build(function, *_):
        def call(inputs):
            with torch.enable_grad():
                return list(function(*(tensor.detach() for tensor in inputs)))

        return SimpleNamespace(map=lambda calls: list(map(call, calls)))

    monkeypatch.setattr("ccrl_avalanche.compiled.compiler._build", build)


def no_compiler(patch):
    patch.setenv("CXX", "absent")


def unknown_pytorch(patch):
    patch.setattr("ccrl_avalanche.compiled.releases.KNOWN", ())


def broken_build(patch):
    def fail(*_):
        raise AssertionError("C++ compile error\n\nCommand:\ng++ a.cpp\n\nOutput:\na.cpp:1:1: error: no such thing\n")

    patch.setattr("ccrl_avalanche.compiled.compiler._build", fail)


@needs_compiler
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (no_compiler, "no C++ compiler"),
        (unknown_pytorch, f"PyTorch {torch.__version__}"),
        (broken_build, "(error: no such thing)"),
    ],
)
def test_a_run_that_cannot_compile_says_why_and_equals_an_uncompiled_one(fault, cause, monkeypatch, caplog):
    expected = scores(small_run("gem", compile="off", **TINY))
    fault(monkeypatch)
    run = small_run("gem", out="r", **TINY)
    assert scores(run) == expected and run.config["compiled"] is False
    assert caplog.text.count("Training uncompiled") == 1 and cause in caplog.text
    assert small_run("gem", out="r", compile="off", **TINY) == small_run("gem", out="r", **TINY) == run


@needs_compiler
@pytest.mark.parametrize(
    ("strategy", "model"), [("replay", "flow"), (lambda _: spy(before_backward=lambda _: None), "vae")]
)
def test_the_other_ways_into_a_kernel_fall_back_too(strategy, model, monkeypatch):
    broken_build(monkeypatch)
    assert torch.equal(*(weights(strategy, model=model, compile=how, **TINY) for how in ("auto", "off")))


@needs_compiler
@pytest.mark.parametrize("fault", [broken_build, no_compiler])
def test_a_run_that_must_compile_fails_and_its_advice_works_in_the_same_folder(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(InputError, match=r"compile=on cannot be met.*--compile off"):
        small_run(out="r", compile="on", **TINY)
    config = small_run(out="r", compile="off", **TINY).config
    assert (config["compiled"], config["settings"]["compile"]) == (False, "off")


@needs_compiler
@pytest.mark.parametrize(("fails_first", "recorded"), [(True, False), (False, "partly")])
def test_a_run_resumes_on_another_machine_and_records_how_it_was_trained(
    fails_first, recorded, plain_kernels, monkeypatch
):
    def train(fails):
        with monkeypatch.context() as patch:
            if fails:
                broken_build(patch)
            return small_run(f"{PLUGINS}:Interrupted[cue=cue]", out="r", **TINY)

    Path("cue").write_text("interrupt")
    with pytest.raises(KeyboardInterrupt):
        train(fails_first)
    assert train(not fails_first).config["compiled"] == recorded


@needs_compiler
def test_a_finished_compiled_run_never_passes_for_an_uncompiled_one(plain_kernels):
    assert small_run(out="r", **TINY).config["compiled"] is True
    with pytest.raises(InputError, match="differs in compiled"):
        small_run(out="r", compile="off", **TINY)


def test_an_unknown_pytorch_gets_none_of_the_private_parts(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.160.0+cpu")
    template = assembled("naive").template
    assert type(template.optimizer) is torch.optim.Adam and template.model.compiler is None


@needs_compiler
@pytest.mark.parametrize(("cache", "cause"), [("empty", r"old lacks C\+\+20"), ("old", "ccrl-bench cannot be made")])
def test_an_old_compiler_and_a_blocked_cache_are_named(cache, cause, monkeypatch, tmp_path):
    from ccrl_avalanche.compiled.compiler import CompileError, Compiler

    Path("old").write_text("#!/bin/sh\nexit 1\n")
    Path("old").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "old"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
    with pytest.raises(CompileError, match=cause):
        Compiler().kernel("key", lambda x: [x + 1], [torch.zeros(1)])


def test_a_kernel_is_built_once_and_once_more_if_it_is_cut_short_purged_or_will_not_load(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    library, built = tmp_path / "ccrl-bench" / "name" / "a.so", []

    def build(folder):
        built.append(folder.mkdir())
        (folder / "a.so").write_text("whole")

    def refuse(folder):
        raise RuntimeError("GLIBCXX not found")

    for damage, count in [(str, 1), (str, 1), (lambda: library.write_text("who"), 2), (library.unlink, 3)]:
        damage()
        assert cached("name", build, lambda folder: (folder / "a.so").read_text()) == "whole" and len(built) == count
    with pytest.raises(RuntimeError, match="GLIBCXX"):
        cached("name", build, refuse)
    assert len(built) == 4
