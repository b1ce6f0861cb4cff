"""The choices at the second step, which goes from many columns to few."""
