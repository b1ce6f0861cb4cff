"""The releases of PyTorch whose private parts this folder knows."""

import torch

KNOWN = ("2.16",)
"""Add a release once `tests/compiled` passes on it. A changed private part may crash, or give wrong numbers.

On 2.11, Inductor writes C++ for the VAE that does not compile.
"""


def knows_pytorch() -> bool:
    return ".".join(torch.__version__.split(".")[:2]) in KNOWN
