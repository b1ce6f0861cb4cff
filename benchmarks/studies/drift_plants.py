"""Plants that go on running after the fit, so that a study can move their causes and break their sensors."""

from dataclasses import dataclass

import numpy as np
from plants import Plant
from scipy.signal import lfilter

FAULT = 0.3
"""In deviations of the sensor inside the batch, as a root mean square."""
FAULTS = ("offset", "gain", "noise", "stuck")


@dataclass
class Running:
    """The recipe of a `Plant`, with its sensors and domains drawn once."""

    plant: Plant
    seed: int

    def __post_init__(self) -> None:
        plant, rng = self.plant, np.random.default_rng(self.seed)
        moves = np.arange(plant.latents) < plant.changing
        self.means = plant.shift * rng.uniform(-1, 1, (plant.domains, plant.latents)) * moves
        self.scales = 1 + plant.stretch * rng.uniform(-1, 1, self.means.shape) * moves
        mixing = rng.normal(size=(plant.latents, plant.columns))
        self.mixing = mixing / np.sqrt((self.means.var(0) + np.square(self.scales).mean(0)) @ np.square(mixing))
        self.noise = plant.noise * rng.uniform(0.3, 1.7, plant.columns)
        self.units, self.zeros = 10 ** rng.uniform(-1, 1, plant.columns), rng.normal(0, 20, plant.columns)
        self.rng = rng

    def standard(self, rows: int) -> np.ndarray:
        """Causes with a mean of 0 and a deviation of 1, in time order."""
        z, kept = self.rng.normal(size=(rows, self.plant.latents)), self.plant.persistence
        z[1:] *= np.sqrt(1 - kept**2)
        return lfilter([1], [1, -kept], z, axis=0)

    def causes(self, domain: int, rows: int, moved: np.ndarray | float = 0) -> np.ndarray:
        """`moved` is in deviations of that domain."""
        return (self.standard(rows) + moved) * self.scales[domain] + self.means[domain]

    def signal(self, causes: np.ndarray) -> np.ndarray:
        x, bend = causes @ self.mixing, self.plant.saturation
        return np.tanh(bend * x) / bend if bend else x

    def read(self, causes: np.ndarray) -> np.ndarray:
        x = self.signal(causes)
        return (x + self.noise * self.rng.normal(size=x.shape)) * self.units + self.zeros

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows to fit, and their domains."""
        domains, rows = range(self.plant.domains), self.plant.rows
        return np.concatenate([self.read(self.causes(u, rows)) for u in domains]), np.repeat(domains, rows)

    def shift(self, size: float = 1) -> np.ndarray:
        """One of the changing causes, up or down."""
        return np.eye(self.plant.latents)[self.rng.integers(self.plant.changing)] * self.rng.choice([-size, size])


def broken(x: np.ndarray, column: int, fault: str, rng: np.random.Generator) -> np.ndarray:
    own, sign, result = x[:, column], rng.choice([-1, 1]), x.copy()
    result[:, column] = {
        "offset": own + sign * FAULT * own.std(),
        "gain": own + sign * FAULT * (own - own.mean()),
        "noise": own + FAULT * own.std() * rng.normal(size=len(own)),
        "stuck": own[0],
    }[fault]
    return result
