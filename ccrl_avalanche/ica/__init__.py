"""The one learner: its five steps, its memory and its diagnosis. Nothing here imports Avalanche."""
