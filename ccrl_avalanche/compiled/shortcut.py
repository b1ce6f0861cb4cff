"""A compiled step without autograd, which would only pass on the gradient that the kernel has already found."""

from typing import Any

import torch
from torch import Tensor

from ccrl_avalanche.compiled.fused import FusedLoss, filled
from ccrl_avalanche.models.base import Criterion, LatentModel

MAKE_THE_LOSS = ("forward", "criterion", "backward", "_make_empty_loss")


def is_plain(template: Any) -> bool:
    """Whether the loss is the compiled model's mean over the batch, with no method replaced and nothing hooked."""
    model, criterion = template.model, template._criterion
    return (
        type(model).forward is LatentModel.forward
        and type(criterion) is Criterion
        and criterion.reduction == "mean"
        and not (template.retain_graph or template.mb_x.requires_grad)
        and all(vars(part).keys().isdisjoint(MAKE_THE_LOSS) for part in (template, model, criterion))
        and not any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in (model, criterion))
    )


@torch.no_grad()
def solve(model: LatentModel, x: Tensor, domain: Tensor) -> Tensor | None:
    """Set the gradients of the mean loss, and return its terms. If a parameter is hooked, do nothing."""
    loss, (labels, index) = FusedLoss(model), model.present(domain)
    own = list(model.summarise(loss.statistics(x), index, len(labels))) if model.reads_rows else model.owned(labels)
    parameters = [*own, *(loss.state[name] for name in loss.trainable)]
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters):
        return None
    terms, slots, *shared = loss(x, filled(own), index, model.noise(x))
    by_domain = [slots[u] if parameter.requires_grad else None for u, parameter in enumerate(own)]
    for parameter, gradient in zip(parameters, [*by_domain, *shared], strict=True):
        if parameter.requires_grad:
            parameter.grad = gradient
    return terms
