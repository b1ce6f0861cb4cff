"""An update of users' own models, with the checks before and after it."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica import vetting
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.notices import listed
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.screening import screened
from ccrl_avalanche.ica.settings import ROWS

log = logging.getLogger(__name__)

Arrivals = Iterable[tuple[str, np.ndarray]]


def updated(learner: Learner, arrivals: Arrivals, options: Options, columns: Sequence[str], force: bool) -> Learner:
    """A faulty column is left out of its batch. A batch that spoils a settled model is refused."""
    old, labels, faults, breakers = learner.representation, list[str](), list[tuple[str, str]](), list[str]()
    checked = not force and len(learner.counts) >= vetting.FEWEST_KNOWN and old.has_sensors

    def vetted() -> Iterator[tuple[str, np.ndarray]]:
        for label, x in arrivals:
            labels.append(label)
            if checked and len(x) >= FEWEST_ROWS:
                sample, findings = screened(thinned(x, ROWS.most_summarised), x[:0])
                sample = np.where(findings.stuck, np.nan, sample)
                if faulty := vetting.faulty_columns(old, sample):
                    faults.extend((columns[column], label) for column in faulty)
                    x = x.copy()
                    x[:, faulty] = sample[:, faulty] = np.nan
                if vetting.is_settled(old) and vetting.breaks(old, sample):
                    breakers.append(label)
            yield label, x

    result = learner.learn(vetted(), options)
    domains, new = [kept for kept in (learner.memory or {}).values() if isinstance(kept, Split)], result.representation
    if len(domains) < 2:
        return result
    likeness = vetting.likeness(old, new, domains)
    moved = np.flatnonzero(likeness < vetting.SAME_MEANING)
    if breakers and vetting.is_spoilt(old, new, moved):
        raise InputError(
            f"the columns of the domain {listed(breakers)} vary together unlike those of any known domain, and "
            "learning it would spoil the latents. It may be from another source, or have columns mixed up or in other "
            "units. To learn it all the same, force the update"
        )
    for fault in faults:
        log.warning(
            "The column %s disagrees with all of the others in %s, as if it were faulty or in other units, so it is "
            "taken for missing there. Mend it and replace that domain or, if it is right, replace it with force.",
            *fault,
        )
    for i in moved:
        now = f"correlates {likeness[i]:.2f} with its old self" if i < new.unmix.changing else "no longer changes"
        log.warning("The meaning of changing_%d has moved with %s: it %s.", i + 1, listed(labels), now)
    for i in range(old.unmix.changing, new.unmix.changing):
        drivers = np.abs(result.summary["drivers"][i])
        where = f" It moves most with the column {columns[int(drivers.argmax())]}." if drivers.any() else ""
        log.warning("With %s, changing_%d is new.%s", listed(labels), i + 1, where)
    return result
