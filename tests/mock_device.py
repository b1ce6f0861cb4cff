"""Runs every strategy and model on a mock accelerator, which computes on the CPU but refuses what a GPU would.

It catches a tensor left on the wrong device, and says nothing of CUDA's own kernels. Registering a device
changes PyTorch for the whole process, so this is a script: python tests/mock_device.py
"""

import math
import tempfile
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from helpers import IMAGES, small_run, spy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ccrl_avalanche.common.state import Packer
from ccrl_avalanche.ica.reduce import autoencoder
from ccrl_avalanche.runs.registry import registered

torch.utils.backend_registration._setup_privateuseone_for_python_backend("mock")
DEVICE, aten, pack = torch.device("mock:0"), torch.ops.aten, Packer.pack
TAKE_CPU_INDICES = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
QUICK = {"refit": "refit[effort=0.02]", "joint": "joint[effort=0.02]", "gdumb": "gdumb[passes=1]"}
MODELS = {"vae": "vae", "flow": "flow[layers=hinge,depth=2]"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})

    def tolist(self):
        return self.inner.tolist()

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy


def compute(operation, args, kwargs):
    tensors, target = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)], kwargs.get("device")
    reads_device = any(isinstance(t, OnDevice) for t in tensors)
    if not reads_device and (target is None or target.type == "cpu"):
        return operation(*args, **kwargs)
    allowed = args[1] if operation in TAKE_CPU_INDICES else args if operation is aten.copy_.default else ()
    left_behind = [t for t in tensors if t.is_cpu and t.ndim and not any(t is other for other in allowed)]
    if (reads_device and left_behind) or (operation in TAKE_CPU_INDICES and args[0].is_cpu) or kwargs.get("generator"):
        raise RuntimeError(f"{operation} got two devices")
    inner_args, inner_kwargs = tree_map_only(OnDevice, lambda t: t.inner, (args, kwargs))
    result = operation(*inner_args, **inner_kwargs | ({"device": torch.device("cpu")} if target else {}))
    changed = [t for t in tensors if operation._schema.is_mutable and result is getattr(t, "inner", t)]
    if changed and changed[0].shape == result.shape:
        return changed[0]
    return result if target and target.type == "cpu" else tree_map_only(torch.Tensor, OnDevice, result)


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """These calls never reach `Operations`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return args[0][torch.tensor(args[1], dtype=torch.long)]
        if function == torch.Tensor.data.__set__ and isinstance(args[0], OnDevice):
            args[0].inner = args[1].inner
        return function(*args, **kwargs)


def on_device(strategy, model="vae", **settings):
    with (
        tempfile.TemporaryDirectory() as out,
        patch("ccrl_avalanche.runs.assembly._device", lambda name: DEVICE),
        patch.object(Packer, "pack", lambda self, v: pack(self, v.inner if isinstance(v, OnDevice) else v)),
        torch.autograd.set_multithreading_enabled(False),
        Constructors(),
        Operations(),
    ):
        return small_run(strategy, model=model, out=out, epochs=1, **settings)


if __name__ == "__main__":
    for mistake in (lambda t: t.mb_x + torch.zeros(4), lambda t: t.mb_x.numpy()):
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|numpy"):
            on_device(spy(after_backward=mistake))
    cases = [(QUICK.get(s, s), MODELS[m]) for s in registered("strategy") for m in MODELS if (s, m) != ("refit", "vae")]
    cases += [("refit[effort=0.002,memory=generated]", "flow[layers=coupling,depth=2]"), ("der[budget=total]", "vae")]
    cases += [("joint[effort=0.01]", "flow[structure=causal,layers=hinge,depth=2]")]
    cases += [("ewc", "gin"), ("gem", "ivae"), ("replay", "tcl"), ("joint", "fastica"), ("gdumb", "nss")]
    for strategy, model in cases:
        print(strategy, model, on_device(strategy, model)["mcc_within"], flush=True)
    for strategy in ("gem", "generative_replay"):
        run = on_device(strategy, "conv_vae[filters=1,hidden=4]", stream=IMAGES, domains=2)
        print(strategy, "conv_vae", run["mcc_within"], flush=True)
    with patch.object(
        autoencoder, "AUTOENCODER", replace(autoencoder.AUTOENCODER, most_left=math.inf)
    ):  # however rough
        images = "sprites[pixels=16,rows=200,test_rows=20]"
        run = on_device("joint[effort=0.004]", "flow[depth=1]", stream=images, score_at=[3])
    assert "autoencoder_error" in run
    print("joint", "flow", run["mcc_within"], flush=True)
