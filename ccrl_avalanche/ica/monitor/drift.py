"""The answer to: is this batch new, what moved, and is a sensor at fault?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.monitor.baseline import Baseline
from ccrl_avalanche.ica.monitor.batch import Batch
from ccrl_avalanche.ica.monitor.prediction import has_spare
from ccrl_avalanche.ica.monitor.profiles import Contrast, contrast
from ccrl_avalanche.ica.monitor.wording import Words, and_list
from ccrl_avalanche.ica.summary import QUANTILES

LEVEL = 0.02
"""Rows are unlike a domain if chance would give their difference less often than this."""
NOTICED = 4.0
"""Standard errors. A shift of about this size is found more often than not."""
COARSE = 1.0
"""Deviations. If a shift of this size could go unnoticed, a report of no change says so."""
MOST_BEYOND = 0.25
"""A known domain has at most a tenth of its rows beyond the outer quantiles. A batch with this share is outside."""


@dataclass(frozen=True)
class Suspect:
    """A column that departs from what the others explain.

    Attributes
    ----------
    column : str
        Its name.
    fault : str
        "offset", "gain", "noise" or "stuck".
    size : float
        The offset in the column's units, the factor on its gain or its noise, or the share of rows that are stuck.
    or_else : list of str
        Columns in which a fault would look the same.
    """

    column: str
    fault: str
    size: float
    or_else: list[str]

    def __str__(self) -> str:
        what = {
            "offset": f"reads {abs(self.size):.3g} too {'high' if self.size > 0 else 'low'}, judged by the others",
            "gain": f"responds {self.size:.2f} times as strongly as it did, judged by the others",
            "noise": f"strays from the others {self.size:.1f} times as far as it did",
            "stuck": f"is stuck in {self.size:.0%} of the rows",
        }[self.fault]
        rivals = f" A fault in {' or '.join(self.or_else)} would look the same." if self.or_else else ""
        return f"The sensor {self.column} {what}.{rivals}"


@dataclass(frozen=True, eq=False)
class Drift:
    """What `drift` found in one batch of rows. Printing it gives its sentences.

    Attributes
    ----------
    is_new : bool
        Whether the rows are unlike every known domain, through their causes or through a sensor.
    causes_moved : bool
        Whether they are still so without the suspect sensors.
    nearest : str
        The known domain that they are most like.
    since : str
        The domain from which the latents' moves are measured. Unless you name one, it is the nearest.
    rows : int
        How many rows had values.
    latents : DataFrame
        By latent: its `shift` in that domain's deviations, its `stretch` as a ratio of deviations, and whether it
        `moved` by more than chance.
    columns : Series
        By column: its departure from what the other columns explain, in standard errors. It is never negative.
    suspects : list of Suspect
        The columns that are blamed, the worst first.
    extrapolates : bool
        Whether the causes lie beyond where the known domains have been.
    sentences : list of str
        The findings, in plain words.
    cautions : list of str
        What the checks could not see.
    quantiles : ndarray
        For each latent, its 5th, 25th, 50th, 75th and 95th percentiles.
    """

    is_new: bool
    causes_moved: bool
    nearest: str
    since: str
    rows: int
    latents: pd.DataFrame
    columns: pd.Series
    suspects: list[Suspect]
    extrapolates: bool
    sentences: list[str]
    cautions: list[str]
    quantiles: np.ndarray

    def __str__(self) -> str:
        return "\n".join(self.sentences + self.cautions)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {name: value for name, value in vars(self).items() if name != "quantiles"} | {
            "latents": self.latents.to_dict("index"),
            "columns": self.columns.to_dict(),
            "suspects": list(map(asdict, self.suspects)),
        }


def judged(
    learner: Learner, baseline: Baseline, batch: Batch, words: Words, columns: Sequence[str], since: str | None
) -> Drift:
    each, nearest = contrasts(learner, baseline, batch)
    since = nearest if since is None else since
    causes_moved = each[nearest].chance < LEVEL or batch.unexplained
    is_new = causes_moved or bool(batch.faults)
    suspects = [
        Suspect(columns[j], sign, float(size), [columns[i] for i in rivals]) for j, sign, size, rivals in batch.faults
    ]
    moved, moves = described(each[since], words, since)

    if causes_moved:
        sentences = [f"These rows are unlike every known domain. The nearest is {nearest}."]
    elif is_new:
        sentences = [f"The process is as it was in {nearest}, but not every sensor is."]
    else:
        sentences = [f"These rows are like those of {nearest}."]
    sentences += moves + list(map(str, suspects))
    if baseline.sensors is None:
        sentences += ["Many of them hold something that no known factor accounts for."] * batch.unexplained
    elif batch.unexplained:
        sentences.append(
            "The sensors no longer agree with each other, and no few of them are to blame. A new cause may be at work."
        )
    elif not suspects:
        sentences.append("No sensor is suspect.")

    beyond = extrapolated(learner, batch.latents)
    cautions = words.doubts(moved) + _cautions(batch, columns if baseline.sensors else ())
    if any(one.fault == "offset" for one in suspects) and not has_spare(learner.representation.reduce):
        cautions.append("Few sensors are spare, so a cause that has never moved before could also look like an offset.")
    if len(beyond):
        names = and_list([words.latents[i].name for i in beyond])
        cautions.append(f"These rows take {names} beyond every known domain, so the sizes above are extrapolated.")
    if not causes_moved and (least := NOTICED * each[nearest].shift_error.max()) > COARSE:
        cautions.append(
            f"The rows are few, slow or incomplete, so a shift of {least:.1f} deviations could go unnoticed."
        )
    figures = {"shift": each[since].shift, "stretch": each[since].stretch, "moved": moved}
    return Drift(
        is_new,
        causes_moved,
        nearest,
        since,
        batch.profile.among,
        pd.DataFrame(figures, [one.name for one in words.latents]),
        pd.Series(batch.scores, list(columns), name="departure"),
        suspects,
        bool(len(beyond)),
        sentences,
        cautions,
        np.quantile(batch.latents, QUANTILES, axis=0).T,
    )


def contrasts(learner: Learner, baseline: Baseline, batch: Batch) -> tuple[dict[str, Contrast], str]:
    """The batch beside each domain, and the nearest one. Those that it could be from come first."""
    each = {
        label: contrast(batch.profile, profile, batch.slowness)
        for label, profile in zip(learner.counts, baseline.profiles, strict=True)
    }
    return each, min(each, key=lambda label: (each[label].chance < LEVEL, each[label].distance))


def described(found: Contrast, words: Words, since: str) -> tuple[np.ndarray, list[str]]:
    """Which latents moved by more than chance, and a sentence for each move, the largest first."""
    count = len(found.shift)
    if found.chance >= LEVEL:
        return np.zeros(count, bool), []
    shifted, stretched = (chance < LEVEL / count for chance in (found.shift_chance, found.stretch_chance))
    sentences = [words.shift(i, since, found.shift[i]) for i in np.argsort(-np.abs(found.shift)) if shifted[i]]
    sentences += [words.stretch(i, since, found.stretch[i]) for i in np.flatnonzero(stretched)]
    if not sentences and count**2 * found.link_chance.min() < 2 * LEVEL:
        first, second = (words.factor(int(i)) for i in np.unravel_index(found.link_chance.argmin(), (count, count)))
        sentences.append(f"Since {since}, {first} has changed in how it goes with {second}.")
    return shifted | stretched, sentences or [f"Since {since}, several factors have each moved a little."]


def extrapolated(learner: Learner, z: np.ndarray) -> np.ndarray:
    """The positions of the latents that lie beyond where the known domains have been."""
    quantiles = learner.summary["quantiles"]
    beyond = (z < quantiles[..., 0].min(1)) | (z > quantiles[..., -1].max(1))
    return np.flatnonzero(beyond.mean(0) > MOST_BEYOND)


def _cautions(batch: Batch, columns: Sequence[str]) -> list[str]:
    cautions = [f"{batch.wild:,} wild values were left out."] if batch.wild else []
    if not columns:
        cautions.append("The rows are judged as wholes, so no single column is checked.")
    elif names := [columns[j] for j in np.flatnonzero(batch.unchecked)]:
        cautions.append(
            f"The other sensors cannot vouch for {and_list(names)}. A fault there may be missed, or pass for a cause."
        )
    return cautions
