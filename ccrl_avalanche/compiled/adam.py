"""Adam for a few small tensors on a CPU, where PyTorch's checks and grouping take longer than its arithmetic."""

from typing import Any

import torch


class LeanAdam(torch.optim.Adam):
    """The same state and the same fused kernel as `Adam(fused=True)`, called directly."""

    def __init__(self, parameters: Any, lr: float) -> None:
        super().__init__(parameters, lr, fused=True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(False)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        for group in self.param_groups:
            tensors: list[list[torch.Tensor]] = [[] for _ in range(6)]  # parameters, gradients, 3 moments, steps
            self._init_group(group, *tensors)
            if tensors[0]:
                torch._foreach_add_(tensors[-1], 1)
                options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
                update = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
                update(*tensors, beta1=group["betas"][0], beta2=group["betas"][1], **options)
        return loss
