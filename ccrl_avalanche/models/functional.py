"""A model's method as a pure function of its weights, which is what tracing and `vmap` need."""

from torch import Tensor, nn
from torch.func import functional_call


class Functional(nn.Module):
    """Calls a model's method with other tensors in place of its parameters."""

    def __init__(self, model: nn.Module, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.model, self.method)(*inputs)

    def using(self, state: dict[str, Tensor], *inputs: Tensor) -> Tensor:
        return functional_call(self, {f"model.{name}": tensor for name, tensor in state.items()}, inputs)
