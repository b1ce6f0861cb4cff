"""Which of a flow's outputs are the latents, and in what order and sign."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def select(outputs: Tensor, x: Tensor, changes: Tensor, latents: int) -> Tensor:
    """(latents, outputs): the changing outputs, then the invariant directions that move the columns of x most."""
    axes = torch.eye(len(changes)).to(outputs)
    changing, invariant = axes[changes], axes[~changes]
    if len(invariant) > latents - len(changing):
        effects = _unit(x).T @ _unit(outputs[:, ~changes])
        invariant = torch.linalg.svd(effects.to(outputs)).Vh[: latents - len(changing)] @ (
            invariant / outputs.std(0).clamp(min=1e-12)
        )
    return torch.cat([changing, invariant])


def align(new: Tensor, old: Tensor, domain: Tensor) -> Tensor:
    """A signed permutation P such that the columns of `new @ P.T` follow those of `old`, both (rows, any).

    Matched columns come first, in their old order, so a latent that has just begun to change goes last.
    """
    # Latents whose means happen to move together differ inside domains.
    similarity = (_unit(new).T @ _unit(old) + _unit(_inside(new, domain)).T @ _unit(_inside(old, domain))).cpu()
    matched, partners = linear_sum_assignment(similarity.abs().T, maximize=True)
    order = [*partners.tolist(), *(column for column in range(new.shape[1]) if column not in partners)]
    signs = torch.ones(new.shape[1])
    for before, now in zip(matched, partners, strict=True):
        signs[now] = -1 if similarity[now, before] < 0 else 1
    return signs.diag()[order].to(new)


def _unit(columns: Tensor) -> Tensor:
    return torch.nn.functional.normalize(columns - columns.mean(0), dim=0, eps=1e-30)


def _inside(columns: Tensor, domain: Tensor) -> Tensor:
    """Standardised within each domain."""
    result = torch.empty_like(columns)
    for label in domain.unique():
        result[domain == label] = _unit(columns[domain == label])
    return result
