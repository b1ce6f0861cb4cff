"""Statistics, figures and pages of many runs."""
