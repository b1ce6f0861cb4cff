"""Identifiability scores, their Avalanche metrics, and loggers."""
