"""What plugins hold between domains, measured by walking their attributes and never taken on trust."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from avalanche.benchmarks import CLExperience
from avalanche.benchmarks.utils import AvalancheDataset
from torch import Tensor
from torch.utils.data import DataLoader


def held_arrays(plugins: Iterable[Any], template: Any) -> Iterator[np.ndarray]:
    """Every array that the plugins can reach, apart from the template's own model and optimiser.

    An Avalanche dataset counts for the rows that it selects.
    """
    live = [template, template.optimizer, template.evaluator, *template.model.modules(), *template.model.parameters()]
    seen = {id(item): item for item in (*live, *template.model.buffers())}
    waiting = list(plugins)
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType | MethodType):
            continue
        seen[id(item)] = item
        if isinstance(item, Tensor):
            yield item.detach().cpu().numpy()
        elif isinstance(item, np.ndarray):
            yield item
        elif isinstance(item, AvalancheDataset):
            if len(item):  # its own generator, since making a loader's iterator draws a number
                yield next(iter(DataLoader(item, len(item), generator=torch.Generator())))[0].numpy()
        elif isinstance(item, CLExperience):
            waiting.append(item.dataset)
        elif isinstance(item, list | tuple) and item and all(isinstance(entry, float) for entry in item):
            yield np.array(item)
        elif isinstance(item, Mapping):
            waiting.extend(item.values())
        elif isinstance(item, list | tuple | set | frozenset | deque):
            waiting.extend(item)
        else:
            waiting.extend(getattr(item, "__dict__", {}).values())


def row_hashes(x: np.ndarray) -> np.ndarray:
    """One number for each row along the last axis, the same for equal float32 rows."""
    with np.errstate(over="ignore"):
        bits = np.ascontiguousarray(x, dtype=np.float32).view(np.uint32).reshape(-1, x.shape[-1])
    return bits @ np.random.default_rng(0).integers(2**63, size=x.shape[-1], dtype=np.uint64)


def held_hashes(arrays: Iterable[np.ndarray], known: np.ndarray, columns: int) -> np.ndarray:
    """Which of the rows with hashes `known` appear in the arrays, along either of their last two axes."""
    hashes = [np.empty(0, np.uint64)]
    for array in arrays:
        if array.dtype.kind == "f" and array.size:
            layouts = [array, array.swapaxes(-1, -2)] if array.ndim > 1 else [array.reshape(-1)]
            hashes += [row_hashes(layout) for layout in layouts if layout.shape[-1] == columns]
    found = pd.Index(np.concatenate(hashes)).unique()
    return found[found.isin(known)].to_numpy()
