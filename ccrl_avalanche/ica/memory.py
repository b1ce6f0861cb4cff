"""What the learner keeps of a domain once it is over: some rows and a summary of all, or a model of their density."""

from dataclasses import replace

import numpy as np

from ccrl_avalanche.data.selection import Selection, select
from ccrl_avalanche.ica.clean.standardise import Standardise
from ccrl_avalanche.ica.gaps import gaussian_despite_gaps
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.pipeline import fit_steps
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, held_out_count, split, thinned
from ccrl_avalanche.ica.settings import ROWS

Kept = Split | Representation


def recall(kept: Kept, rng: np.random.Generator) -> Split:
    """Stored rows come back as they are. A density gives new rows each time, twice as many as a summary reads."""
    return kept if isinstance(kept, Split) else split(kept.sample(np.zeros(2 * ROWS.most_summarised, int), rng))


def with_same_columns(old: Split, new: Split, rng: np.random.Generator) -> tuple[Split, Split]:
    """Two parts of one domain. A column that only one has is filled in the other, or dropped if it is in few rows."""
    if (old.absent == new.absent).all():
        return old, new
    x = np.concatenate([thinned(part.fit, ROWS.most_summarised) for part in (old, new)])
    seen = np.isnan(x).mean(0) <= ROWS.most_missing
    gaussian = gaussian_despite_gaps(x[:, seen], rng)

    def filled(rows: np.ndarray) -> np.ndarray:
        result = np.full(rows.shape, np.nan)
        result[:, seen] = gaussian.filled(rows[:, seen], rng)
        return result

    old, new = (part.map(filled) if (part.absent & seen).any() else part.without(~seen) for part in (old, new))
    return old, new


def joined(old: Split, new: Split) -> Split:
    """All that is known of a domain once new rows join it. The longer part stands for its time order."""
    fit, held_out = old.moments()
    if len(new.held_out):
        more = new.moments()
        moments = fit + more[0], held_out + more[1]
    else:
        moments = fit + fit.of(new.fit), held_out
    blocks = max(old.blocks(), new.blocks(), key=lambda one: one.rows)
    return Split(np.concatenate([old.fit, new.fit]), np.concatenate([old.held_out, new.held_out]), moments, blocks)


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
        return np.concatenate([rows[select(rule, np.nan_to_num(rows), wanted)] for rows, wanted in parts])

    old = new.map(lambda rows: rows[:0]) if old is None else old
    held_out = side(old.held_out, new.held_out, held_out_count(budget), None)
    return Split(side(old.fit, new.fit, budget - len(held_out), selection), held_out)


def with_summary(kept: Split, whole: Split, budget: int) -> Split:
    """Add the whole domain's time order and, if a covariance is no larger than the budget of rows, its moments."""
    return replace(
        kept, kept_moments=whole.moments() if kept.fit.shape[1] <= budget else None, kept_blocks=whole.blocks()
    )


def keep_density(rows: Split, latents: int, options: Options, rng: np.random.Generator) -> Representation:
    """The same five steps, fitted to this domain alone."""
    if options.kind == "table":
        latents = min(latents, len(Standardise([rows.sample()]).kept))  # a column may be constant in this domain
    shared = options.model_dump(include={"effort", "device", "kind"})
    alone = Options(latents=latents, changing=0, density_only=True, **shared)
    return fit_steps([rows], alone, rng)
