"""All that the rest of the package asks of this folder, as the object that a run sets as `model.compiler`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from ccrl_avalanche.compiled import shortcut
from ccrl_avalanche.compiled.compiler import Compiler
from ccrl_avalanche.compiled.fused import SLOTS, FusedLoss, filled, fused_loss_terms
from ccrl_avalanche.models.base import LatentModel


class CompiledStep(Compiler):
    """Each method gives what plain autograd does. Gradients come as one tensor for each shared parameter."""

    loss_terms = staticmethod(fused_loss_terms)
    is_plain = staticmethod(shortcut.is_plain)
    solve = staticmethod(shortcut.solve)

    @staticmethod
    def tensors_of(module: nn.Module) -> Iterable[tuple[str, Any]]:
        """A module's own parameters and buffers. The public way would add a tenth to a step."""
        return (*module._parameters.items(), *module._buffers.items())

    def statistics(self, model: LatentModel, x: Tensor) -> Tensor:
        return FusedLoss(model).statistics(x)

    def batch_gradient(self, model: LatentModel, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> list[Tensor]:
        return FusedLoss(model)(x, filled(list(own)), index, noise)[2:]

    def domain_gradients(
        self, model: LatentModel, xs: Sequence[Tensor], own: list[Tensor], noises: Sequence[Tensor]
    ) -> list[Tensor]:
        """Of each domain's mean loss, one domain after another."""
        # Each call sees a fixed number of domains' parameters, so that its cost does not grow with their number.
        tables = [filled(own[first : first + SLOTS]) for first in range(0, len(own), SLOTS)]
        batches = [
            (x, tables[u // SLOTS], _repeated(u % SLOTS, x.shape[0]), noise, None)
            for u, (x, noise) in enumerate(zip(xs, noises, strict=True))
        ]
        return [part for result in FusedLoss(model).each(batches) for part in result[2:]]


@lru_cache(256)
def _repeated(value: int, count: int) -> Tensor:
    return torch.full((count,), value)
