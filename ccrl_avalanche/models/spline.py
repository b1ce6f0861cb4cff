"""The component-wise rational-quadratic spline (Durkan et al., 2019), with a set of knots for each domain."""

import math

import torch
from nflows.transforms import Transform
from nflows.transforms.splines import rational_quadratic as reference
from torch import Tensor
from torch.nn.functional import pad, softplus

SMALLEST_BIN = reference.DEFAULT_MIN_BIN_WIDTH
SMALLEST_SLOPE = reference.DEFAULT_MIN_DERIVATIVE


class DomainSpline(Transform):
    """nflows' `PiecewiseRationalQuadraticCDF` with linear tails, less the boolean masks that prevent compiling it.

    The context is `(raw, index)`. `raw` is (domains, features, 3·bins − 1): nflows' unnormalised widths,
    heights and derivatives, joined. `index` gives each row's place in it.
    """

    def __init__(self, bins: int = 8, bound: float = 5.0) -> None:
        super().__init__()
        self.bins, self.bound = bins, bound

    def identity(self, features: int) -> Tensor:
        """One domain's raw parameters for the identity map. All zeros would not be it."""
        unit_slope = math.log(math.expm1(1 - SMALLEST_SLOPE))
        return pad(torch.zeros(features, 2 * self.bins), (0, self.bins - 1), value=unit_slope)

    def forward(self, inputs: Tensor, context: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        raw, index = context
        raw = raw.transpose(0, 1)
        shares = raw[..., : 2 * self.bins].unflatten(-1, (2, self.bins)).softmax(-1)
        sizes = (shares * (1 - SMALLEST_BIN * self.bins) + SMALLEST_BIN) * (2 * self.bound)
        starts = sizes.cumsum(-1) - sizes - self.bound
        slopes = pad(softplus(raw[..., 2 * self.bins :]) + SMALLEST_SLOPE, (1, 1), value=1.0)
        # (6, features, domains, bins)
        table = torch.stack([*starts.unbind(-2), *sizes.unbind(-2), slopes[..., :-1], slopes[..., 1:]])

        z = inputs.T  # rows last, so that the arithmetic vectorises
        inside = z.clamp(-self.bound, self.bound)
        inner_knots = starts[:, :, 0, 1:].detach().mT.index_select(-1, index)
        cell = index * self.bins + (inside.unsqueeze(1) >= inner_knots).sum(1)
        x0, y0, width, height, left, right = table.flatten(-2).gather(-1, cell.expand(6, -1, -1)).unbind()

        t, chord = ((inside - x0) / width).clamp(0, 1), height / width
        bump = t * (1 - t)
        denominator = chord + (left + right - 2 * chord) * bump
        value = y0 + height * (chord * t**2 + left * bump) / denominator
        slope = (right * t**2 + 2 * chord * bump + left * (1 - t) ** 2) * (chord / denominator) ** 2
        in_tail = z.abs() >= self.bound
        return torch.where(in_tail, z, value).T, torch.where(in_tail, 0, slope.log()).sum(0)

    def inverse(self, inputs: Tensor, context: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """By nflows, in float64: in float32 its round trip can be off by 0.65."""
        raw, index = context
        outputs, log_det = reference.unconstrained_rational_quadratic_spline(
            inputs.double(), *raw.double()[index].split(self.bins, -1), inverse=True, tail_bound=self.bound
        )
        return outputs.to(inputs), log_det.sum(-1).to(inputs)
