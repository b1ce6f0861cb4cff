"""Episodic memory: a few rows of each domain."""

from typing import Any

import torch
from torch import Tensor

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.data.selection import select
from ccrl_avalanche.models.base import evaluating
from ccrl_avalanche.training.experiences import rows_of


class Memory(Stateful, tag="memory"):
    """Keeps `rows` rows of each domain, or all for None. With `shared`, the domains split `rows` evenly.

    The run's `--selection` chooses them.
    """

    def __init__(self, rows: int | None, shared: bool = False) -> None:
        self.rows, self.shared = rows, shared
        self.x, self.domain = torch.empty(0), torch.empty(0, dtype=torch.long)
        self.outputs = torch.empty(0)
        self.counts: list[int] = []
        self.added: list[int] = []

    def __len__(self) -> int:
        return self.x.shape[0]

    @torch.no_grad()
    def add(self, strategy: Any, with_outputs: bool = False) -> None:
        """Remember rows of the template's current domain and, if asked, what the model now outputs for them."""
        x, domain = rows_of(strategy.experience)
        self.added.append(int(domain[0]))
        if self.rows is not None:
            order = torch.randperm(len(x))
            chosen = order[select(getattr(strategy, "selection", None), x[order].numpy(), self.rows)]
            x, domain = x[chosen], domain[chosen]
        x, domain = x.to(strategy.device), domain.to(strategy.device)
        self.x, self.domain = torch.cat([self.x.to(x), x]), torch.cat([self.domain.to(domain), domain])
        if with_outputs:
            with evaluating(strategy.model):
                self.outputs = torch.cat([self.outputs.to(x), strategy.model.outputs(x)])
        self.counts.append(len(x))
        if self.shared and self.rows is not None:
            self._trim(self.rows)

    def labels(self) -> list[int]:
        """Of the domains that have any rows."""
        return [label for label, count in zip(self.added, self.counts, strict=True) if count]

    def by_domain(self) -> list[tuple[Tensor, Tensor]]:
        """The rows and labels of each domain that has any."""
        groups = zip(self.x.split(self.counts), self.domain.split(self.counts), strict=True) if len(self) else ()
        return [(x, domain) for x, domain in groups if len(x)]

    def draw(self, count: int) -> Tensor:
        """Positions of `count` rows, drawn evenly and with replacement."""
        return torch.randint(len(self), (count,), device=self.x.device)

    def _trim(self, total: int) -> None:
        # Each domain's rows are in the order of their choosing, so its first few are what a smaller budget would keep.
        share, spare = divmod(total, len(self.counts))
        parts = [part[: share + (u < spare)] for u, part in enumerate(torch.arange(len(self)).split(self.counts))]
        kept, self.counts = torch.cat(parts), [len(part) for part in parts]
        self.x, self.domain = self.x[kept], self.domain[kept]
        if len(self.outputs):
            self.outputs = self.outputs[kept]


def extend_batch(strategy: Any, x: Tensor, domain: Tensor) -> None:
    """Append rows to the template's current batch."""
    labels = torch.cat([strategy.mb_task_id, domain])
    strategy.mbatch = [torch.cat([strategy.mb_x, x]), labels, labels]
