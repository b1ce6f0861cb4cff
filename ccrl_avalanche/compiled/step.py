"""All that the rest of the package asks of this folder, as the object that a run sets as `model.compiler`."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from ccrl_avalanche.compiled import shortcut
from ccrl_avalanche.compiled.compiler import CompileError, Compiler
from ccrl_avalanche.compiled.fused import SLOTS, FusedLoss, filled, fused_loss_terms
from ccrl_avalanche.models.base import LatentModel


def _unless_stopped(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def attempt(step: "CompiledStep", *arguments: Any) -> Any:
        try:
            return None if step.stopped else method(step, *arguments)
        except CompileError as error:
            if step.on_failure is None:
                raise
            step.on_failure(str(error))
            step.stopped = True
            return None

    return attempt


class CompiledStep(Compiler):
    """Each method gives what plain autograd does. Gradients come as one tensor for each shared parameter.

    If a kernel cannot be had, `on_failure` is told why. From then on the step is `stopped`: its methods give None, and
    the caller does the work itself.
    """

    is_plain = staticmethod(shortcut.is_plain)

    def __init__(self, helped: bool = False, on_failure: Callable[[str], None] | None = None) -> None:
        super().__init__(helped)
        self.on_failure, self.stopped = on_failure, False

    @staticmethod
    def tensors_of(module: nn.Module) -> Iterable[tuple[str, Any]]:
        """A module's own parameters and buffers. The public way would add a tenth to a step."""
        return (*module._parameters.items(), *module._buffers.items())

    @_unless_stopped
    def loss_terms(self, model: LatentModel, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        return fused_loss_terms(model, x, own, index, noise)

    @_unless_stopped
    def solve(self, model: LatentModel, x: Tensor, domain: Tensor) -> Tensor | None:
        before = torch.get_rng_state()
        try:
            return shortcut.solve(model, x, domain)
        except CompileError:
            torch.set_rng_state(before)  # the caller draws the noise again, and must get what an uncompiled run does
            raise

    @_unless_stopped
    def statistics(self, model: LatentModel, x: Tensor) -> Tensor:
        return FusedLoss(model).statistics(x)

    @_unless_stopped
    def batch_gradient(self, model: LatentModel, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> list[Tensor]:
        return FusedLoss(model)(x, filled(list(own)), index, noise)[2:]

    @_unless_stopped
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
