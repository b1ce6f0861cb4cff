"""Identifiability scores and the theory's stage, on NumPy arrays."""
