"""Domains as Avalanche experiences. Only observations and domain labels make the crossing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import CLScenario, benchmark_from_datasets, with_task_labels
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute, TaskLabels
from avalanche.benchmarks.utils.flat_data import ConstantSequence
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from ccrl_avalanche.data.stream import Domain


def as_benchmark(domains: Sequence[Domain]) -> CLScenario:
    """A benchmark with `train_stream`, `valid_stream` and `test_stream`, and one experience a domain.

    A sample is `(x, y, t)`, where `y` and `t` are both the domain's position, as stock plugins need.
    """
    splits = {"train": "train", "valid": "validation", "test": "test"}
    rows = {
        stream: [_labelled(getattr(domain, split).x, position) for position, domain in enumerate(domains)]
        for stream, split in splits.items()
    }
    datasets = {stream: [_dataset(*part) for part in parts] for stream, parts in rows.items()}
    benchmark = with_task_labels(benchmark_from_datasets(**datasets))
    for stream, parts in rows.items():
        for experience, part, domain in zip(benchmark.streams[stream], parts, domains, strict=True):
            experience.rows, experience.exact_rows = part, getattr(domain, splits[stream]).x
            experience.classes_in_this_experience = experience.task_labels
    return benchmark


def rows_of(experience: Any) -> tuple[Tensor, Tensor]:
    """An experience's observations and domain labels. Reading ours costs nothing; any other is read row by row."""
    if hasattr(experience, "rows"):
        return experience.rows
    x, *_, domain = next(iter(DataLoader(experience.dataset, batch_size=len(experience.dataset))))
    return x, domain


def exact_rows_of(experience: Any) -> tuple[int, np.ndarray]:
    """An experience's domain, and a copy of its observations as the stream gave them, not rounded to float32."""
    x, domain = rows_of(experience)
    return int(domain[0]), np.array(getattr(experience, "exact_rows", x.numpy()), np.float64)


class Batches:
    """A data loader that slices tensors, about a hundred times faster than collating single rows."""

    def __init__(self, x: Tensor, domain: Tensor, size: int, *, shuffle: bool = True, passes: int = 1) -> None:
        self.x, self.domain, self.size, self.shuffle, self.passes = x, domain, size, shuffle, passes

    def __len__(self) -> int:
        return self.passes * -(-len(self.x) // self.size)

    def __iter__(self) -> Iterator[list[Tensor]]:
        for _ in range(self.passes):
            order = torch.randperm(len(self.x)) if self.shuffle else torch.arange(len(self.x))
            for x, domain in zip(self.x[order].split(self.size), self.domain[order].split(self.size), strict=True):
                yield [x, domain, domain]


def _labelled(x: np.ndarray, position: int) -> tuple[Tensor, Tensor]:
    return torch.tensor(x, dtype=torch.float32), torch.full((len(x),), position)


def _dataset(x: Tensor, domain: Tensor) -> AvalancheDataset:
    labels = ConstantSequence(int(domain[0]), len(x))
    attributes = [DataAttribute(labels, "targets"), TaskLabels(labels)]
    return AvalancheDataset([TensorDataset(x, domain)], data_attributes=attributes)
