"""How many threads a run uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Sums are taken in another order on more threads, so their number is part of a result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)


def has_second_core() -> bool:
    """PyTorch's count heeds OMP_NUM_THREADS, and joblib's a container's quota."""
    return min(torch.get_num_threads(), cpu_count()) > 1
