"""Causal latents as the inputs of a simulated light tunnel, whose sensors are the mixer.

The simulator is `lt.Deterministic` of the `causalchamber` package, by Juan L. Gamella, under the MIT licence. Gamella,
Bing and Runge derive it in "Sanity Checking Causal Representation Learning on a Simple Real-World System", 2025.
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

import numpy as np
import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_benchmarks.causal import Causal
from ccrl_benchmarks.families import FAMILIES
from ccrl_benchmarks.generated import MIXER
from ccrl_benchmarks.mixers import Kind

INPUTS = {"red": (0, 255), "green": (0, 255), "blue": (0, 255), "pol_1": (-180, 180), "pol_2": (-180, 180)}
"""The latents, with the ranges that the simulator allows: three brightnesses, and two polarisers' angles."""
CALIBRATION = {
    "S": [[4.34165202, 2.8594438, 1.91565691], [0.89410569, 1.58679242, 2.68477163]],
    "d1": 0.1,
    "d2": 0.17,
    "d3": 0.25,
    "Ts": [0.42685688, 0.41231782, 0.46652526],
    "Tp": [0.2909342, 0.29624314, 0.30526271],
    "Tc": [0.00431032, 0.01447611, 0.02041075],
    "Q": [0.12834946, 0.12870338, 0.13078523],
    "C0": 58.13307319,
    "A": 1.42261211,
    "a1": 506.80497472,
    "a2": 510.98343063,
}
"""Fitted to the real tunnel by the package's authors. The simulator has no defaults, and its tutorial gives these."""
GAINS = {"diode_ir": 2, "diode_vis": 1, "t_ir": 3, "t_vis": 3, "v": 5}
"""By the start of an input's name: diode sizes, exposures and reference voltages, again as in the tutorial."""
REACH = 8
"""Deviations of the reference from the middle of an input's range to its end. An intervention then all but never
passes the end, where the input stops."""
SAMPLE = 2000
"""Rows that measure those deviations, to about 2%."""


@dataclass(kw_only=True)
class CausalTunnel(Causal):
    """As causal, with five latents that drive the nine sensors of causalchamber's light-tunnel simulator."""

    latents: int = field(init=False, default=len(INPUTS))
    changing: int = field(init=False, default=len(INPUTS))
    mixer: Kind = field(init=False, default="leaky")
    depth: int = field(init=False, default=1)
    observations: int | None = field(init=False, default=9)
    widen: Literal["first", "last"] = field(init=False, default="first")

    def __post_init__(self) -> None:
        """Each sensor is standardised on the reference, as real data is, so `noise` is in units of its deviation."""
        super().__post_init__()
        self._simulator = simulators().Deterministic(**{name: np.array(value) for name, value in CALIBRATION.items()})
        rng = self._generator(MIXER)
        usual = self.intervened(FAMILIES[self.family](rng, (SAMPLE, self.changing)), [], rng)
        self.reach = REACH * usual.std(0)
        readings = self.sensors(usual)
        centre, spread = readings.mean(0), readings.std(0)
        self.mix = lambda z: (self.sensors(z) - centre) / spread

    def sensors(self, z: np.ndarray) -> np.ndarray:
        """In the simulator's own units, and in the order of its `outputs_names`."""
        low, high = np.transpose(list(INPUTS.values()))
        inputs = pd.DataFrame(low + (high - low) * (1 + (z / self.reach).clip(-1, 1)) / 2, columns=list(INPUTS))
        names = self._simulator.inputs_names
        gains = {name: gain for start, gain in GAINS.items() for name in names if name.startswith(f"{start}_")}
        return np.column_stack(self._simulator.simulate_from_inputs(inputs.assign(**gains)))


def simulators() -> Any:
    """The package's module of light-tunnel simulators."""
    try:
        with redirect_stdout(io.StringIO()):  # it prints how to cite it, which our manual passes on
            return import_module("causalchamber.simulators.lt")
    except ImportError as error:
        raise InputError(
            f"it needs the package causalchamber ({error}): in the project's folder, run pip install '.[tunnel]'"
        ) from error
