"""Gives each latent the place and sign that it had before the update, a mean of 0 and a deviation of 1."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment

from ccrl_avalanche.evaluation.scores import unit
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.steps import Step

RANK = 0


@dataclass(frozen=True)
class Aligned(Step, tag="aligned"):
    """y = matrix · x + offset, where the matrix has one entry in each row and column."""

    matrix: np.ndarray
    offset: np.ndarray

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x @ self.matrix.T + self.offset

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.matrix, (y - self.offset).T).T

    def describe(self) -> str:
        return "steady order, signs and scale"


def fit(context: Context) -> Aligned:
    """Changing latents are matched among themselves, and so are the invariant ones."""
    new, previous = context.samples(), context.previous
    z = np.concatenate(new)
    matrix = np.eye(z.shape[1])
    if previous is not None:
        now, before = (
            _blocks(new, context.earlier.unmix.changing),
            _blocks(context.samples(previous), previous.unmix.changing),
        )
        matrix = block_diag(*map(signed_permutation, now, before))
    matrix = matrix / z.std(0).clip(min=1e-12)
    return Aligned(matrix, -matrix @ z.mean(0))


def signed_permutation(new: list[np.ndarray], old: list[np.ndarray]) -> np.ndarray:
    """The matrix P for which the columns of `new @ P.T` follow those of `old`. Each holds one array a domain.

    Two columns' similarity is their correlation over all rows, plus their mean correlation inside domains, which parts
    latents whose means happen to move together. The pairing with the largest total wins (the Hungarian method).
    Matched columns come first, in their old order, so a latent that has just begun to change goes last.
    """
    inside = np.mean([unit(now).T @ unit(before) for now, before in zip(new, old, strict=True)], axis=0)
    similarity = unit(np.concatenate(new)).T @ unit(np.concatenate(old)) + inside
    matched, partners = linear_sum_assignment(np.abs(similarity).T, maximize=True)
    signs = np.ones(len(similarity))
    signs[partners] = np.where(similarity[partners, matched] < 0, -1, 1)
    return np.diag(signs)[np.concatenate([partners, np.setdiff1d(np.arange(len(signs)), partners)])]


def _blocks(latents: list[np.ndarray], changing: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    return [z[:, :changing] for z in latents], [z[:, changing:] for z in latents]
