"""What a fitted choice offers at each of the learner's five steps. All arrays are (rows, columns), in float64."""

import numpy as np

from ccrl_avalanche.common.state import Stateful
from ccrl_avalanche.ica.gaps import Gaussian
from ccrl_avalanche.ica.options import Kind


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

    kind: Kind = "table"
    centre: np.ndarray
    """Each of the user's columns' mean. It is NaN for one with too few values."""
    kept: np.ndarray
    """The user's columns that are in use, in their new order."""
    reach: np.ndarray
    """How far from 0 each has been seen."""

    def unused(self) -> dict[int, int | None]:
        """Each column that is left out, with the column that it repeats, or None if it never varies."""
        raise NotImplementedError

    def log_det(self, x: np.ndarray) -> np.ndarray:
        """log |det ∂y/∂x| for each row, over the cells that it has of the columns in use."""
        raise NotImplementedError


class Reduce(Step):
    """To components of variance 1, the most important first. A row may have gaps, as NaN."""

    latents: int
    """How many latents the components hold."""
    dither: np.ndarray
    """The deviation of the noise to add to each component before a density is fitted to it."""
    noisy: bool
    """Whether the columns' noise was measured."""
    noise: np.ndarray
    """The share of each component's variance that is such noise."""
    is_linear = True

    def straight(self, x: np.ndarray) -> np.ndarray:
        """The affine map that is nearest to `forward`. A mean of rows must go through this one."""
        return self.forward(x)

    def is_strange(self, x: np.ndarray) -> np.ndarray:
        """For each row, whether the components leave far more of it than they did of the known rows."""
        return np.zeros(len(x), bool)

    @property
    def gaussian(self) -> Gaussian:
        """The columns of all domains together, to first order."""
        raise NotImplementedError

    def log_rest(self, x: np.ndarray) -> np.ndarray:
        """log p(x) − log p(y) for each row: log |det ∂y/∂x|, and the log-density of what y leaves out."""
        raise NotImplementedError

    def draw_rest(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw what y leaves out of so many rows."""
        raise NotImplementedError


class Unmix(Step):
    """To the latents, the changing ones first, with a density for each domain."""

    changing: int
    domains: int
    changes: np.ndarray
    """Which of the `independent_outputs` are the changing latents."""
    is_linear = False

    def log_prob(self, x: np.ndarray, domains: np.ndarray) -> np.ndarray:
        """log p(row i | domain domains[i, j]), with the shape of `domains`: (rows, any)."""
        raise NotImplementedError

    def sample(self, domain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the components of one row from each of these domains."""
        raise NotImplementedError

    def independent_outputs(self, x: np.ndarray, domain: int) -> np.ndarray:
        """All that the model takes to be independent in this domain, for rows of it."""
        raise NotImplementedError

    def clarity(self) -> np.ndarray:
        """How well each changing latent would follow its cause inside domains, if noise were the only error."""
        return np.ones(self.changing)


class Structure(Step):
    """From latents to as many latents, under a model of what differs between domains."""

    unmixing: Step | None = None
    """A map of the components that this structure reads, if it is not the one that the unmix step chose."""

    in_turn = False
    """Whether this structure takes the domains to change one latent at a time."""

    def edges(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If there is a graph: the changing latents' effects, [cause, effect], and each edge's probability."""
        return None

    def measures(self, unmixed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays of `trust.Measures` for this step's latents, from those for the unmix step's."""
        return unmixed
