"""Time the VAE's compiled loss and gradient for several seeds in one call, against one call for each seed.

python benchmarks/speed/seeds_at_once.py [SEEDS...]
"""

import sys
import timeit
from collections.abc import Callable

import torch
from commands import row
from torch import Tensor
from torch.func import vmap

from ccrl_avalanche.compiled.fused import BLOCK, FusedLoss, filled
from ccrl_avalanche.compiled.step import CompiledStep
from ccrl_avalanche.models.functional import Functional
from ccrl_avalanche.models.vae import VAE


def microseconds(call: Callable[[], object]) -> float:
    return 1e6 * min(timeit.repeat(call, number=100, repeat=20)) / 100


def main(*counts: str) -> None:
    torch.set_num_threads(1)
    model, compiler = VAE(4, 4, 2), CompiledStep()
    model.compiler, shared, own = compiler, model.shared_state(), model.new_domain()
    x, index, noise = torch.randn(BLOCK, 4), torch.zeros(BLOCK, dtype=torch.long), torch.randn(BLOCK, 4)

    def one_seed(x: Tensor, own: Tensor, index: Tensor, noise: Tensor, *weights: Tensor) -> Tensor:
        return Functional(model, "loss_terms").using(dict(zip(shared, weights, strict=True)), x, own, index, noise)

    def all_seeds(x: Tensor, own: Tensor, index: Tensor, noise: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        leaves = [tensor.requires_grad_() for tensor in (own, *weights)]
        terms = vmap(one_seed)(x, own, index, noise, *weights)
        return terms.detach(), *torch.autograd.grad(terms.sum() / BLOCK, leaves)

    def together(seeds: int) -> float:
        inputs = [torch.stack([t.detach()] * seeds) for t in (x, own[None], index, noise, *shared.values())]
        kernel = compiler.kernel(seeds, all_seeds, inputs)
        return microseconds(lambda: kernel.run(inputs)) / seeds

    loss, table = FusedLoss(model), filled([own])
    row("one call a seed", f"{microseconds(lambda: loss(x, table, index, noise)):.0f} µs a seed")
    for seeds in map(int, counts or (5, 20)):
        row(f"{seeds} seeds in a call", f"{together(seeds):.0f} µs a seed")


if __name__ == "__main__":
    main(*sys.argv[1:])
