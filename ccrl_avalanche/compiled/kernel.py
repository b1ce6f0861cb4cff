"""A compiled function, loaded from its folder. Independent calls of it can be shared with a second thread."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path

from torch import Tensor
from torch._C import _aoti

Address = ctypes.c_void_p
# PyTorch hands a tensor's address to Python in a capsule.
_opened = ctypes.PYFUNCTYPE(Address, ctypes.py_object, Address)(("PyCapsule_GetPointer", ctypes.pythonapi))
_wrapped = ctypes.PYFUNCTYPE(ctypes.py_object, Address, Address, Address)(("PyCapsule_New", ctypes.pythonapi))


class Kernel:
    """It checks nothing: inputs must be contiguous, with the shapes and types for which it was compiled."""

    def __init__(self, folder: Path, outputs: int, helper: Executor | None) -> None:
        self.run = _aoti.AOTIModelPackageLoader(str(folder), "model", True, 1, -1).run
        # This file lists operations that the kernel leaves to the loader, which holds the GIL.
        self_contained = not any(folder.rglob("*.wrapper.json"))
        self.pair = Pair(next(folder.rglob("*.so")), outputs, helper) if helper and self_contained else None

    def map(self, calls: Sequence[list[Tensor]]) -> list[list[Tensor]]:
        """Each call's outputs, in order. They are the same, bit for bit, whichever thread computes them."""
        return self.pair.map(calls) if self.pair and len(calls) > 1 else [self.run(inputs) for inputs in calls]


class Pair:
    """Two threads' instances of a kernel, through the C interface of `aoti_runtime/interface.h`, free of the GIL."""

    def __init__(self, path: Path, outputs: int, helper: Executor) -> None:
        self.library, self.outputs, self.helper = ctypes.CDLL(str(path)), outputs, helper
        self.library.AOTInductorModelContainerCreateWithDevice.argtypes = [Address, ctypes.c_size_t, Address, Address]
        self.run = self.library.AOTInductorModelContainerRunSingleThreaded
        self.run.argtypes = [Address, Address, ctypes.c_size_t, Address, ctypes.c_size_t, Address, Address]
        self.ours, self.theirs = Address(), Address()
        for instance in (self.ours, self.theirs):
            _check(self.library.AOTInductorModelContainerCreateWithDevice(ctypes.byref(instance), 1, b"cpu", None))
            weakref.finalize(self, self.library.AOTInductorModelContainerDelete, instance)

    def map(self, calls: Sequence[list[Tensor]]) -> list[list[Tensor]]:
        # Both threads take from one queue, so a helper that gets no core holds nothing up.
        queue = enumerate(calls)
        helping = self.helper.submit(self._work, self.theirs, queue)
        results = self._work(self.ours, queue)
        if not helping.cancel():
            results |= helping.result()
        return [results[place] for place in range(len(calls))]

    def _work(self, instance: Address, queue: Iterator[tuple[int, list[Tensor]]]) -> dict[int, list[Tensor]]:
        return {place: self._call(instance, inputs) for place, inputs in queue}

    def _call(self, instance: Address, tensors: list[Tensor]) -> list[Tensor]:
        """The kernel takes over the references to its inputs, and we take over those to its outputs."""
        capsules = _aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
        inputs = (Address * len(capsules))(*[_opened(capsule, None) for capsule in capsules])
        outputs = (Address * self.outputs)()
        _check(self.run(instance, inputs, len(inputs), outputs, len(outputs), None, None))
        return _aoti.alloc_tensors_by_stealing_from_void_ptrs([_wrapped(address, None, None) for address in outputs])


def _check(status: int) -> None:
    if status:
        raise RuntimeError("a compiled kernel failed, and has printed why")
