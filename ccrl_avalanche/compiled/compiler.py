"""Ahead-of-time compilation of pure tensor functions, cached on disk.

At these sizes PyTorch spends more time dispatching operations than computing them, and
`torch.compile` spends seconds in every process even when its cache is warm.
"""

from __future__ import annotations

import hashlib
import logging
import re
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from torch.fx.experimental.proxy_tensor import make_fx

from ccrl_avalanche.common.machine import compiler_command
from ccrl_avalanche.compiled.cache import cached
from ccrl_avalanche.compiled.kernel import Kernel

# The pattern matcher would move each bias out of a fused loop and into `addmm`, which copies it row by row.
# Precompiled headers would be used once, and left in the shared temporary folder.
OPTIONS = {"cpp.threads": 1, "compile_threads": 1, "pattern_matcher": False}
OPTIONS |= {"aot_inductor.precompile_headers": False, "cpp_cache_precompile_headers": False}


class CompileError(Exception):
    """A kernel could not be traced, built, stored or loaded."""


class Compiler:
    """The compiled functions of one run, and the seconds that it took to build or load them.

    With `helped`, a second thread takes a share of any independent calls.
    """

    def __init__(self, helped: bool = False) -> None:
        # A new thread's matrix products use every core until it first asks PyTorch how many it may.
        self.helper = ThreadPoolExecutor(1, initializer=torch.get_num_threads) if helped else None
        self.kernels: dict[Hashable, Kernel] = {}
        self.seconds = 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> Compiler:
        return self  # kernels hold no weights, so copies of a model share them

    def kernel(self, key: Hashable, function: Callable[..., Sequence[Tensor]], inputs: list[Tensor]) -> Kernel:
        """Compile `function` for CPU tensors of the shapes of `inputs`, unless `key` was seen before.

        `key` must cover the shapes and every Python value that the function reads. It may call autograd.
        """
        if key not in self.kernels:
            start = time.perf_counter()
            try:
                with torch.random.fork_rng(devices=[]), torch.enable_grad():
                    self.kernels[key] = _build(function, [tensor.detach().clone() for tensor in inputs], self.helper)
            except Exception as error:  # PyTorch's tracer and compiler raise errors of every kind
                raise CompileError(f"compiling failed ({_cause(error)})") from error
            finally:
                self.seconds += time.perf_counter() - start
        return self.kernels[key]


def _build(function: Callable[..., Sequence[Tensor]], inputs: list[Tensor], helper: Executor | None) -> Kernel:
    graph = make_fx(lambda *tensors: tuple(out.contiguous() for out in function(*tensors)))(*inputs)
    load = partial(Kernel, outputs=len(graph.graph.output_node().args[0]), helper=helper)  # type: ignore[arg-type]
    return cached(_digest(graph, inputs), partial(_compile, graph, inputs), load)


def _compile(graph: torch.fx.GraphModule, inputs: list[Tensor], folder: Path) -> None:
    """Unpacked, since the loader would unpack it in every process, and leave that copy behind if killed."""
    # Inductor would find this out only after many seconds, in every run.
    probe = [compiler_command(), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    if subprocess.run(probe, input=b"#include <concepts>", capture_output=True).returncode:
        raise RuntimeError(f"{probe[0]} lacks C++20; the variable CXX can name another compiler")
    for noisy in ("torch.utils.cpp_extension", "torch._inductor.ir"):  # of a missing GPU, and of fallbacks
        logging.getLogger(noisy).setLevel(logging.ERROR)
    # Not in the cache, whose path may hold a space, which Inductor does not quote.
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore"), temporary_cache_dir(work):
        package = torch._inductor.aoti_compile_and_package(
            torch.export.export(graph, tuple(inputs)), package_path=f"{folder}.pt2", inductor_configs=dict(OPTIONS)
        )
    shutil.unpack_archive(package, folder.parent, "zip")  # its one folder has the package's name


def _cause(error: Exception) -> str:
    """One line. A C++ compiler's own complaint comes after the command that called it."""
    text = str(error).strip() or type(error).__name__
    complaint = re.search(r"\berror: .+", text)
    return complaint[0] if complaint else text.splitlines()[0]


def _digest(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> str:
    """Named by the traced operations, a cached kernel cannot go stale. The processor counts: clusters share homes."""
    constants = [getattr(graph, str(node.target)).tolist() for node in graph.graph.find_nodes(op="get_attr")]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    identity = graph.code, constants, shapes, OPTIONS, torch.__version__, sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
