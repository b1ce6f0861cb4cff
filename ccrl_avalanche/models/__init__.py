"""Models that encode observations as changing and invariant latents."""
