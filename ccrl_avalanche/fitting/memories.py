"""What refitting keeps of earlier domains: some of their rows, or a density model of each."""

import torch
from torch import Tensor

from ccrl_avalanche.fitting.refit import refit
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Split, held_out_count, split
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.training.state import Stateful


class StoredRows(Stateful, tag="stored_rows"):
    """At most `rows` of each domain, held-out ones included. A row never crosses to the other side of its split."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.domains: list[tuple[Tensor, Tensor]] = []

    def add(self, domain: Split, model: Flow) -> None:
        held_out = _some(domain.held_out, held_out_count(self.rows))
        self.domains.append((_some(domain.fit, self.rows - len(held_out)), held_out))

    def recall(self) -> list[Split]:
        return [Split(*domain) for domain in self.domains]


class GeneratedRows(Stateful, tag="generated_rows"):
    """A small flow fitted to each domain alone. Every recall draws new rows from it."""

    def __init__(self, effort: float) -> None:
        self.effort = effort
        self.densities: list[Flow] = []

    def add(self, domain: Split, model: Flow) -> None:
        density = Flow(model.observations, model.latents, 0).to(domain.fit.device)
        refit(density, [domain], warm=False, effort=self.effort)
        self.densities.append(density.requires_grad_(False))

    def recall(self) -> list[Split]:
        label = torch.zeros(2 * MOST_SUMMARISED, dtype=torch.long)
        return [split(density.sample(label)) for density in self.densities]


def _some(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randperm(len(rows))[:count].to(rows.device)]
