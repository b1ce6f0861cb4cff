"""Continual-learning strategies, one Avalanche plugin a file."""
