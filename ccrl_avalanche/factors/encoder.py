"""From standardised rows to latents: the flow and, where the data call for it, the step for sparse shifts."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ccrl_avalanche.factors.shifts import SparseShifts, find_shifts
from ccrl_avalanche.fitting.readout import align
from ccrl_avalanche.fitting.refit import refit
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Split, thinned
from ccrl_avalanche.models.flow.model import Flow

NUMBERS_AT_ONCE = 2**21


@dataclass
class Encoder:
    flow: Flow
    shifts: SparseShifts | None = None
    linear: bool = False
    """Whether `shifts` reads the principal components, and not the flow's latents."""

    def fit(self, domains: Sequence[Split], *, warm: bool, effort: float) -> "Encoder":
        """With `warm`, the present flow is one of the starts, and latents keep their places and signs."""
        rows = [thinned(torch.cat(domain), MOST_SUMMARISED).numpy() for domain in domains]
        x = np.concatenate(rows)
        before = self.encode(x)[:, : self.flow.changing] if warm else None
        refit(self.flow, domains, warm=warm, effort=effort)
        changing, plain = self.flow.changing, Encoder(self.flow)
        self.shifts, self.linear = find_shifts(list(map(plain.encode, rows)), changing), False
        if self.shifts is not None:
            # A flow also bends to fit the noise. If the shifts are straighter without it, the bends are dropped.
            straight = find_shifts(list(map(Encoder(self.flow, linear=True).encode, rows)), changing)
            if straight is not None and straight.misfit < self.shifts.misfit:
                self.shifts, self.linear = straight, True
            before = plain.encode(x)[:, :changing] if before is None else before
            labels = torch.repeat_interleave(torch.tensor(list(map(len, rows))))
            self.shifts.reorder(align(torch.tensor(self.encode(x)[:, :changing]), torch.tensor(before), labels).numpy())
        return self

    @torch.no_grad()
    def encode(self, x: np.ndarray) -> np.ndarray:
        flow, parts = self._precise(), []
        for rows in self._batches(x):
            latents = (rows - flow.centre) @ flow.whitener[: flow.latents].T if self.linear else flow.encode(rows)
            parts.append(self.shifts(latents.numpy()) if self.shifts else latents.numpy())
        return np.concatenate(parts)

    @torch.no_grad()
    def decode(self, latents: np.ndarray) -> np.ndarray:
        flow, parts = self._precise(), []
        for batch in self._batches(latents):
            z = torch.tensor(self.shifts.invert(batch.numpy())) if self.shifts else batch
            parts.append(
                z @ flow.whitener.inverse()[:, : flow.latents].T + flow.centre if self.linear else flow.decode(z)
            )
        return torch.cat(parts).numpy()

    @torch.no_grad()
    def log_densities(self, x: np.ndarray) -> np.ndarray:
        """Of each row under each domain, (rows, domains)."""
        return torch.cat(list(map(self._precise().log_densities, self._batches(x)))).numpy()

    def _precise(self) -> Flow:
        """In double precision, so that a row's result does not depend on the batch that it is in."""
        return copy.deepcopy(self.flow).double()

    def _batches(self, x: np.ndarray) -> Iterator[torch.Tensor]:
        size = max(1, NUMBERS_AT_ONCE // max(self.flow.observations, len(self.flow.domains)))
        return (torch.tensor(x[start : start + size], dtype=torch.float64) for start in range(0, len(x), size))
