"""An invertible stack of layers that runs many sets of weights at once.

    f = W_depth ∘ (g_(depth−1) ∘ affine_(depth−1)) ∘ … ∘ (g_0 ∘ affine_0),    affine_l(z) = W_l z + b_l

Each g is an invertible nonlinearity, so log |det ∂f/∂x| = Σ log |det W_l| + Σ log |det ∂g_l/∂z|.

`Stack.run` takes weights as (starts, size, 1) and rows last, (starts, width, rows), so that small products
vectorise. At these sizes autograd spends most of its time on bookkeeping, so `pull_back` applies the chain rule itself.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from nflows.transforms import Transform
from torch import Tensor, nn

Blocks = dict[str, Tensor]
"""A stack's weights by name, each (starts, layers, ...)."""
Tape = list[tuple[Tensor, ...]]
"""What each layer noted on the way forward."""
Factors = dict[str, tuple[Tensor, ...]]
"""Each row's gradient of each block, (starts, layers, any, rows). A matrix's is the outer product of two of those."""


class Stack(Transform):
    """A new stack is linear. A kind of layer is a subclass that writes the seven methods that follow the
    constructor."""

    depths: ClassVar[tuple[int, ...]]
    """The depths that the search tries, in order."""
    narrowest: ClassVar[int] = 1
    """The fewest coordinates that a layer can act on."""
    follows_linear: ClassVar[bool] = True
    """Whether the search tries this kind after linear factors, or else after an autoencoder."""
    patience: ClassVar[int] = 1
    """It is trained for this many times the usual steps."""

    def __init__(self, depth: int, width: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.depth, self.width = depth, width
        self.shapes = {"matrix": (depth + 1, width, width), "bias": (depth, width), **self.nonlinear_shapes()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.weights = nn.Parameter(self.fresh(1, generator)[0])

    def nonlinear_shapes(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes of the nonlinearities' weights."""
        raise NotImplementedError

    def identity_weights(self, starts: int, generator: torch.Generator | None) -> Blocks:
        """Weights that make every nonlinearity the identity."""
        raise NotImplementedError

    def layers(self, blocks: Blocks, z: Tensor, tape: Tape) -> tuple[Tensor, list[Tensor]]:
        """The outputs, and each nonlinearity's slopes: the diagonal of its triangular Jacobian, less any 1s."""
        raise NotImplementedError

    def pull_back(self, blocks: Blocks, tape: Tape, pull: Tensor) -> Factors:
        """Each row's gradient of `pull` · outputs − Σ log slopes."""
        raise NotImplementedError

    def invert_nonlinearity(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        raise NotImplementedError

    def curvature(self, blocks: Blocks) -> Tensor:
        """How far each nonlinearity is from the identity, (starts, depth)."""
        raise NotImplementedError

    def curvature_gradient(self, blocks: Blocks) -> Blocks:
        """Of the total curvature, for the blocks on which it depends."""
        raise NotImplementedError

    def split(self, weights: Tensor) -> Blocks:
        """Views of (starts, size, ...) as named blocks."""
        pieces = zip(self.shapes.items(), weights.split(self.sizes, 1), strict=True)
        return {name: piece.unflatten(1, shape) for (name, shape), piece in pieces}

    def join(self, blocks: Blocks) -> Tensor:
        return torch.cat([blocks[name].flatten(1) for name in self.shapes], 1)

    def fresh(self, starts: int, generator: torch.Generator | None) -> Tensor:
        """Random rotations and identity nonlinearities, (starts, size)."""
        matrix = torch.linalg.qr(torch.randn(starts, *self.shapes["matrix"], generator=generator)).Q
        bias = torch.zeros(starts, *self.shapes["bias"])
        return self.join({"matrix": matrix, "bias": bias, **self.identity_weights(starts, generator)})

    def rebuilt(self, weights: Tensor, plan: Sequence[int | None], generator: torch.Generator | None) -> Tensor:
        """One start's weights for a stack of `len(plan)` layers.

        The plan lists, in order, the layers whose nonlinearities stay, and None for each new one. A dropped layer's
        affine map is multiplied into the next. A new layer is a random rotation R and an identity nonlinearity, and
        the next layer begins with Rᵀ. So if every nonlinearity stays, the map is the same.
        """
        old = {name: block[0] for name, block in self.split(weights[None]).items()}
        fresh = self.split(self.fresh(len(plan), generator).to(weights))
        layers: list[Blocks] = []
        identity = torch.eye(self.width).to(weights)
        matrix, bias, absorbed = identity, identity[0] * 0, 0  # the affine map that the next layer has to include
        for place, entry in enumerate(plan):
            until = next((layer + 1 for layer in plan[place:] if layer is not None), self.depth)
            for layer in range(absorbed, until):
                matrix, bias = old["matrix"][layer] @ matrix, old["matrix"][layer] @ bias + old["bias"][layer]
            absorbed = until
            chosen = {name: fresh[name][place, 0] if entry is None else old[name][entry] for name in self.shapes}
            rotation = chosen["matrix"] if entry is None else identity
            layers.append(chosen | {"matrix": rotation @ matrix, "bias": rotation @ bias})
            matrix, bias = rotation.T, bias * 0
        for later in old["matrix"][absorbed:]:
            matrix = later @ matrix
        blocks = {name: torch.stack([layer[name] for layer in layers]) for name in self.shapes}
        blocks["matrix"] = torch.cat([blocks["matrix"], matrix[None]])
        return self.join({name: block[None] for name, block in blocks.items()})[0]

    def run(self, blocks: Blocks, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs, the nonlinearities' log-determinant (starts, rows), and each matrix's (starts, depth + 1)."""
        z, slopes = self.layers(blocks, x.expand(len(blocks["bias"]), -1, -1), [])
        return z, torch.cat(slopes, 1).log().sum(1), torch.linalg.slogdet(blocks["matrix"][..., 0]).logabsdet

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.forward_with(self.weights, inputs)

    def inverse(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = self.inverse_with(self.weights, inputs)
        return x, -self.forward(x)[1]

    def forward_with(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """One start's outputs and log-determinants, for x of (rows, width)."""
        z, nonlinear_log_det, matrix_log_dets = self.run(self.split(weights[None, :, None]), x.T)
        return z[0].T, nonlinear_log_det[0] + matrix_log_dets.sum()

    def inverse_with(self, weights: Tensor, z: Tensor) -> Tensor:
        blocks = self.split(weights[None, :, None])
        matrices = blocks["matrix"][0, ..., 0]
        z = torch.linalg.solve(matrices[-1], z.T)[None]
        for layer in reversed(range(self.depth)):
            z = self.invert_nonlinearity(blocks, layer, z)
            z = torch.linalg.solve(matrices[layer], z - blocks["bias"][:, layer])
        return z[0].T


def by_layer(matrices: Tensor) -> tuple[Tensor, ...]:
    """Each layer's matrices, (starts, out, in)."""
    return matrices.squeeze(-1).unbind(1)


def stacked(layers: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """From a tuple for each layer, tensors of (starts, layers, any, rows)."""
    return [torch.stack(parts, 1) for parts in zip(*layers, strict=True)]


def summed(factors: tuple[Tensor, ...]) -> Tensor:
    """A block's gradient over all rows, (starts, its size)."""
    return (factors[0] @ factors[1].mT if len(factors) == 2 else factors[0].sum(-1)).flatten(1)


def by_row(factors: tuple[Tensor, ...]) -> Tensor:
    """A block's gradient for each row, (starts, its size, rows)."""
    return (factors[0][:, :, :, None] * factors[1][:, :, None] if len(factors) == 2 else factors[0]).flatten(1, -2)
