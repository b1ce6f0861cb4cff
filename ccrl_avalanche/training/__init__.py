"""The Avalanche template, and the machinery that strategies share."""
