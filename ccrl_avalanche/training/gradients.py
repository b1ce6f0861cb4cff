"""Gradients of the shared parameters as flat vectors: of the last batch, of each domain, of each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.func import grad, vmap

from ccrl_avalanche.models.base import LatentModel, evaluating
from ccrl_avalanche.models.functional import Functional
from ccrl_avalanche.training.memory import Memory

NUMBERS_AT_ONCE = 2**21


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor if tensor.ndim == 1 else tensor.flatten() for tensor in tensors])


def flat_parameters(model: LatentModel) -> Tensor:
    """A differentiable copy, never an alias, of the shared parameters."""
    return flatten(model.shared_parameters().values())


def flat_gradient(model: LatentModel) -> Tensor:
    return flatten(torch.zeros_like(p) if p.grad is None else p.grad for p in model.shared_parameters().values())


def set_gradient(model: LatentModel, gradient: Tensor) -> None:
    parameters = list(model.shared_parameters().values())
    for parameter, piece in zip(parameters, gradient.split_with_sizes([p.numel() for p in parameters]), strict=True):
        parameter.grad = piece if parameter.ndim == 1 else piece.view_as(parameter)


@torch.no_grad()
def batch_gradient(model: LatentModel, x: Tensor, domain: Tensor) -> Tensor:
    """The gradient of the mean loss of rows from any domains. `.grad` is left alone."""
    own, index = model.own_parameters(domain, x)
    inputs = x, own, index, model.noise(x)
    if model.compiler is not None and (parts := model.compiler.batch_gradient(model, *inputs)):
        return flatten(parts)
    return _one(model, "loss_terms", _mean_loss, inputs)


@torch.no_grad()
def domain_gradients(model: LatentModel, memory: Memory) -> Tensor:
    """The gradient of the mean loss of each remembered domain, as (domains, parameters). `.grad` is left alone."""
    counts, own = [count for count in memory.counts if count], model.owned(memory.labels())
    if model.reads_rows:
        own = list(
            model.own_from_rows(memory.x, torch.repeat_interleave(torch.tensor(counts)).to(memory.domain), len(own))
        )
    xs, noises = memory.x.split_with_sizes(counts), model.noise(memory.x).split_with_sizes(counts)
    if model.compiler is not None and (parts := model.compiler.domain_gradients(model, xs, own, noises)):
        return flatten(parts).view(len(counts), -1)
    tables, index = torch.stack(own)[:, None], torch.zeros_like(memory.domain)
    if model.contrasts:
        tables, index = _for_each(len(own), *model.own_parameters(memory.domain))
    items = list(zip(xs, tables, index.split(counts), noises, strict=True))
    if len(items) > 1 and len(set(counts)) == 1:
        return _each(model, "loss_terms", _mean_loss, *map(torch.stack, zip(*items, strict=True)))
    return torch.stack([_one(model, "loss_terms", _mean_loss, item) for item in items])


def fisher_diagonal(model: LatentModel, x: Tensor, domain: Tensor) -> Tensor:
    """The mean over rows of the squared gradient s of each row's own loss, in eval mode.

    Where priors follow the rows, moving an output's location or scale costs nothing, and must not count as important.
    So s is first regressed on the gradient B of the priors themselves, and only the residual r counts:

        Σ r² = Σ s² − diag((Bᵀs)ᵀ (BᵀB)⁺ (Bᵀs))
    """
    with torch.no_grad():
        own, index = model.own_parameters(domain, x)
    noise = model.noise(x)
    tables, places = _for_each(len(x), own, index) if model.contrasts else (own[index, None], torch.zeros_like(index))
    with evaluating(model):
        basis = _prior_gradients(model, x, own, index, noise) if model.couples else x.new_zeros(len(x), 0).double()
        chunks = _row_gradients(model, "loss_terms", _mean_loss, [x[:, None], tables, places[:, None], noise[:, None]])
        squares, products = torch.zeros_like(flat_parameters(model)), torch.zeros(()).to(basis)
        for rows, gradients in chunks:
            squares += gradients.square().sum(0)
            products = products + basis[rows].T @ gradients.double()
    if model.couples:
        explained = (products * (torch.linalg.pinv(basis.T @ basis, hermitian=True) @ products)).sum(0)
        squares = (squares - explained).clamp(min=0).to(squares)
    return squares / len(x)


def output_sensitivity(model: LatentModel, x: Tensor) -> Tensor:
    """The mean over rows of the absolute gradient of the squared norm of each row's outputs, in eval mode."""
    total = torch.zeros_like(flat_parameters(model))
    with evaluating(model):
        for _, gradients in _row_gradients(model, "outputs", lambda outputs: outputs.square().sum(), [x[:, None]]):
            total += gradients.abs().sum(0)
    return total / len(x)


Reduce = Callable[[Tensor], Tensor]


def _mean_loss(terms: Tensor) -> Tensor:
    return terms.sum(-1).mean()


def _for_each(count: int, own: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    return own.expand(count, *own.shape), index


@torch.enable_grad()
def _prior_gradients(model: LatentModel, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
    """Of each row's loss for all of `own`, (rows, numbers). Giving each row a copy yields them from one pass."""
    copies = own[index].requires_grad_()
    loss = model.loss_terms(x, copies, torch.arange(len(x), device=x.device), noise).sum()
    gradients = torch.autograd.grad(loss, copies, materialize_grads=True)[0].flatten(1).double()
    return (torch.nn.functional.one_hot(index, len(own))[:, :, None] * gradients[:, None]).flatten(1)


def _row_gradients(
    model: LatentModel, method: str, reduce: Reduce, rows: list[Tensor]
) -> Iterator[tuple[slice, Tensor]]:
    """Each row's gradient, a bounded number of rows at a time."""
    size = max(1, NUMBERS_AT_ONCE // len(flat_parameters(model)))
    for first in range(0, len(rows[0]), size):
        chunk = slice(first, first + size)
        yield chunk, _each(model, method, reduce, *(part[chunk] for part in rows))


def _each(model: LatentModel, method: str, reduce: Reduce, *inputs: Tensor) -> Tensor:
    """`_one` for each entry along the inputs' first axis."""
    if not model.traceable:
        return torch.stack([_one(model, method, reduce, item) for item in zip(*inputs, strict=True)])
    shared = {name: parameter.detach() for name, parameter in model.shared_parameters().items()}
    call = Functional(model, method).using
    return vmap(lambda *item: flatten(grad(lambda state: reduce(call(state, *item)))(shared).values()))(*inputs)


@torch.enable_grad()
def _one(model: LatentModel, method: str, reduce: Reduce, item: Sequence[Tensor]) -> Tensor:
    parameters = list(model.shared_parameters().values())
    with evaluating(model, len(item[0]) == 1):
        value = reduce(getattr(model, method)(*item))
    return flatten(torch.autograd.grad(value, parameters, materialize_grads=True))
