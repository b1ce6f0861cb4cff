"""One run: its settings, its identity, its training and its folder. Also the contract of a strategy."""
