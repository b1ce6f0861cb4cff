"""Hinge layers, which curve each coordinate by itself.

    y = z cosh a + √(z² + ε²) sinh a,    z = y cosh a − √(y² + ε²) sinh a

The slope is e⁻ᵃ far to the left and eᵃ far to the right. A small knee ε makes a kink, as in a leaky ReLU. A large one
makes a gentle curve, and two hinges on one axis make an S.
"""

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.stack import Blocks, Stack, affine, by_layer

RANK = 0

SHARPEST_KNEE = 0.005
"""Any sharper, and a knee settles between two rows, where the likelihood has no gradient to move it."""
FIRST_LOG_KNEE = -1.5
"""A new knee is a fifth of a deviation wide, so that many rows pull on it."""
SMOOTHING = 0.003
"""Rounds off |a| at 0 in the curvature, which keeps its gradient continuous."""


class Layers(Stack):
    depths = (2, 4, 8, 12)

    def nonlinear_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"angle": (self.depth, self.width), "log_knee": (self.depth, self.width)}

    def identity_weights(self, starts: int, generator: torch.Generator | None) -> Blocks:
        angle = torch.zeros(starts, self.depth, self.width)
        return {"angle": angle, "log_knee": angle + FIRST_LOG_KNEE}

    def layers(self, blocks: Blocks, z: Tensor) -> tuple[Tensor, Tensor]:
        """The Jacobian is diagonal, with the slopes ∂y/∂z = cosh a + z sinh a / √(z² + ε²)."""
        coefficients = _coefficients(blocks)
        *matrices, last = by_layer(blocks["matrix"])
        slopes = []
        parts = zip(matrices, *(block.unbind(1) for block in (blocks["bias"], *coefficients)), strict=True)
        for matrix, bias, cosh, sinh, squared_knee in parts:
            z = affine(matrix, z, bias)
            inverse_radius = torch.addcmul(squared_knee, z, z).rsqrt()
            slopes.append(torch.addcmul(cosh, sinh, z * inverse_radius))
            z = torch.addcdiv(cosh * z, sinh, inverse_radius)
        return affine(last, z), torch.cat(slopes, 1).log().sum(1)

    def invert_nonlinearity(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        cosh, sinh, squared_knee = (part[:, layer] for part in _coefficients(blocks))
        return z * cosh - (z * z + squared_knee).sqrt() * sinh

    def curvature(self, blocks: Blocks) -> Tensor:
        """Σ |a|. As in the lasso, a penalty on it leaves needless hinges quite straight."""
        return (blocks["angle"].square() + SMOOTHING).sqrt().flatten(2).sum(2)


def _coefficients(blocks: Blocks) -> tuple[Tensor, Tensor, Tensor]:
    """cosh a, sinh a and ε²."""
    angle = blocks["angle"]
    return angle.cosh(), angle.sinh(), (2 * blocks["log_knee"]).exp() + SHARPEST_KNEE**2
