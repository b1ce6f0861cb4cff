"""Gradients of the shared parameters as flat vectors: of the last batch, of each domain, of each row."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.func import grad, vmap

from ccrl_avalanche.models.base import LatentModel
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
    own, index = model.own_parameters(domain)
    if model.compiler is not None:
        return flatten(model.compiler.batch_gradient(model, x, own, index, model.noise(x)))
    return _one(model, "loss_terms", _mean_loss, (x, own, index, model.noise(x)))


@torch.no_grad()
def domain_gradients(model: LatentModel, memory: Memory) -> Tensor:
    """The gradient of the mean loss of each remembered domain, as (domains, parameters). `.grad` is left alone."""
    counts, own = [count for count in memory.counts if count], model.owned(memory.labels())
    xs, noises = memory.x.split_with_sizes(counts), model.noise(memory.x).split_with_sizes(counts)
    if model.compiler is not None:
        return flatten(model.compiler.domain_gradients(model, xs, own, noises)).view(len(counts), -1)
    items = list(zip(xs, torch.stack(own)[:, None], torch.zeros_like(memory.domain).split(counts), noises, strict=True))
    if len(items) > 1 and len(set(counts)) == 1:
        return _each(model, "loss_terms", _mean_loss, *map(torch.stack, zip(*items, strict=True)))
    return torch.stack([_one(model, "loss_terms", _mean_loss, item) for item in items])


def fisher_diagonal(model: LatentModel, x: Tensor, domain: Tensor) -> Tensor:
    """The mean over rows of the squared gradient of each row's own loss."""
    with torch.no_grad():
        own, index = model.own_parameters(domain)
    rows = [part.unsqueeze(1) for part in (x, own[index], torch.zeros_like(index), model.noise(x))]
    return _mean_over_rows(model, "loss_terms", _mean_loss, torch.square, rows)


def output_sensitivity(model: LatentModel, x: Tensor) -> Tensor:
    """The mean over rows of the absolute gradient of the squared norm of each row's outputs."""
    return _mean_over_rows(model, "outputs", lambda outputs: outputs.square().sum(), torch.abs, [x.unsqueeze(1)])


Reduce = Callable[[Tensor], Tensor]


def _mean_loss(terms: Tensor) -> Tensor:
    return terms.sum(-1).mean()


def _mean_over_rows(model: LatentModel, method: str, reduce: Reduce, size: Reduce, rows: list[Tensor]) -> Tensor:
    total = torch.zeros_like(flat_parameters(model))
    for chunk in zip(*[part.split(max(1, NUMBERS_AT_ONCE // len(total))) for part in rows], strict=True):
        total += size(_each(model, method, reduce, *chunk)).sum(0)
    return total / len(rows[0])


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
    return flatten(torch.autograd.grad(reduce(getattr(model, method)(*item)), parameters, materialize_grads=True))
