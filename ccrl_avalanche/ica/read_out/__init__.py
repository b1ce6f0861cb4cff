"""The choices at the last step, which fixes each latent's place, sign and scale."""
