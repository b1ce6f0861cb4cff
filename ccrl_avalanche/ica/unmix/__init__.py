"""The choices at the third step, which makes each domain Gaussian-like."""
