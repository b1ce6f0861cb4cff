"""Domains, and their way into Avalanche experiences."""
