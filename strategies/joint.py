from ccrl_avalanche.training.strategy import Restarting
from ccrl_strategies.cumulative import Cumulative


class Joint(Cumulative, Restarting):
    """After each domain, trains afresh on every row seen so far: the paper's upper bound.

    Avalanche's `JointTraining` trains once, so it gives no score for fewer domains.
    """
