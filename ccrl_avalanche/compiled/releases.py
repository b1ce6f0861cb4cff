"""The releases of PyTorch whose private parts this folder knows."""

import torch

KNOWN = ("2.16",)
"""Add a release once `tests/compiled` passes on it. A changed private part may crash, or give wrong numbers."""


def knows_pytorch() -> bool:
    return ".".join(torch.__version__.split(".")[:2]) in KNOWN
