"""Fits a flow to all remembered domains at once: many starts, and a search over its layers."""
