"""The version of what we store, and of the libraries that made it."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ccrl_avalanche.common.errors import InputError

FORMAT = 2
"""Models, runs and comparisons share one number. Every earlier format is migrated as it is read."""

LIBRARIES = ("ccrl-bench", "avalanche-lib", "nflows", "numpy", "quadprog", "scikit-learn", "scipy", "torch")

_PANDAS = tuple(map(int, version("pandas").split(".")[:2]))
EXACT_NUMBERS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}
"""Options for `read_csv`. Before 3.1 it may miss a number's last digit, and since then the remedy is deprecated."""


def require_format(place: Path, found: int) -> None:
    if found > FORMAT:
        raise InputError(f"{place} has format {found}, and this release reads up to {FORMAT}: upgrade")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
