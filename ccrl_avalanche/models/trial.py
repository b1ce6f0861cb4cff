"""A trial of a model on a few rows, so that one which cannot be trained is refused before anything is."""

import torch
from torch import Tensor

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.models.base import LatentModel

ROWS = 7
"""An odd count, which a number of columns or terms seldom equals by chance."""


def try_out(model: LatentModel, x: Tensor) -> None:
    """It changes the model, so give it a spare one."""
    try:
        fault = _fault(model.train(), x)
    except Exception as error:
        raise InputError(f"{type(model).__name__} fails on a first batch: {type(error).__name__}: {error}") from error
    if fault:
        raise InputError(f"{type(model).__name__}: {fault}")


def _fault(model: LatentModel, x: Tensor) -> str | None:
    with torch.no_grad():
        model.prepare(x)
    model.grow(1)
    x = x[:ROWS]
    inputs = x, *model.own_parameters(torch.zeros(ROWS, dtype=torch.long, device=x.device), x), model.noise(x)
    buffers = [buffer.clone() for buffer in model.buffers()]
    terms = model.loss_terms(*inputs)
    if not isinstance(terms, Tensor) or terms.ndim != 2 or len(terms) != ROWS or not terms.numel():
        return f"loss_terms must give (rows, terms), and for {ROWS} rows it gave {_shape(terms)}"
    if not terms.requires_grad:
        return "its loss_terms depend on no trainable parameter"
    terms.sum().backward()
    if model.traceable:
        if terms.shape[1] != len(model.terms):
            return f"loss_terms gives {terms.shape[1]} columns, so `terms` must name as many, not {len(model.terms)}"
        repeats = torch.allclose(terms, model.loss_terms(*inputs), equal_nan=True)
        if not repeats or not all(map(torch.equal, buffers, model.buffers())):
            return "it draws random numbers or changes state, as dropout and batch normalisation do: unset traceable"
    z = model.eval().encode(x)
    if not isinstance(z, Tensor) or z.ndim != 2 or len(z) != ROWS or z.shape[1] < model.changing:
        return f"encode must give (rows, {model.latents}), and for {ROWS} rows it gave {_shape(z)}"
    return None


def _shape(value: object) -> object:
    return tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
