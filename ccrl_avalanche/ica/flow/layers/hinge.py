"""Hinge layers, which curve each coordinate by itself.

    y = z cosh a + √(z² + ε²) sinh a,    z = y cosh a − √(y² + ε²) sinh a

The slope is e⁻ᵃ far to the left and eᵃ far to the right. A small knee ε makes a kink, as in a leaky ReLU. A large one
makes a gentle curve, and two hinges on one axis make an S.
"""

import torch
from torch import Tensor

from ccrl_avalanche.ica.flow.stack import Blocks, Factors, Stack, Tape, by_layer, stacked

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

    def layers(self, blocks: Blocks, z: Tensor, tape: Tape) -> tuple[Tensor, list[Tensor]]:
        """The Jacobian is diagonal, with the slopes m = cosh a + t sinh a, where t = z / r and r = √(z² + ε²)."""
        coefficients = _coefficients(blocks)
        *matrices, last = by_layer(blocks["matrix"])
        slopes = []
        parts = zip(matrices, *(block.unbind(1) for block in (blocks["bias"], *coefficients)), strict=True)
        for matrix, bias, cosh, sinh, squared_knee in parts:
            before, z = z, torch.baddbmm(bias, matrix, z)
            inverse_radius = torch.addcmul(squared_knee, z, z).rsqrt()
            slopes.append(torch.addcmul(cosh, sinh, t := z * inverse_radius))
            tape.append((before, t, inverse_radius, slopes[-1]))
            z = torch.addcdiv(cosh * z, sinh, inverse_radius)
        tape.append((z,))
        return torch.bmm(last, z), slopes

    def pull_back(self, blocks: Blocks, tape: Tape, pull: Tensor) -> Factors:
        """With g the gradient at a hinge's output, those of g y − log m are:

        ∂/∂z = g m − ε² sinh a / (m r³),    ∂/∂a = g m r − (sinh a + t cosh a) / m,
        ∂/∂ε² = (g + t / (m r)) sinh a / (2r)
        """
        cosh, sinh, squared_knee = _coefficients(blocks)
        t, inverse_radius, slope = stacked([noted[1:] for noted in tape[:-1]])
        bend, inverse_both = sinh * inverse_radius, inverse_radius / slope
        of_slope = (bend * inverse_both).mul_(inverse_radius).mul_(-squared_knee)
        inner, outer = [pull], []
        layers = zip(by_layer(blocks["matrix"])[1:], slope.unbind(1), of_slope.unbind(1), strict=True)
        for following, m, own in reversed(list(layers)):
            outer.append(torch.bmm(following.mT, inner[-1]))
            inner.append(torch.addcmul(own, outer[-1], m))
        g, pulls = torch.stack(outer[::-1], 1), torch.stack(inner[::-1], 1)
        return {
            "matrix": (pulls, torch.stack([noted[0] for noted in tape], 1)),
            "bias": (pulls[:, :-1],),
            "angle": ((g / inverse_both).addcdiv_(torch.addcmul(sinh, cosh, t), slope, value=-1),),
            "log_knee": (g.addcmul_(t, inverse_both).mul_(bend).mul_(squared_knee - SHARPEST_KNEE**2),),
        }

    def invert_nonlinearity(self, blocks: Blocks, layer: int, z: Tensor) -> Tensor:
        cosh, sinh, squared_knee = (part[:, layer] for part in _coefficients(blocks))
        return z * cosh - (z * z + squared_knee).sqrt() * sinh

    def curvature(self, blocks: Blocks) -> Tensor:
        """Σ |a|. As in the lasso, a penalty on it leaves needless hinges quite straight."""
        return (blocks["angle"].square() + SMOOTHING).sqrt().flatten(2).sum(2)

    def curvature_gradient(self, blocks: Blocks) -> Blocks:
        return {"angle": blocks["angle"] * (blocks["angle"].square() + SMOOTHING).rsqrt()}


def _coefficients(blocks: Blocks) -> tuple[Tensor, Tensor, Tensor]:
    """cosh a, sinh a and ε²."""
    angle = blocks["angle"]
    return angle.cosh(), angle.sinh(), (2 * blocks["log_knee"]).exp() + SHARPEST_KNEE**2
