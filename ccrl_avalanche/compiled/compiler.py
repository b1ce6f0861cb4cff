"""Ahead-of-time compilation of pure tensor functions, cached on disk.

At these sizes PyTorch spends more time dispatching operations than computing them, and
`torch.compile` spends seconds in every process even when its cache is warm.
"""

from __future__ import annotations

import hashlib
import logging
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from torch.fx.experimental.proxy_tensor import make_fx

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.compiled.kernel import Kernel

# The pattern matcher would move each bias out of a fused loop and into `addmm`, which copies it row by row.
# Precompiled headers would be used once, and left in the shared temporary folder.
OPTIONS = {"cpp.threads": 1, "compile_threads": 1, "pattern_matcher": False}
OPTIONS |= {"aot_inductor.precompile_headers": False, "cpp_cache_precompile_headers": False}
log = logging.getLogger(__name__)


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
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                self.kernels[key] = _build(function, [tensor.detach().clone() for tensor in inputs], self.helper)
            self.seconds += time.perf_counter() - start
        return self.kernels[key]


def _build(function: Callable[..., Sequence[Tensor]], inputs: list[Tensor], helper: Executor | None) -> Kernel:
    graph = make_fx(lambda *tensors: tuple(out.contiguous() for out in function(*tensors)))(*inputs)
    folder = user_cache_path("ccrl-bench", ensure_exists=True) / _digest(graph, inputs)
    with FileLock(folder.with_suffix(".lock")):
        if not any(folder.rglob("*.so")):  # clusters purge old files, and leave their folders
            shutil.rmtree(folder, ignore_errors=True)
            log.info("Compiling the training step. It takes under a minute, and is then cached.")
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _compile(graph, inputs, Path(scratch, "kernel")).rename(folder)
    return Kernel(folder, len(graph.graph.output_node().args[0]), helper)  # type: ignore[arg-type]


def _compile(graph: torch.fx.GraphModule, inputs: list[Tensor], folder: Path) -> Path:
    """Unpacked, since the loader would unpack it in every process, and leave that copy behind if killed."""
    for noisy in ("torch.utils.cpp_extension", "torch._inductor.ir"):  # of a missing GPU, and of fallbacks
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), temporary_cache_dir(str(folder.parent / "inductor")):
            package = torch._inductor.aoti_compile_and_package(
                torch.export.export(graph, tuple(inputs)), package_path=f"{folder}.pt2", inductor_configs=dict(OPTIONS)
            )
    except RuntimeError as error:
        raise InputError(f"compiling failed ({str(error).strip().splitlines()[0]}); use --compile off") from error
    shutil.unpack_archive(package, folder.parent, "zip")  # its one folder has the package's name
    return folder


def _digest(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> str:
    """Named by the traced operations, a cached kernel cannot go stale. The processor counts: clusters share homes."""
    constants = [getattr(graph, str(node.target)).tolist() for node in graph.graph.find_nodes(op="get_attr")]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    identity = graph.code, constants, shapes, OPTIONS, torch.__version__, sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
