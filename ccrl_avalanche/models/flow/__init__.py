"""An invertible model with an exact likelihood: its layers, its prior, and the model itself."""
