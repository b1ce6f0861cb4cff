"""The rows of one fit: each domain's split, whitened together."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ccrl_avalanche.errors import InputError

HELD_OUT_SHARE = 1 / 6
FEWEST_TO_SPLIT = 4
# Priors and scores need no more rows of a domain than this, so a fit's time does not grow with a domain's size.
MOST_SUMMARISED = 1024
# In units of a column's standard deviation. Rows that lie exactly on a surface have no density without it.
DITHER = 1e-3
FLATTEST = 1e-10


class Split(NamedTuple):
    """One domain's rows. Nothing is ever fitted to `held_out`."""

    fit: Tensor
    held_out: Tensor


def split(rows: Tensor) -> Split:
    """Hold out the last rows: in a time series, scattered ones would each have a near twin among the fitted."""
    if len(rows) < FEWEST_TO_SPLIT:
        raise InputError(f"refitting needs at least {FEWEST_TO_SPLIT} rows of each domain, not {len(rows)}")
    kept = len(rows) - held_out_count(len(rows))
    return Split(rows[:kept], rows[kept:])


def held_out_count(rows: int) -> int:
    return max(1, round(rows * HELD_OUT_SHARE))


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most so many rows, evenly spaced."""
    return rows if len(rows) <= most else rows[torch.arange(most, device=rows.device) * len(rows) // most]


class Whitening(NamedTuple):
    """x ↦ matrix (x − centre): the principal components of the standardised columns, largest first."""

    centre: Tensor
    matrix: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x.to(self.centre) - self.centre) @ self.matrix.T


class Sample:
    """Whitened rows of every domain, rows last. Domains weigh the same, whatever their sizes."""

    def __init__(self, domains: Sequence[Split], latents: int, generator: torch.Generator) -> None:
        self.generator = generator
        self.domains, self.columns = len(domains), domains[0].fit.shape[1]
        self.device = domains[0].fit.device
        summary = [thinned(domain.fit, MOST_SUMMARISED).double() for domain in domains]
        centre = torch.stack([rows.mean(0) for rows in summary]).mean(0)
        covariance = torch.stack([(rows - centre).T @ (rows - centre) / len(rows) for rows in summary]).mean(0)
        if not covariance.isfinite().all():
            raise InputError("the rows hold a missing or infinite value")
        spread = covariance.diagonal().sqrt()
        spread = spread.where(spread > 0, 1)
        dither = DITHER if self.columns > latents else 0.0
        variances, axes = torch.linalg.eigh(covariance / spread / spread[:, None])
        self.variances = variances.flip(0).clamp(min=FLATTEST) + dither**2
        self.whitening = Whitening(centre, (axes.flip(1) / self.variances.sqrt()).T / spread)

        def whiten(rows: Tensor) -> Tensor:
            noise = torch.randn(rows.shape, generator=generator).to(rows.device) if dither else 0
            return (self.whitening(rows) + noise * dither / self.variances.sqrt()).float().T

        fitted = [whiten(domain.fit) for domain in domains]
        self.fit = [thinned(rows.T, MOST_SUMMARISED).T for rows in fitted]
        self.held_out = [whiten(thinned(domain.held_out, MOST_SUMMARISED)) for domain in domains]
        self.counts = torch.tensor([len(domain.fit) for domain in domains])
        self._rows = torch.cat(fitted, 1)
        self._firsts = self.counts.cumsum(0) - self.counts

    def draw(self, rows: int, width: int) -> Tensor:
        """(width, domains, rows), drawn with replacement from the fitted rows."""
        drawn = torch.randint(2**40, (self.domains, rows), generator=self.generator)
        index = (self._firsts[:, None] + drawn % self.counts[:, None]).to(self.device)
        return self._rows[:width].index_select(1, index.flatten()).view(width, self.domains, rows)
