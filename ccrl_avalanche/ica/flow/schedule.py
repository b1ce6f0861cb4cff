"""The search's schedule, as tables: which starts a batch holds, and which form challenges the winner when."""

from typing import Literal, NamedTuple

from ccrl_avalanche.ica.flow.descent import is_large
from ccrl_avalanche.ica.settings import SEARCH


class Start(NamedTuple):
    renewed: float
    """The share of the parent's layers that give way to new ones."""
    rate: float
    regularisation: float


# fmt: off
#                 renewed  rate  regularisation
FRESH =     Start(1,       0.7,  1.0)   # from nothing, held near rotations
LOOSE =     Start(1,       0.7,  0.1)   # from nothing, for data whose mixing is far from rotations
POLISHED =  Start(0,       0.3,  0.02)  # the parent, in small steps
HEATED =    Start(0,       0.7,  0.3)   # the parent, in steps large enough to leave its optimum
MUTATED =   Start(0.4,     0.8,  1.0)   # the parent's most curved layers, with new ones among them

# A batch of n starts is the first n of a row.
WITHOUT_PARENT = (FRESH,    LOOSE, FRESH,   LOOSE,   FRESH, LOOSE,  FRESH, LOOSE)
WITH_PARENT =    (POLISHED, FRESH, MUTATED, MUTATED, LOOSE, HEATED, FRESH, FRESH)
LARGE_WITH_PARENT = (HEATED, FRESH)

Challenger = Literal["deeper", "shallower", "other family"]
"""A family is a kind of layer at one width."""

# An update tries one other form beside the winner's. The rows take turns, and a row's first form that exists is tried.
CHALLENGERS: tuple[tuple[Challenger, ...], ...] = (
    #                                            a small flow after       a large flow after
    ("deeper", "shallower"),                   # 3, 6, 9, ... domains     4, 32, 256 domains
    ("other family", "deeper", "shallower"),   # 4, 7, 10, ...            8, 64, 512
    ("shallower", "deeper"),                   # 5, 8, 11, ...            16, 128
)
# fmt: on

LARGE_FLOWS_TURNS = (4, 8, 16, 32, 64, 128, 256, 512)
"""A large flow is slow to fit, so it is challenged only when the number of domains has doubled."""
LATE_TURNS = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
"""After many domains, one more tells little. So even a small flow waits until they have grown by a third or a half."""


def starts(size: int, has_parent: bool) -> tuple[Start, ...]:
    """The batch for a flow of so many weights."""
    if is_large(size):
        return LARGE_WITH_PARENT if has_parent else WITHOUT_PARENT[: len(LARGE_WITH_PARENT)]
    count = next(count for most, count in SEARCH.starts_by_size if size <= most)
    return (WITH_PARENT if has_parent else WITHOUT_PARENT)[:count]


def challengers(domains: int, size: int) -> tuple[int, tuple[Challenger, ...]]:
    """How many times the table has been gone through, and its row for this update, which may be empty."""
    early = range(SEARCH.fewest_domains, SEARCH.settled_domains + 1)
    turns = LARGE_FLOWS_TURNS if is_large(size) else (*early, *LATE_TURNS)
    if domains not in turns:
        return 0, ()
    laps, row = divmod(turns.index(domains), len(CHALLENGERS))
    return laps, CHALLENGERS[row]
