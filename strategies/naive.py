from ccrl_avalanche.training.strategy import Strategy


class Naive(Strategy):
    """Trains on each domain in turn, and does nothing about forgetting: the paper's baseline."""
