"""The plain network that the neural peers share."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

SLOPE = 0.2


class Network(nn.Module):
    """Linear layers with leaky ReLUs between them. The last starts at 0, so a new network adds nothing."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        *hidden, last = (nn.Linear(before, after) for before, after in pairwise(widths))
        self.hidden, self.last = nn.ModuleList(hidden), last
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        """x has its rows last, so that small products vectorise."""
        layer: Any
        for layer in self.hidden:
            x = leaky_relu(layer.weight @ x + layer.bias[:, None], SLOPE)
        return self.last.weight @ x + self.last.bias[:, None]
