"""Streams of domains as arrays, and the readers of users' files."""
