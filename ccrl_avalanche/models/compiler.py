"""Ahead-of-time compilation of pure tensor functions, cached on disk.

At these sizes PyTorch spends more time dispatching operations than computing them, and
`torch.compile` spends seconds in every process even when its cache is warm.
"""

import hashlib
import logging
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from ccrl_avalanche.errors import InputError

Kernel = Callable[[list[Tensor]], list[Tensor]]
# The pattern matcher would move each bias out of a fused loop and into `addmm`, which copies it row by row.
OPTIONS = {"cpp.threads": 1, "compile_threads": 1, "pattern_matcher": False}
log = logging.getLogger(__name__)


class Compiler:
    """The compiled functions of one run, and the seconds that it took to build or load them."""

    def __init__(self) -> None:
        self.kernels: dict[Hashable, Kernel] = {}
        self.seconds = 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Compiler":
        return self  # kernels hold no weights, so copies of a model share them

    def kernel(self, key: Hashable, function: Callable[..., Sequence[Tensor]], inputs: list[Tensor]) -> Kernel:
        """Compile `function` for CPU tensors of the shapes of `inputs`, unless `key` was seen before.

        The kernel checks nothing: its inputs must be contiguous, with these shapes and types. So `key`
        must cover the shapes and every Python value that the function reads. It may call autograd.
        """
        if key not in self.kernels:
            start = time.perf_counter()
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                self.kernels[key] = _build(function, [tensor.detach().clone() for tensor in inputs])
            self.seconds += time.perf_counter() - start
        return self.kernels[key]


def _build(function: Callable[..., Sequence[Tensor]], inputs: list[Tensor]) -> Kernel:
    graph = make_fx(lambda *tensors: tuple(out.contiguous() for out in function(*tensors)))(*inputs)
    path = user_cache_path("ccrl-bench", ensure_exists=True) / f"{_digest(graph, inputs)}.pt2"
    for noisy in ("torch.utils.cpp_extension", "torch._inductor.ir"):  # of a missing GPU, and of fallbacks
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.info("Compiling the training step. It takes under a minute, and is then cached.")
            partial = path.with_suffix(".partial.pt2")
            try:
                with warnings.catch_warnings(action="ignore"):
                    torch._inductor.aoti_compile_and_package(
                        torch.export.export(graph, tuple(inputs)),
                        package_path=str(partial),
                        inductor_configs=dict(OPTIONS),
                    )
            except RuntimeError as error:
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"compiling failed ({cause}); use --compile off") from error
            partial.replace(path)
    return torch._inductor.aoti_load_package(str(path), run_single_threaded=True).loader.run


def _digest(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> str:
    """Named by the traced operations, a cached kernel cannot go stale. The processor counts: clusters share homes."""
    constants = [getattr(graph, str(node.target)).tolist() for node in graph.graph.find_nodes(op="get_attr")]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    identity = graph.code, constants, shapes, OPTIONS, torch.__version__, sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
