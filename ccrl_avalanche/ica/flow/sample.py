"""The rows of one fit, as tensors on its device."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.data.stream import MOST_DOMAINS
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.settings import ROWS


class Draw(NamedTuple):
    x: Tensor
    """(width, domains, rows)."""
    floor: Tensor
    """`Sample.floor`, for these domains."""


class Sample:
    """Every domain's components, with `noise` times a standard normal added. Tensors are (columns, rows).

    `slowness` rows in time order are worth one independent row.
    """

    def __init__(
        self,
        domains: Iterable[Split],
        noise: np.ndarray,
        generator: torch.Generator,
        device: str = "cpu",
        slowness: float = 1.0,
    ) -> None:
        self.generator, self.device, self.slowness = generator, torch.device(device), slowness

        def tensor(rows: np.ndarray) -> Tensor:
            dither = torch.randn(rows.shape, generator=generator).numpy() * noise if noise.any() else 0
            return torch.from_numpy((rows + dither).astype(np.float32)).to(self.device).T

        fitted, self.fit, self.held_out = [], [], []
        for domain in domains:
            fitted.append(tensor(domain.fit))
            self.fit.append(fitted[-1][:, torch.from_numpy(thinned(np.arange(len(domain.fit)), ROWS.most_summarised))])
            self.held_out.append(tensor(thinned(domain.held_out, ROWS.most_summarised)))
        self.domains, self.columns = len(fitted), len(noise)
        self.counts = torch.tensor([rows.shape[1] for rows in fitted])
        self._rows = torch.cat(fitted, 1).T.contiguous()
        self._firsts = self.counts.cumsum(0) - self.counts
        self.floor = (2 / self.counts.square())[:, None].to(self.device)
        """A flow can squeeze a handful of rows to a point, for an infinite likelihood. So a domain of n rows has at
        least 2 / n² of the usual variance."""

    def draw(self, rows: int, width: int, most_domains: int = MOST_DOMAINS) -> Draw:
        """So many rows of each domain, with replacement. So domains weigh the same, whatever their sizes."""
        firsts, counts, floor = self._firsts, self.counts, self.floor
        if self.domains > most_domains:
            chosen = torch.randperm(self.domains, generator=self.generator)[:most_domains]
            firsts, counts, floor = firsts[chosen], counts[chosen], floor[chosen.to(self.device)]
        drawn = torch.randint(2**40, (len(counts), rows), generator=self.generator)
        index = (firsts[:, None] + drawn % counts[:, None]).to(self.device)
        return Draw(self._rows.index_select(0, index.flatten()).T[:width].contiguous().view(width, -1, rows), floor)
