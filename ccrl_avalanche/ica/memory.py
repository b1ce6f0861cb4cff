"""What the learner keeps of a domain once it is over: some of its rows, or a model of their density."""

import numpy as np

from ccrl_avalanche.data.selection import Selection, select
from ccrl_avalanche.ica.clean.standardise import Standardise
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.pipeline import fit_steps
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, held_out_count, split
from ccrl_avalanche.ica.settings import ROWS

Kept = Split | Representation


def recall(kept: Kept, rng: np.random.Generator) -> Split:
    """Stored rows come back as they are. A density gives new rows each time, twice as many as a summary reads."""
    return kept if isinstance(kept, Split) else split(kept.sample(np.zeros(2 * ROWS.most_summarised, int), rng))


def keep_rows(
    old: Split | None,
    new: Split,
    new_share: float,
    budget: int,
    rng: np.random.Generator,
    selection: Selection | None = None,
) -> Split:
    """At most `budget` rows, with the old and the new in proportion to how many of each were seen.

    The held-out rows are random whatever the `selection`, since they must stand for the domain when fits are judged.
    """

    def side(earlier: np.ndarray, fresh: np.ndarray, size: int, rule: Selection | None) -> np.ndarray:
        count = min(len(fresh), max(round(size * new_share), size - len(earlier)))
        parts = (rng.permutation(earlier), size - count), (rng.permutation(fresh), count)
        return np.concatenate([rows[select(rule, rows, wanted)] for rows, wanted in parts])

    old = new.map(lambda rows: rows[:0]) if old is None else old
    held_out = side(old.held_out, new.held_out, held_out_count(budget), None)
    return Split(side(old.fit, new.fit, budget - len(held_out), selection), held_out)


def keep_density(rows: Split, latents: int, options: Options, rng: np.random.Generator) -> Representation:
    """The same five steps, fitted to this domain alone."""
    latents = min(latents, len(Standardise(rows.sample()).kept))  # a column may be constant in this domain
    alone = Options(latents=latents, changing=0, effort=options.effort, device=options.device, density_only=True)
    return fit_steps([rows], alone, rng)
