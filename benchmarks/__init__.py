"""Streams of domains with known latents."""
