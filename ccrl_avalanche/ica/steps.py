"""What a fitted choice offers at each of the learner's five steps. All arrays are (rows, columns), in float64."""

import numpy as np

from ccrl_avalanche.common.state import Stateful


class Step(Stateful):
    """A fitted map from one step's coordinates to the next's. Its attributes are stored with the model."""

    caveat = ""
    """What `inspect` must tell users about latents that come through this choice."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """Undo `forward`. Whatever it left out takes its usual value."""
        raise NotImplementedError

    def describe(self) -> str:
        """What was chosen, in a few words."""
        return self.tag.replace("_", " ")

    def figures(self) -> dict[str, float]:
        """Numbers for a run to log."""
        return {}


class Clean(Step):
    """From the user's columns to columns without units."""

    def unused(self) -> dict[int, int | None]:
        """Each column that is left out, with the column that it repeats, or None if it is constant."""
        raise NotImplementedError

    def log_det(self) -> float:
        """log |det ∂y/∂x|, over the columns in use."""
        raise NotImplementedError


class Reduce(Step):
    """To components of variance 1, the most important first."""

    latents: int
    """How many latents the components hold."""
    noise: np.ndarray
    """The deviation of the noise to add to each component before a density is fitted to it."""

    def log_det(self) -> float:
        """log |det ∂y/∂x|."""
        raise NotImplementedError


class Unmix(Step):
    """To the latents, the changing ones first, with a density for each domain."""

    changing: int
    domains: int
    held_out_loss: float
    """The negative log-likelihood of a held-out row's components, averaged over domains."""

    def log_prob(self, x: np.ndarray, domains: np.ndarray) -> np.ndarray:
        """log p(row i | domain domains[i, j]), with the shape of `domains`: (rows, any)."""
        raise NotImplementedError

    def sample(self, domain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the components of one row from each of these domains."""
        raise NotImplementedError


class Structure(Step):
    """From latents to as many latents, under a model of what differs between domains."""

    unmixing: Step | None = None
    """A map of the components that this structure reads, if it is not the one that the unmix step chose."""
