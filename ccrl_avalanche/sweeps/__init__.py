"""Grids of runs, and the workers and clusters that finish them."""
