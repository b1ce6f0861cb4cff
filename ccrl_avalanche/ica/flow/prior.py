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


def gradients(u: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """Of −log q(u): with respect to u, and to the shape, with that along the second axis.

    With k = δ asinh t + ε, ∂/∂k = sinh² k · tanh k, and ∂/∂t = (δ ∂/∂k + t / √(1 + t²)) / √(1 + t²). Both sinh and
    asinh are written out, since PyTorch's are ten times as slow as its exp and log.
    """
    log_gain, shift, log_tail, skew = shape
    gain, tail = log_gain.exp(), log_tail.exp()
    t = (scaled := u * gain) + shift
    stretch = (t * t).add_(1).sqrt_()
    bent = t.abs().add_(stretch).log_().copysign_(t).mul_(tail)
    rising = (bent + skew).clamp_(-FARTHEST, FARTHEST).exp_()
    falling = rising.reciprocal()
    of_k = (rising - falling).pow_(3).div_(rising.add_(falling)).mul_(0.25)
    of_t = t.div_(stretch).addcmul_(of_k, tail).div_(stretch)
    return of_t * gain, torch.stack([scaled.mul_(of_t).sub_(1), of_t, bent.mul_(of_k).sub_(1), of_k], 1)


def from_normal(noise: Tensor, shape: Tensor) -> Tensor:
    """Solve for u, which maps standard normal draws n to draws of the shape."""
    log_gain, shift, log_tail, skew = shape
    return (((noise.asinh() - skew) / log_tail.exp()).sinh() - shift) / log_gain.exp()
