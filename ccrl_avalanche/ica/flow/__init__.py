"""A normalising flow with a prior for each domain, and the search that fits it."""
