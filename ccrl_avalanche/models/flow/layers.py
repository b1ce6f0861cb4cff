"""Invertible stacks of layers that run many sets of weights at once.

`Stack.run` takes weights as (starts, size, 1) and rows last, (starts, width, rows), so that small products
vectorise. Weights of shape (starts, size, rows) give each row its own copy, and so its own gradient.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from nflows.transforms import Transform
from torch import Tensor, nn

Kind = Literal["hinge", "coupling"]
Blocks = dict[str, Tensor]


class Form(NamedTuple):
    """The kind and number of layers, and how many leading principal components they act on."""

    kind: Kind
    depth: int
    width: int


class Stack(Transform):
    """`depth` times an affine map and a bend, then a last matrix. A new stack is linear.

    A subclass gives its bend's weights (`bend_shapes`, `fresh_bends`), runs the layers and undoes one bend.
    """

    def __init__(self, depth: int, width: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.depth, self.width = depth, width
        self.shapes = {"matrix": (depth + 1, width, width), "bias": (depth, width), **self.bend_shapes()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.weights = nn.Parameter(self.fresh(1, generator)[0])

    def bend_shapes(self) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    def fresh_bends(self, starts: int, generator: torch.Generator | None) -> Blocks:
        """Weights that make every bend the identity."""
        raise NotImplementedError

    def layers(self, blocks: Blocks, z: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the log-determinant of the bends alone."""
        raise NotImplementedError

    def unbend(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        raise NotImplementedError

    def curvature(self, blocks: Blocks) -> Tensor:
        """How far each bend is from straight, (starts, depth)."""
        raise NotImplementedError

    def split(self, weights: Tensor) -> Blocks:
        """Views of (starts, size, ...) as named blocks of (starts, layers, ...)."""
        pieces = zip(self.shapes.items(), weights.split(self.sizes, 1), strict=True)
        return {name: piece.unflatten(1, shape) for (name, shape), piece in pieces}

    def join(self, blocks: Blocks) -> Tensor:
        return torch.cat([blocks[name].flatten(1) for name in self.shapes], 1)

    def fresh(self, starts: int, generator: torch.Generator | None) -> Tensor:
        """Random rotations and straight bends, (starts, size)."""
        matrix = torch.linalg.qr(torch.randn(starts, *self.shapes["matrix"], generator=generator)).Q
        bias = torch.zeros(starts, *self.shapes["bias"])
        return self.join({"matrix": matrix, "bias": bias, **self.fresh_bends(starts, generator)})

    def rebuilt(self, weights: Tensor, plan: Sequence[int | None], generator: torch.Generator | None) -> Tensor:
        """One start's weights for a stack of `len(plan)` layers.

        The plan lists, in order, the layers whose bends stay, and None for each new, straight bend on random axes.
        If every bend stays, the map is the same.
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
            bend = {name: fresh[name][place, 0] if entry is None else old[name][entry] for name in self.shapes}
            turn = bend["matrix"] if entry is None else identity
            layers.append(bend | {"matrix": turn @ matrix, "bias": turn @ bias})
            matrix, bias = turn.T, bias * 0
        for later in old["matrix"][absorbed:]:
            matrix = later @ matrix
        blocks = {name: torch.stack([layer[name] for layer in layers]) for name in self.shapes}
        blocks["matrix"] = torch.cat([blocks["matrix"], matrix[None]])
        return self.join({name: block[None] for name, block in blocks.items()})[0]

    def run(self, blocks: Blocks, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs, the bends' log-determinants (starts, rows), and each matrix's (starts, depth + 1)."""
        z, log_det = self.layers(blocks, x.expand(len(blocks["bias"]), -1, -1))
        return z, log_det, torch.linalg.slogdet(blocks["matrix"][..., 0]).logabsdet

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        z, bends, matrices = self.run(self.split(self.weights[None, :, None]), inputs.T)
        return z[0].T, bends[0] + matrices.sum()

    def inverse(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        blocks = self.split(self.weights[None, :, None])
        matrices = blocks["matrix"][0, ..., 0]
        z = torch.linalg.solve(matrices[-1], inputs.T)[None]
        for layer in reversed(range(self.depth)):
            z = torch.linalg.solve(matrices[layer], self.unbend(blocks, layer, z) - blocks["bias"][:, layer])
        return z[0].T, -self.forward(z[0].T)[1]


class Hinges(Stack):
    """Bends each coordinate: y = z cosh a + √(z² + ε²) sinh a, with slopes e⁻ᵃ and eᵃ far to each side.

    A small ε makes a kink, a large one a gentle curve, and two hinges on one axis an S.
    """

    # Any sharper, and a knee settles between two rows, where the likelihood has no gradient to move it.
    SHARPEST: ClassVar[float] = 0.005

    def bend_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"angle": (self.depth, self.width), "log_knee": (self.depth, self.width)}

    def fresh_bends(self, starts: int, generator: torch.Generator | None) -> Blocks:
        angle = torch.zeros(starts, self.depth, self.width)
        return {"angle": angle, "log_knee": angle - 1.5}

    def layers(self, blocks: Blocks, z: Tensor) -> tuple[Tensor, Tensor]:
        cosh, sinh, knee = self._bends(blocks)
        *matrices, last = _each(blocks["matrix"])
        slopes = []
        parts = zip(matrices, *(block.unbind(1) for block in (blocks["bias"], cosh, sinh, knee)), strict=True)
        for matrix, bias, even, odd, squared in parts:
            z = _affine(matrix, z, bias)
            inverse_radius = torch.addcmul(squared, z, z).rsqrt()
            slopes.append(torch.addcmul(even, odd, z * inverse_radius))
            z = torch.addcdiv(even * z, odd, inverse_radius)
        return _affine(last, z), torch.cat(slopes, 1).log().sum(1)

    def unbend(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        cosh, sinh, knee = (part[:, layer] for part in self._bends(blocks))
        return z * cosh - (z * z + knee).sqrt() * sinh

    def curvature(self, blocks: Blocks) -> Tensor:
        # A smoothed absolute value: it leaves needless hinges straight, and so free to move where they are needed.
        return (blocks["angle"].square() + 0.003).sqrt().flatten(2).sum(2)

    def _bends(self, blocks: Blocks) -> tuple[Tensor, Tensor, Tensor]:
        angle = blocks["angle"]
        return angle.cosh(), angle.sinh(), (2 * blocks["log_knee"]).exp() + self.SHARPEST**2


class Couplings(Stack):
    """Shifts and scales the second half of the coordinates by a tanh network of the first (Real NVP)."""

    HIDDEN: ClassVar[int] = 6

    def bend_shapes(self) -> dict[str, tuple[int, ...]]:
        kept = self.width // 2
        return {
            "inner": (self.depth, self.HIDDEN, kept),
            "offset": (self.depth, self.HIDDEN),
            "outer": (self.depth, 2 * (self.width - kept), self.HIDDEN),
        }

    def fresh_bends(self, starts: int, generator: torch.Generator | None) -> Blocks:
        drawn = {name: torch.randn(starts, *shape, generator=generator) for name, shape in self.bend_shapes().items()}
        return {"inner": drawn["inner"] / self.width**0.5, "offset": drawn["offset"] / 2, "outer": drawn["outer"] * 0}

    def layers(self, blocks: Blocks, z: Tensor) -> tuple[Tensor, Tensor]:
        *matrices, last = _each(blocks["matrix"])
        log_scales = []
        for matrix, bias, network in zip(matrices, blocks["bias"].unbind(1), self._networks(blocks), strict=True):
            kept, moved, shift, log_scale = self._couple(network, _affine(matrix, z, bias))
            z = torch.cat([kept, (moved + shift) * log_scale.exp()], 1)
            log_scales.append(log_scale)
        return _affine(last, z), torch.cat(log_scales, 1).sum(1)

    def unbend(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        kept, moved, shift, log_scale = self._couple(self._networks(blocks)[layer], z)
        return torch.cat([kept, moved / log_scale.exp() - shift], 1)

    def curvature(self, blocks: Blocks) -> Tensor:
        return blocks["outer"].square().flatten(2).sum(2)

    def _networks(self, blocks: Blocks) -> list[tuple[Tensor, Tensor, Tensor]]:
        return list(zip(_each(blocks["inner"]), blocks["offset"].unbind(1), _each(blocks["outer"]), strict=True))

    def _couple(self, network: tuple[Tensor, Tensor, Tensor], z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        inner, offset, outer = network
        kept, moved = z.split([self.width // 2, self.width - self.width // 2], 1)
        shift, log_scale = _affine(outer, _affine(inner, kept, offset).tanh()).chunk(2, 1)
        return kept, moved, shift, log_scale


STACKS: dict[Kind, type[Stack]] = {"hinge": Hinges, "coupling": Couplings}


def build(form: Form, generator: torch.Generator | None = None) -> Stack:
    return STACKS[form.kind](form.depth, form.width, generator)


def _each(matrices: Tensor) -> tuple[Tensor, ...]:
    """Each layer's matrices: (starts, out, in), or (starts, out, in, rows) where rows have their own."""
    return matrices.squeeze(-1).unbind(1)


def _affine(matrix: Tensor, z: Tensor, bias: Tensor | None = None) -> Tensor:
    if matrix.dim() == 4:
        return (matrix * z[:, None]).sum(2) + (0 if bias is None else bias)
    return torch.bmm(matrix, z) if bias is None else torch.baddbmm(bias, matrix, z)
