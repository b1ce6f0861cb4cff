"""The prior of one latent: a location, a scale, and a shape that may be skewed, heavy-tailed or nearly bounded.

The shape is the sinh-arcsinh family (Jones and Pewsey, 2009). A standardised value u has it if n is standard normal:

    t = a u + b,    n = sinh(δ asinh t + ε)

A `shape` holds log a, b, log δ and ε along its first axis. Zeros give the standard normal.
"""

import math

import torch
from torch import Tensor

SHAPE_SIZE = 4
LOG_ROOT_TAU = math.log(math.tau) / 2
FARTHEST = 20.0
"""Keeps the square of a far outlier's sinh finite in float32."""


def neg_log_prob(u: Tensor, shape: Tensor) -> Tensor:
    """−log q(u) = n²/2 + log √(2π) − log ∂n/∂u, where ∂n/∂u = a δ √(1 + n²) / √(1 + t²)."""
    log_gain, shift, log_tail, skew = shape
    t = torch.addcmul(shift, u, log_gain.exp())
    stretch = (t * t + 1).sqrt()
    n_squared = torch.addcmul(skew, t.asinh(), log_tail.exp()).clamp(-FARTHEST, FARTHEST).sinh().square()
    return (n_squared - n_squared.log1p()) / 2 + stretch.log() + (LOG_ROOT_TAU - log_gain - log_tail)


def from_normal(noise: Tensor, shape: Tensor) -> Tensor:
    """Solve for u, which maps standard normal draws n to draws of the shape."""
    log_gain, shift, log_tail, skew = shape
    return (((noise.asinh() - skew) / log_tail.exp()).sinh() - shift) / log_gain.exp()
