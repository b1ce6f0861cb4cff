"""What a choice may look at while it is fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.steps import Step


@dataclass(frozen=True)
class Context:
    raw: Sequence[Split]
    """Each domain's rows in the user's columns: the new ones, and what the memory recalls."""
    options: Options
    rng: np.random.Generator
    """The source of every random number."""
    earlier: Representation
    """The steps before this one, already fitted to these rows."""
    previous: Representation | None
    """All five steps of the last fit, if this is an update."""
    simpler: Step | None = None
    """The best of the simpler choices at this step."""

    def domains(self) -> Iterator[Split]:
        """Each domain as the earlier steps leave it."""
        return (domain.map(self.earlier.encode) for domain in self.raw)

    def samples(self, through: Representation | None = None, with_held_out: bool = False) -> list[np.ndarray]:
        """Enough rows of each domain for a summary, as the earlier steps leave them, or as `through` does."""
        return [(through or self.earlier).encode(domain.sample(with_held_out)) for domain in self.raw]
