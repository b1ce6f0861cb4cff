"""A model's loss terms and their gradient from one compiled call.

The kernel is traced from the model's own `loss_terms`. It takes a fixed block of rows, so that one
compilation serves every batch size, memory size and strategy.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.functional import Functional

BLOCK = 256
SLOTS = 16
Batch = tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]


class FusedLoss:
    """The kernel, bound to a model's present weights."""

    def __init__(self, model: LatentModel) -> None:
        self.model = model
        self.state = model.shared_state()
        self.trainable = [name for name, tensor in self.state.items() if tensor.requires_grad]
        self.tensors = [tensor.contiguous() for tensor in self.state.values()]
        # A plugin may change a setting such as beta, or freeze a layer, and the trace has those built in.
        settings = [v for name, v in vars(model).items() if isinstance(v, (int, float, str)) and name != "remembered"]
        self.key: Any = (type(model), *settings, *self.trainable, *[(t.shape, t.dtype) for t in self.tensors])

    def __call__(
        self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor | None = None
    ) -> list[Tensor]:
        """Return the terms, then the gradient of Σ weights·terms for `own` and each trainable tensor.

        With no weights, it is the gradient of the mean loss. `own` is as `filled` returns it.
        """
        return self.each([(x, own, index, noise, weights)])[0]

    def each(self, batches: Sequence[Batch]) -> list[list[Tensor]]:
        """The same for several batches, whose `own` have one shape."""
        blocks = [self._blocks(*batch) for batch in batches]
        calls = [inputs for block in blocks for inputs in block]
        x, own, *_ = calls[0]
        results = iter(self.model.compiler.kernel((self.key, own.shape, x.dtype), self._trace, calls[0]).map(calls))
        return [_joined(list(islice(results, len(b))), x.shape[0]) for b, (x, *_) in zip(blocks, batches, strict=True)]

    def statistics(self, x: Tensor) -> Tensor:
        """The model's `statistics`, from a second and much smaller kernel."""
        rows = self._count(x)
        calls = [[block.contiguous(), *self.tensors] for block in _padded(x, -(-rows // BLOCK) * BLOCK).split(BLOCK)]
        results = self.model.compiler.kernel((self.key, x.dtype), self._trace_statistics, calls[0]).map(calls)
        return results[0][0] if rows == BLOCK else torch.cat([values for (values,) in results])[:rows]

    def _count(self, x: Tensor) -> int:
        if x.shape[1:] != (self.model.observations,):
            raise ValueError(f"expected rows of {self.model.observations} columns, not {tuple(x.shape)}")
        return x.shape[0]

    def _trace_statistics(self, x: Tensor, *shared: Tensor) -> Any:
        return [Functional(self.model, "statistics").using(dict(zip(self.state, shared, strict=True)), x)]

    def _blocks(
        self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor | None
    ) -> list[list[Tensor]]:
        """The inputs of each call that a batch takes."""
        if index.shape != (rows := self._count(x),):
            raise ValueError(f"expected a domain for each of {rows} rows, not {tuple(index.shape)}")
        length = -(-rows // BLOCK) * BLOCK
        if weights is None:
            weights = _mean_weights(rows, length, len(self.model.terms))
        else:
            weights = nn.functional.pad(weights, (0, 0, 0, length - rows)).contiguous()
        if rows == BLOCK:
            return [[x.contiguous(), own, index, noise, weights, *self.tensors]]
        blocks = zip(*[_padded(part, length).split(BLOCK) for part in (x, index, noise, weights)], strict=True)
        return [[x.contiguous(), own, *rest, *self.tensors] for x, *rest in blocks]

    def _trace(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor, *shared: Tensor) -> Any:
        state = dict(zip(self.state, shared, strict=True))
        leaves = [tensor.requires_grad_() for tensor in (own, *(state[name] for name in self.trainable))]
        own = own.detach() if self.model.couples else own  # its gradient is the costliest, and would go unused
        terms = Functional(self.model, "loss_terms").using(state, x, own, index, noise)
        return terms.detach(), *torch.autograd.grad(terms, leaves, weights, materialize_grads=True)


class _Step(torch.autograd.Function):
    """Bets that the loss will be the mean over rows, and reruns the kernel if its terms come to weigh unequally."""

    @staticmethod
    def forward(ctx: Any, loss: FusedLoss, rows: tuple[Tensor, Tensor, Tensor], own: Tensor, *shared: Tensor) -> Tensor:
        x, index, noise = rows
        ctx.present, ctx.run = own.shape[0], partial(loss, x, filled(list(own)), index, noise)
        terms, *ctx.gradients = ctx.run()
        return terms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        low, high = (bound.item() for bound in weights.aminmax())
        scale = low / float(np.float32(1 / len(weights)))  # rounded as the bet was, so that the mean's is exactly 1
        own, *shared = torch._foreach_mul(ctx.gradients, scale) if low == high else ctx.run(weights)[1:]
        return None, None, own[: ctx.present], *shared


def fused_loss_terms(model: LatentModel, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
    """`model.loss_terms(...)`, differentiable once with respect to the parameters."""
    loss = FusedLoss(model)
    return _Step.apply(loss, (x, index, noise), own, *[loss.state[name] for name in loss.trainable])


def filled(own: list[Tensor]) -> Tensor:
    """Domains' parameters, stacked and filled out to one of the few lengths for which kernels are compiled."""
    slots = SLOTS
    while slots < len(own):
        slots *= 4
    return torch.stack(own + own[-1:] * (slots - len(own)))


def _joined(results: list[list[Tensor]], rows: int) -> list[Tensor]:
    """A batch's terms and gradients, from those of its blocks."""
    if rows == BLOCK:
        return results[0]
    terms, *gradients = zip(*results, strict=True)
    return [torch.cat(terms)[:rows], *(sum(parts[1:], parts[0]) for parts in gradients)]


@lru_cache(64)
def _mean_weights(rows: int, length: int, terms: int) -> Tensor:
    return nn.functional.pad(torch.full((rows, terms), 1 / rows), (0, 0, 0, length - rows))


def _padded(tensor: Tensor, length: int) -> Tensor:
    """Filled out with its last row: zeros could give an infinite loss, which no weight cancels."""
    return tensor if tensor.shape[0] == length else tensor.index_select(0, _positions(tensor.shape[0], length))


@lru_cache(64)
def _positions(rows: int, length: int) -> Tensor:
    return torch.arange(length).clamp(max=rows - 1)
