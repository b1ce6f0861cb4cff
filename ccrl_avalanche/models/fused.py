"""A model's loss terms and their gradient from one compiled call.

The kernel is traced from the model's own `loss_terms`. It takes a fixed block of rows, so that one
compilation serves every batch size, memory size and strategy.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call

if TYPE_CHECKING:
    from ccrl_avalanche.models.base import LatentModel

BLOCK = 256
FEWEST_SLOTS = 16


class Functional(nn.Module):
    """Calls a model's method with other tensors in place of its parameters."""

    def __init__(self, model: nn.Module, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.model, self.method)(*inputs)

    def using(self, state: dict[str, Tensor], *inputs: Tensor) -> Tensor:
        return functional_call(self, {f"model.{name}": tensor for name, tensor in state.items()}, inputs)


class FusedLoss:
    """The kernel, bound to a model's present weights."""

    def __init__(self, model: "LatentModel") -> None:
        self.model = model
        self.state = model.shared_state()
        self.trainable = [name for name, tensor in self.state.items() if tensor.requires_grad]
        self.tensors = [tensor.contiguous() for tensor in self.state.values()]
        # A plugin may change a setting such as beta, or freeze a layer, and the trace has those built in.
        settings = [value for value in vars(model).values() if isinstance(value, int | float | str)]
        self.key: Hashable = (type(model), *settings, *self.trainable, *[(t.shape, t.dtype) for t in self.tensors])
        self.ones = torch.ones(BLOCK, len(model.terms))

    def __call__(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor | None) -> list[Tensor]:
        """Return the terms, then the gradient of Σ weights·terms for `own` and each trainable tensor."""
        rows, present = len(x), len(own)
        if x.shape[1:] != (self.model.observations,) or len(index) != rows:
            raise ValueError(f"expected {len(index)} rows of {self.model.observations} columns, not {tuple(x.shape)}")
        slots = FEWEST_SLOTS
        while slots < present:
            slots *= 4
        own = _padded(own, slots)
        if rows == BLOCK:
            terms, own_gradient, *shared = self._block(x, own, index, noise, self.ones if weights is None else weights)
            return [terms, own_gradient[:present], *shared]
        length = -(-rows // BLOCK) * BLOCK
        weights = self.ones[:1].expand(rows, -1) if weights is None else weights
        weights = nn.functional.pad(weights, (0, 0, 0, length - rows))
        blocks = zip(*[_padded(part, length).split(BLOCK) for part in (x, index, noise, weights)], strict=True)
        results = [self._block(x, own, index, noise, weights) for x, index, noise, weights in blocks]
        all_terms, *gradients = zip(*results, strict=True)
        own_gradient, *shared = (sum(parts[1:], parts[0]) for parts in gradients)
        return [torch.cat(all_terms)[:rows], own_gradient[:present], *shared]

    def _block(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor) -> list[Tensor]:
        assert self.model.compiler is not None
        inputs = [x.contiguous(), own, index, noise, weights.contiguous(), *self.tensors]
        return self.model.compiler.kernel((self.key, tuple(own.shape), x.dtype), self._trace, inputs)(inputs)

    def _trace(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor, weights: Tensor, *shared: Tensor) -> Any:
        state = dict(zip(self.state, shared, strict=True))
        leaves = [tensor.requires_grad_() for tensor in (own, *(state[name] for name in self.trainable))]
        terms = Functional(self.model, "loss_terms").using(state, x, own, index, noise)
        return terms.detach(), *torch.autograd.grad(terms, leaves, weights, materialize_grads=True)


class _Step(torch.autograd.Function):
    """Bets that every term will weigh the same, as in a mean, and reruns the kernel when they do not."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[Tensor | None], list[Tensor]], *leaves: Tensor) -> Tensor:
        terms, *ctx.gradients = run(None)
        ctx.run = run
        return terms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        low, high = (bound.item() for bound in weights.aminmax())
        if low == high:
            return None, *(gradient * low for gradient in ctx.gradients)
        return None, *ctx.run(weights)[1:]


def fused_loss_terms(model: "LatentModel", x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
    """`model.loss_terms(...)`, differentiable once with respect to the parameters."""
    loss = FusedLoss(model)
    leaves = [loss.state[name] for name in loss.trainable]
    return _Step.apply(lambda weights: loss(x, own, index, noise, weights), own, *leaves)


def _padded(tensor: Tensor, length: int) -> Tensor:
    """Filled out with its first row: zeros could give an infinite loss, which no weight cancels."""
    missing = length - len(tensor)
    return torch.cat([tensor, tensor[:1].expand(missing, *tensor.shape[1:])]) if missing else tensor
