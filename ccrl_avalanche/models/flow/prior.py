"""The prior of one latent: a location, a scale, and a shape that may be skewed, heavy-tailed or nearly bounded.

The shape is the sinh-arcsinh family (Jones and Pewsey, 2009): u has it if sinh(δ asinh(a u + b) + ε) is standard
normal. A `shape` holds log a, b, log δ and ε along its first axis, and zeros give the standard normal.
"""

import math

import torch
from torch import Tensor

SHAPE_SIZE = 4
LOG_ROOT_TAU = math.log(math.tau) / 2
# Keeps the square of a far outlier's sinh finite in float32.
FARTHEST = 20.0


def surprise(u: Tensor, shape: Tensor) -> Tensor:
    """The negative log-density of each standardised value."""
    log_gain, shift, log_tail, skew = shape
    t = torch.addcmul(shift, u, log_gain.exp())
    stretch = (t * t + 1).sqrt()
    w = torch.addcmul(skew, t.asinh(), log_tail.exp()).clamp(-FARTHEST, FARTHEST).sinh().square()
    return (w - w.log1p()) / 2 + stretch.log() + (LOG_ROOT_TAU - log_gain - log_tail)


def from_normal(noise: Tensor, shape: Tensor) -> Tensor:
    """Map standard normal draws to draws of the shape."""
    log_gain, shift, log_tail, skew = shape
    return (((noise.asinh() - skew) / log_tail.exp()).sinh() - shift) / log_gain.exp()
