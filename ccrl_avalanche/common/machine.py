"""What this machine has. Nothing here imports PyTorch."""

import os
import shutil
import sysconfig
from pathlib import Path


def compiler_command() -> str:
    """The C++ compiler that TorchInductor calls."""
    return os.environ.get("CXX", "g++")


def compiler_found() -> bool:
    """Whether there are the C++ compiler and Python headers that TorchInductor needs."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(compiler_command()) is not None and headers.exists()
