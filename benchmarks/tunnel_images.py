"""Pictures from a simulated light tunnel: a hexagon of one colour on black.

    colour = exposure · W S (red, green, blue) ∘ ((Tp − Tc) cos²(angle between the polarisers) + Tc)

A picture holds just these three numbers, so it cannot determine all five of the tunnel's inputs. The latents are the
three lights, and the polarisers stand still.

The simulator is `lt.ModelF3` of the `causalchamber` package, by Juan L. Gamella, under the MIT licence. Gamella, Peters
and Bühlmann derive it in "Causal chambers as a real-world physical testbed for AI methodology", 2025.
"""

from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import ClassVar
from unittest.mock import patch

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.causal_tunnel import simulators
from ccrl_benchmarks.images import Rendered, squash

LIGHTS, BRIGHTEST = ["red", "green", "blue"], 255
POLARISERS = {"pol_1": 0, "pol_2": 60}
"""In degrees. At 45 or less apart, bright lights would saturate the camera, and two settings would give one picture."""
CALIBRATION = {
    "S": np.array(
        [[0.2995802, 0.06920322, 0.028159], [0.04017132, 0.9209918, 0.31265], [0.00217392, 0.2071558, 0.75763]]
    ),
    "w_r": 2.65625,
    "w_g": 1.0,
    "w_b": 1.77344,
    "exposure": 2.5,
    "Tp": np.array([[0.29], [0.35], [0.33]]),
    "Tc": np.array([[0.02], [0.08], [0.18]]),
    "center_x": 0.5,
    "center_y": 0.5,
    "radius": 0.22,
    "offset": 0,
}
"""The simulator has no defaults, and the package's tutorial gives these."""
OLDER_NUMPY = SimpleNamespace(**vars(np) | {"cross": lambda a, b: a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]})
"""The simulator finds its hexagon with cross products in the plane, which NumPy no longer takes."""


@dataclass(kw_only=True)
class TunnelImages(Rendered):
    """Images from causalchamber's light-tunnel simulator. The latents set its red, green and blue lights."""

    usual: ClassVar = {"latents": len(LIGHTS), "changing": len(LIGHTS)}
    latents: int = len(LIGHTS)

    def __post_init__(self) -> None:
        if self.latents != len(LIGHTS):
            raise InputError(f"latents={self.latents}, but an image holds one colour, which determines the 3 lights")
        super().__post_init__()
        self._simulator = simulators().ModelF3(image_size=self.pixels, **CALIBRATION)

    def images(self, z: np.ndarray) -> np.ndarray:
        inputs = pd.DataFrame(BRIGHTEST * (1 + squash(z)) / 2, columns=LIGHTS).assign(**POLARISERS)
        with patch.object(import_module(self._simulator.__module__), "np", OLDER_NUMPY):
            return self._simulator.simulate_from_inputs(inputs)
